// Chooses the kernel, the size of its pieces, and how blocks share a tile.
#include "doppio/utils/math/cuda/slice_plan.h"

#include <bit>
#include <cmath>
#include <optional>

#include "doppio/utils/math/cuda/hardware.h"
#include "doppio/utils/math/cuda/piece_plan.h"
#include "doppio/utils/math/cuda/tuning.h"

namespace doppio::math {
namespace {

constexpr int kBlockOverhead = 1024 + kStaticSharedBytes;  // the system takes a kilobyte of shared memory

class Planner {
 public:
  Planner(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program)
      : gpu_(gpu),
        layout_(layout),
        program_(program),
        bytes_(layout.elements() * SizeOf(program.dtype) * program.inputs),
        is_small_(bytes_ <= tuning::kSmallBytes * gpu.multiprocessors),
        holds_(program.writes == Writes::kAfterReducing),
        most_cluster_(gpu.hopper && program.column_sums == 0 ? tuning::kMostClusterBlocks : 1) {}

  GpuSlicePlan Plan() const {
    if (const auto plan = PlanRows()) return *plan;
    if (const auto plan = PlanSmall()) return *plan;
    return holds_ ? PlanHeld() : PlanStreamed();
  }

 private:
  std::optional<GpuSlicePlan> PlanRows() const {
    const int per_lane = GranulesPerLane(program_);
    const int64_t row_bytes = layout_.slice_size * SizeOf(program_.dtype);
    const int64_t granules = row_bytes / kGranule;
    const int64_t most =
        holds_ || is_small_ ? per_lane * kMostRowThreads : tuning::kMostGranulesToReduceInRows;
    if (!HasFastKernels(program_.dtype) || row_bytes % kGranule != 0 || granules < 2 || granules > most)
      return std::nullopt;
    const SliceLayout::Axis& innermost = layout_.axes[0];
    if (innermost.role != SliceLayout::Role::kReduced || innermost.size != layout_.slice_size)
      return std::nullopt;

    // Two lanes fill a sector. A small input is better spread thinly.
    const int64_t spread = is_small_ ? std::min<int64_t>(granules, tuning::kSmallRowLanes) : 2;
    const auto lanes =
        static_cast<int>(std::bit_ceil<uint64_t>(std::max(CeilDiv(granules, per_lane), spread)));
    GpuSlicePlan plan;
    plan.access = Access::kRows;
    plan.rows = {layout_.slices, static_cast<unsigned>(layout_.slice_size), std::countr_zero<unsigned>(lanes),
                 is_small_};
    plan.threads =
        std::max(lanes, !is_small_ && (lanes <= 4 || program_.column_sums > 0) ? kThreads : kThreads / 2);
    const int teams = plan.threads / lanes;
    int64_t blocks = CeilDiv(layout_.slices, teams);
    if (program_.column_sums > 0) {
      blocks =
          EvenPiece(blocks, gpu_.multiprocessors * (RowThreadsPerMultiprocessor(program_) / plan.threads));
      plan.column_sum_rows = blocks;
      if (teams > 1) plan.shared_bytes = program_.column_sums * teams * plan.rows.columns * sizeof(float);
    }
    plan.blocks = blocks;
    return plan;
  }

  // One piece for each block, on as many multiprocessors as can be had.
  std::optional<GpuSlicePlan> PlanSmall() const {
    if (!is_small_) return std::nullopt;
    const int64_t share = std::max(bytes_ / gpu_.multiprocessors, tuning::kSmallPieceBytes);
    for (const int parts : {1, most_cluster_}) {
      for (int64_t bytes = share; bytes < (parts == 1 ? 2 : 4) * std::max(tuning::kSmallWholeBytes, share);
           bytes *= 2) {
        const GpuSlicePlan plan =
            PlanPieces(layout_, program_, {bytes + bytes / 8, kSector, kThreads, 1, parts, false});
        if (plan.tiling.chunks() > parts || Resident(plan) == 0) continue;
        GpuSlicePlan shared = Share(plan, plan.tiling.chunks(), true);
        shared.is_small = true;
        return shared;
      }
    }
    return std::nullopt;
  }

  // Each element is needed once, so blocks stream through as many chunks as it takes.
  GpuSlicePlan PlanStreamed() const {
    const bool writes = program_.writes != Writes::kNothing;
    const GpuSlicePlan whole = Fit(writes ? tuning::kWriteWhole : tuning::kReduceWhole, 1);
    if (whole.tiling.chunks() == 1) return Share(whole, 1);
    // Enough blocks to fill the GPU once or, if the tiles alone nearly do that, a bit more.
    const GpuSlicePlan plan = Fit(writes ? tuning::kWriteStream : tuning::kReduceStream, 2);
    const int tiles = plan.tiling.tiles();
    const int resident = Resident(plan);
    return Share(plan,
                 tiles <= resident / 2 ? resident / tiles : CeilDiv((writes ? 2 : 1) * resident, tiles));
  }

