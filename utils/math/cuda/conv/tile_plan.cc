#include "doppio/utils/math/cuda/conv/tile_plan.h"

#include <cstdlib>

namespace doppio::math {
namespace {

double Knob(const char* name, double usual) {
  const char* v = getenv(name);
  return v ? atof(v) : usual;
}

}  // namespace

TilePlan PlanTiles(const GpuTraits& gpu, const ConvProblem& problem, int64_t element_bytes, bool is_split) {
  // One multiprocessor's cycles, on Hopper.
  const double kPairsPerCycle = Knob("PAIRS", 20);  // of a pixel and a filter, through a slab
  const double kSplitFactor = 3.5;
  const double kBytesPerCycle = Knob("BYTES", 44);  // from the L2 cache
  const double kLeastSlabCycles = Knob("LEAST", 150);
  const double kSumsPerCycle = Knob("SUMS", 16);  // in the epilogue
  const double kBlockCycles = Knob("BLOCK", 400);
  const double kClusterCycles = Knob("CLUSTER", 700);
  const int kMostParts = Knob("PARTS", 8);
  const int forced = Knob("SHAPE", -1);
  const int64_t slabs =
      CeilDiv(problem.group_channels() * problem.window.kernel_area() * element_bytes, kSlabBytes);
  const int most_parts = gpu.hopper ? std::min(gpu.cluster_blocks, kMostParts) : 1;
  TilePlan best{};
  double least = kTop<double>;
  for (int index = is_split ? 1 : 0; index < kTileShapes.size(); ++index) {
    if (forced >= 0 && index != std::max(forced, is_split ? 1 : 0)) continue;
    const TileShape& shape = kTileShapes[index];
    const int64_t tiles = problem.groups * CeilDiv(problem.pixels(), shape.pixels) *
                          CeilDiv(problem.group_filters(), shape.filters);
    const double pairs = shape.pixels * shape.filters;
    const double slab_cycles = std::max({pairs / kPairsPerCycle * (is_split ? kSplitFactor : 1),
                                         shape.stage_bytes() / kBytesPerCycle, kLeastSlabCycles});
    for (int parts = 1; parts <= most_parts && parts <= slabs; parts *= 2) {
      const double block_cycles = static_cast<double>(CeilDiv(slabs, parts)) * slab_cycles +
                                  pairs / kSumsPerCycle + kBlockCycles + (parts > 1 ? kClusterCycles : 0);
      const double cycles = static_cast<double>(CeilDiv(tiles * parts, gpu.multiprocessors)) * block_cycles;
      if (cycles < least) least = cycles, best = {index, parts};
    }
  }
  return best;
}

}  // namespace doppio::math
