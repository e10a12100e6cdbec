// Chooses the kernel, the size of its pieces, and how blocks share a tile.
#include "doppio/utils/math/cuda/slice_plan.h"

#include <cmath>

#include "doppio/utils/math/cuda/hardware.h"
#include "doppio/utils/math/cuda/piece_plan.h"
#include "doppio/utils/math/cuda/tuning.h"

namespace doppio::math {
namespace {

constexpr int kBlockOverhead = 1024;  // of shared memory, which the system takes

class Planner {
 public:
  Planner(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program)
      : gpu_(gpu),
        layout_(layout),
        program_(program),
        bytes_(layout.elements() * SizeOf(program.dtype) * program.inputs),
        part_bytes_(layout.slices * program.state_words * SizeOf(WideType(program.dtype))),
        is_small_(bytes_ <= tuning::kSmallBytes * gpu.multiprocessors),
        holds_(program.writes == Writes::kAfterReducing),
        most_cluster_(program.column_sums == 0 ? gpu.cluster_blocks : 1) {}

  GpuSlicePlan Plan() const {
    if (const auto rows = PlanRows(gpu_, layout_, program_, is_small_))
      return {.rows = rows, .column_sum_rows = rows->blocks / rows->cluster};
    std::optional<StagedPlan> first = is_small_ ? PlanSmall() : std::nullopt;
    if (!first) first = holds_ ? PlanHeld() : PlanWhole();
    if (!first) first = PlanStreamed();
    GpuSlicePlan plan{.passes = {*first}};
    if (holds_ && first->sharing == Sharing::kPartials) plan.passes.push_back(SecondPass(*first));
    plan.column_sum_rows = plan.passes.back().tiles_at_once;
    return plan;
  }

 private:
  // One piece for each block, on as many multiprocessors as can be had.
  std::optional<StagedPlan> PlanSmall() const {
    const int64_t share = std::max(bytes_ / gpu_.multiprocessors, tuning::kSmallPieceBytes);
    const int64_t whole = std::max(tuning::kSmallWholeBytes, share);
    for (const int parts : {1, most_cluster_}) {
      for (int64_t bytes = share; bytes < (parts == 1 ? 2 : 4) * whole; bytes *= 2) {
        const bool doubles = bytes > tuning::kSmallWholeBytes / 2;
        const StagedPlan plan = PlanPieces(layout_, program_,
                                           {.bytes = bytes + bytes / 8,
                                            .run_bytes = holds_ ? kSector : 2 * kSector,
                                            .threads = doubles ? kMostBlockThreads : kThreads,
                                            .most_cluster = parts,
                                            .allows_across = false,
                                            .spare_threads = holds_ && !doubles ? kWarp : 0});
        if (plan.tiling.chunks() <= parts && Resident(plan) > 0) return AllAtOnce(plan);
      }
    }
    return std::nullopt;
  }

  // Each element is needed again once its slice is reduced, so a slice should fit on the chip.
  std::optional<StagedPlan> PlanHeld() const {
    for (const tuning::Occupancy& occupancy : tuning::kHoldAlone) {
      if (const StagedPlan plan = Fit(occupancy); plan.tiling.chunks() == 1) return AllAtOnce(plan);
    }
    for (const tuning::Occupancy& occupancy : tuning::kHoldInCluster) {
      // The cluster's limit is for blocks that take half of a multiprocessor.
      const int most = occupancy.blocks > 1 ? most_cluster_ : std::max(most_cluster_ / 2, 1);
      const StagedPlan plan = Fit(occupancy, most);
      if (plan.tiling.chunks() <= most) return AllAtOnce(plan);
    }
    return std::nullopt;
  }

  std::optional<StagedPlan> PlanWhole() const {
    const StagedPlan plan = Fit(program_.writes == Writes::kNothing ? tuning::kNarrow : tuning::kMedium);
    return plan.tiling.chunks() == 1 ? std::optional(AllAtOnce(plan)) : std::nullopt;
  }

  // Narrow strips leave the fewest partials, but waste the most where they share cache lines.
  StagedPlan FitStrips(int eighths) const {
    if (holds_) return Fit(tuning::kMedium, 1, eighths);
    const StagedPlan narrow = Fit(tuning::kNarrow, 1, eighths);
    const bool aligned = narrow.tiling.grain() * SizeOf(program_.dtype) % kLine == 0;
    return aligned && program_.writes == Writes::kNothing ? narrow : Fit(tuning::kWide, 1, eighths);
  }

  // Blocks go through as many chunks as it takes. Where they would fill the GPU badly, smaller pieces may
  // make a better number of tiles.
  StagedPlan PlanStreamed() const {
    const auto waste = [&](const StagedPlan& plan) {
      return Overhead(plan, plan.parts) * Resident(plan) / plan.tiling.tiles() / plan.tiling.chunks();
    };
    StagedPlan best = Stream(FitStrips(8));
    double least = waste(best);
    for (int eighths = 7; eighths >= 4 && least > tuning::kIdleWorthShrinking; --eighths) {
      const StagedPlan plan = Stream(FitStrips(eighths));
      const double cost = waste(plan) + (8 - eighths) * tuning::kShrinkingCost;
      if (plan.tiling.tiles() > best.tiling.tiles() && cost < least)
        std::tie(best, least) = std::pair(plan, cost);
    }
    return best;
  }