  // Each element is needed again once its slice is reduced, so a slice should fit on the chip.
  GpuSlicePlan PlanHeld() const {
    for (const tuning::Occupancy& occupancy : tuning::kHoldAlone) {
      if (const GpuSlicePlan plan = Fit(occupancy, 1); plan.tiling.chunks() == 1) return Share(plan, 1);
    }
    for (const tuning::Occupancy& occupancy : tuning::kHoldInCluster) {
      const GpuSlicePlan plan = Fit(occupancy, 1, most_cluster_);
      if (plan.tiling.chunks() <= most_cluster_) return Share(plan, plan.tiling.chunks(), true);
    }
    // Two tiles at a time at least, so that one moves data while the other merges.
    for (const tuning::Occupancy& occupancy : tuning::kHoldResident) {
      const GpuSlicePlan plan = Fit(occupancy, 1);
      const int parts = plan.tiling.chunks();
      if (2 * parts <= Resident(plan) && parts <= MostParts(plan, Resident(plan) / parts))
        return Share(plan, parts);
    }
    // It does not. The second pass goes backwards, through what the L2 cache still holds.
    const GpuSlicePlan plan = Fit(tuning::kReadTwice, 2);
    return Share(plan, std::max(Resident(plan) / plan.tiling.tiles(), 1));
  }

  // The largest pieces that allow that occupancy.
  GpuSlicePlan Fit(const tuning::Occupancy& occupancy, int buffers, int most_cluster = 1) const {
    const int room = gpu_.shared_bytes_per_multiprocessor / occupancy.blocks - kBlockOverhead;
    for (int64_t bytes = room / buffers;;) {
      const GpuSlicePlan plan = PlanPieces(
          layout_, program_, {bytes, occupancy.run_bytes, occupancy.threads, buffers, most_cluster});
      if (plan.shared_bytes <= room) return plan;
      bytes = std::min(bytes * room / plan.shared_bytes, bytes - bytes / 64);
    }
  }

  // How many blocks of this plan the GPU runs at once.
  int Resident(const GpuSlicePlan& plan) const {
    if (plan.shared_bytes > gpu_.shared_bytes_per_block - kStaticSharedBytes) return 0;
    const int fitting = gpu_.shared_bytes_per_multiprocessor / (plan.shared_bytes + kBlockOverhead);
    return gpu_.multiprocessors * std::min(fitting, ThreadsPerMultiprocessor(program_.writes) / plan.threads);
  }

  // What the exchange's memory has room for, when that many tiles use it at once. A third is left for merged
  // States.
  int MostParts(const GpuSlicePlan& plan, int tiles) const {
    const int copies = holds_ ? 4 : 1;  // letters are half tags, and come in two sets
    const int64_t part_bytes =
        copies * SizeOf(WideType(program_.dtype)) * program_.state_words * plan.max_slices;
    return static_cast<int>(std::max<int64_t>(BlockExchange::kBytes / (tiles * part_bytes) * 2 / 3, 1));
  }

  // Completes a plan, with up to `parts` blocks to a tile. Unless it has two buffers, that must be its
  // chunks.
  GpuSlicePlan Share(GpuSlicePlan plan, int parts, bool clustered = false) const {
    const int tiles = plan.tiling.tiles();
    const int chunks = plan.tiling.chunks();
    parts = std::min(parts, chunks);
    const bool loops = holds_ && ((parts > 1 && !clustered) || program_.column_sums > 0);
    plan.tiles_at_once = loops ? std::clamp(Resident(plan) / parts, 1, tiles) : tiles;
    if (plan.other_buffers_at > 0) parts = std::min(parts, MostParts(plan, plan.tiles_at_once));
    parts = CeilDiv(chunks, CeilDiv(chunks, parts));  // more would not shorten the longest part
    plan.parts = FixedDivisor<int>(parts);
    plan.blocks = int64_t{plan.tiles_at_once} * parts;
    plan.sharing = parts == 1  ? Sharing::kAlone
                   : clustered ? Sharing::kCluster
                   : holds_    ? Sharing::kResident
                               : Sharing::kLastArrival;
    if (parts == 1) plan.results_at = plan.totals_at;
    plan.prefetches = plan.tiles_at_once < tiles && parts == chunks;
    plan.evicts = plan.prefetches || parts < chunks;

    // Unless there is only one, at most a warp reads each slice's parts.
    const int loads =
        parts * (plan.max_slices > 1 ? std::max(plan.max_slices, kThreads / kWarp) : 1) / kThreads;
    const bool in_groups = loads > (holds_ ? tuning::kMostPollsOfResidents : tuning::kMostLoadsOfLastArrival);
    plan.fan_in = in_groups ? static_cast<int>(std::ceil(std::sqrt(parts))) : parts;
    plan.groups = CeilDiv(parts, plan.fan_in);
    plan.column_sum_rows = plan.tiles_at_once;
    plan.column_sums_on_chip = parts == chunks;
    return plan;
  }

  const GpuTraits& gpu_;
  const SliceLayout& layout_;
  const ProgramTraits& program_;
  int64_t bytes_;
  bool is_small_;
  bool holds_;
  int most_cluster_;
};

}  // namespace

GpuSlicePlan PlanSlices(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program) {
  return Planner(gpu, layout, program).Plan();
}

}  // namespace doppio::math
