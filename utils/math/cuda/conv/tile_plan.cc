#include "doppio/utils/math/cuda/conv/tile_plan.h"

#include "doppio/utils/math/cuda/hardware.h"

namespace doppio::math {
namespace {

// One multiprocessor's rates and cycles, fitted on Hopper.
constexpr double kPairsPerCycle = 20;  // of a pixel and a filter, through a slab
constexpr double kBytesPerCycle = 44;  // from the L2 cache
constexpr double kSumsPerCycle = 16;   // in the epilogue
constexpr double kLeastSlabCycles = 200;
constexpr double kBlockCycles = 400;
constexpr double kClusterCycles = 1100;
constexpr int kMostParts = 8;

double SlabCycles(const TileShape& shape, bool is_split) {
  return std::max({shape.pixels * shape.filters / kPairsPerCycle * (is_split ? 3.5 : 1),
                   shape.stage_bytes() / kBytesPerCycle, kLeastSlabCycles * (is_split ? 2 : 1)});
}

}  // namespace

TilePlan PlanTiles(const GpuTraits& gpu, const ConvProblem& problem, int64_t element_bytes, bool is_split) {
  const int64_t slabs =
      CeilDiv(problem.group_channels() * problem.window.kernel_area() * element_bytes, kSlabBytes);
  const int most_parts = gpu.hopper ? std::min(gpu.cluster_blocks, kMostParts) : 1;
  TilePlan best{};
  double least = kTop<double>;
  // Fewer blocks of the first shape fit a multiprocessor, which pays only by applying a prologue less often.
  for (int index = problem.has_prologue && !is_split ? 0 : 1; index < kTileShapes.size(); ++index) {
    const TileShape& shape = kTileShapes[index];
    if (shape.stages * shape.stage_bytes() > gpu.shared_bytes_per_block - kStaticSharedBytes) continue;
    const int64_t tiles = problem.groups * CeilDiv(problem.pixels(), shape.pixels) *
                          CeilDiv(problem.group_filters(), shape.filters);
    for (int parts = 1; parts <= most_parts && parts <= slabs; parts *= 2) {
      const double block_cycles = static_cast<double>(CeilDiv(slabs, parts)) * SlabCycles(shape, is_split) +
                                  shape.pixels * shape.filters / kSumsPerCycle + kBlockCycles +
                                  (parts > 1 ? kClusterCycles : 0);
      const double cycles = static_cast<double>(CeilDiv(tiles * parts, gpu.multiprocessors)) * block_cycles;
      if (cycles < least) least = cycles, best = {index, parts};
    }
  }
  return best;
}

}  // namespace doppio::math