  StagedPlan Stream(const StagedPlan& plan) const {
    const int64_t chunks = plan.tiling.chunks();
    const int64_t most = std::clamp<int64_t>(CUDAContext::kExchangeBytes / part_bytes_, 1, chunks);
    int64_t parts = 1;
    for (int64_t n = 1; n <= 8; ++n) {
      // So many chunks to a block, or so many waves of blocks.
      for (const int64_t wanted : {CeilDiv(chunks, n), n * Resident(plan) / plan.tiling.tiles()}) {
        const int64_t other = CeilDiv(chunks, CeilDiv(chunks, std::clamp<int64_t>(wanted, 1, most)));
        if (Overhead(plan, other) < Overhead(plan, parts)) parts = other;
      }
    }
    return Share(plan, parts > 1 ? Sharing::kPartials : Sharing::kAlone,
                 static_cast<int>(CeilDiv(chunks, parts)));
  }

  // What that many parts cost beyond the work itself, in the time that a chunk takes on a full GPU.
  // Short-lived blocks keep the GPU busy to the end, but each leaves partials to merge.
  double Overhead(const StagedPlan& plan, int64_t parts) const {
    const double resident = Resident(plan);
    const auto life = static_cast<double>(CeilDiv<int64_t>(plan.tiling.chunks(), parts));
    const double last_wave =
        std::fmod(static_cast<double>(parts * plan.tiling.tiles() - 1), resident) / resident;
    const double idle = life * (tuning::kStraggling + std::max(tuning::kSaturatingWave - last_wave, 0.0));
    if (parts == 1) return idle;
    const double partials = static_cast<double>(parts * part_bytes_) / (resident * plan.shared_bytes);
    return idle + tuning::kMergeCost + tuning::kPartialsCost * partials;
  }

  StagedPlan SecondPass(StagedPlan plan) const {
    plan.reduces = false;
    return Share(plan, Sharing::kPartials, 1);
  }

  // The largest pieces that allow that occupancy, or so many eighths of those.
  StagedPlan Fit(const tuning::Occupancy& occupancy, int most_cluster = 1, int eighths = 8) const {
    const int room = std::min(gpu_.shared_bytes_per_multiprocessor / occupancy.blocks - kBlockOverhead,
                              gpu_.shared_bytes_per_block - kStaticSharedBytes);
    for (int64_t bytes = room * eighths / 8;;) {
      const StagedPlan plan =
          PlanPieces(layout_, program_, {bytes, occupancy.run_bytes, occupancy.threads, most_cluster});
      if (plan.shared_bytes <= room) return plan;
      bytes = std::min(bytes * room / plan.shared_bytes, bytes - bytes / 64);
    }
  }

  // How many blocks of this plan the GPU runs at once.
  int Resident(const StagedPlan& plan) const {
    if (plan.shared_bytes > gpu_.shared_bytes_per_block - kStaticSharedBytes) return 0;
    const int fitting = gpu_.shared_bytes_per_multiprocessor / (plan.shared_bytes + kBlockOverhead);
    return gpu_.multiprocessors * std::min(fitting, kThreadsPerMultiprocessor / plan.threads);
  }

  // A block for each chunk, in a cluster if there are several.
  StagedPlan AllAtOnce(const StagedPlan& plan) const {
    return Share(plan, plan.tiling.chunks() > 1 ? Sharing::kCluster : Sharing::kAlone, 1);
  }

  // Completes a plan.
  StagedPlan Share(StagedPlan plan, Sharing sharing, int chunks_per_part) const {
    plan.sharing = sharing;
    plan.chunks_per_part = chunks_per_part;
    plan.parts = CeilDiv(plan.tiling.chunks(), chunks_per_part);
    plan.tiles_at_once = plan.tiling.tiles();
    const bool writes = sharing != Sharing::kPartials || !plan.reduces;
    if (program_.column_sums > 0 && writes)
      plan.tiles_at_once = std::clamp(Resident(plan) / plan.parts, 1, plan.tiles_at_once);
    plan.fastest = FixedDivisor<int>(sharing == Sharing::kCluster ? plan.parts : plan.tiles_at_once);
    plan.early_blocks = is_small_ ? INT32_MAX : tuning::kEarlyBytes / plan.shared_bytes;
    return plan;
  }

  const GpuTraits& gpu_;
  const SliceLayout& layout_;
  const ProgramTraits& program_;
  int64_t bytes_;
  int64_t part_bytes_;  // one State for each slice
  bool is_small_;
  bool holds_;
  int most_cluster_;
};

}  // namespace

GpuSlicePlan PlanSlices(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program) {
  return Planner(gpu, layout, program).Plan();
}

}  // namespace doppio::math
