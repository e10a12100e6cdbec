#include "doppio/utils/math/cuda/row_plan.h"

#include <bit>

#include "doppio/utils/math/cuda/hardware.h"
#include "doppio/utils/math/cuda/tuning.h"

namespace doppio::math {
namespace {

using Role = SliceLayout::Role;

// Whether a slice is runs along the innermost axis, which one other axis counts.
bool IsMadeOfRuns(const SliceLayout& layout, const ProgramTraits& program) {
  const auto kept = std::ranges::count(layout.axes, Role::kKept, &SliceLayout::Axis::role);
  return !layout.axes.empty() && layout.axes[0].role == Role::kReduced && kept <= 2 &&
         layout.axes.size() - kept <= 2 &&
         (layout.channels == 1 || (layout.axes[1].role == Role::kChannel && !program.folds));
}

void PlaceRuns(const SliceLayout& layout, RowPlan& plan) {
  plan.run = FixedDivisor<int>(static_cast<int>(layout.axes[0].size));
  plan.runs_are_cells = layout.channels > 1;
  for (const SliceLayout::Axis& axis : ArrayRef(layout.axes.data() + 1, layout.axes.size() - 1)) {
    if (axis.role == Role::kKept) {
      plan.starts.Push(axis.size, {axis.stride});
    } else {
      plan.gap = static_cast<int>(axis.stride - layout.axes[0].size);
    }
  }
}

// A cluster stays within one group of multiprocessors, so what a group has left over is idle.
int64_t ResidentClusters(const GpuTraits& gpu, int cluster, int blocks_per_multiprocessor) {
  const int group = std::min(gpu.multiprocessors, tuning::kGroupMultiprocessors);
  return std::max(gpu.multiprocessors / group * (group * blocks_per_multiprocessor / cluster), 1);
}

// With column sums a block takes many rows, so that it has few sums to hand on.
void ShareRows(const GpuTraits& gpu, const ProgramTraits& program, RowPlan& plan) {
  const int sharing = RowThreadsPerMultiprocessor(program) / plan.threads();
  const int64_t resident = plan.cluster == 1 ? int64_t{gpu.multiprocessors} * sharing
                                             : ResidentClusters(gpu, plan.cluster, sharing);
  const int64_t waves = CeilDiv(plan.rows, resident * tuning::kMostRowsPerBlock);
  plan.rounds = static_cast<int>(CeilDiv(plan.blocks, waves * resident));
  plan.blocks = CeilDiv(plan.blocks, plan.rounds);
  if (plan.is_ragged) {
    // All of a team's rows must be aligned alike.
    const int64_t unit = CeilDiv<int64_t>(kGranule / SizeOf(program.dtype), plan.teams);
    plan.blocks = std::max(plan.blocks / unit, int64_t{1}) * unit;
    plan.rounds = static_cast<int>(CeilDiv(plan.rows, plan.blocks * plan.teams));
  }
  const int rounds_ahead = IsHalf(program.dtype) ? tuning::kRoundsAhead : plan.cluster > 1 ? 1 : 0;
  plan.rows_ahead = rounds_ahead * plan.blocks * plan.teams;
  const int64_t cell_words = int64_t{plan.rounds} * plan.teams * program.cell_words;
  const int64_t sum_words = plan.teams > 1 ? int64_t{program.column_sums} * plan.teams * plan.columns : 0;
  plan.shared_bytes = static_cast<int>(std::max(cell_words, sum_words) * sizeof(float));
  plan.blocks *= plan.cluster;
}

}  // namespace

std::optional<RowPlan> PlanRows(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program,
                                bool is_small) {
  if (!HasFastKernels(program.dtype) || !IsMadeOfRuns(layout, program)) return std::nullopt;
  // Staging is better at gathering runs, and is only slower to start.
  const int64_t run = layout.axes[0].size;
  if (run < layout.slice_size && (!is_small || run * SizeOf(program.dtype) % kGranule != 0))
    return std::nullopt;

  const int64_t row_bytes = layout.slice_size * SizeOf(program.dtype);
  const bool is_ragged = row_bytes % kGranule != 0;
  const int64_t granules = row_bytes / kGranule;
  const int per_lane = GranulesPerLane(program);
  // Two lanes fill a sector. A ragged row needs one for each element outside its granules.
  const int64_t least_lanes = is_ragged ? 2 * kGranule / SizeOf(program.dtype) : 2;
  if (is_ragged && layout.slices < least_lanes) return std::nullopt;  // every alignment must occur
  // Other programs hold long rows in shared memory, which has no room for column sums.
  const int most_cluster = program.column_sums > 0 ? std::min(gpu.cluster_blocks, kMostRowCluster) : 1;
  const int most_lanes = std::max(kMostRowThreads, most_cluster * tuning::kClusteredRowThreads);
  if (granules < least_lanes * (is_ragged ? 3 : 1) || granules > per_lane * most_lanes ||
      (is_ragged && !program.takes_rows))
    return std::nullopt;
  if (program.writes == Writes::kNothing && !is_small &&
      (granules < tuning::kLeastGranulesToReduceInRows || granules > tuning::kMostGranulesToReduceInRows))
    return std::nullopt;

  // A small input is better spread thinly.
  const int64_t spread =
      is_small ? std::min<int64_t>(granules, tuning::kSmallRowLanes * (program.column_sums > 0 ? 2 : 1)) : 0;
  const auto wanted = static_cast<unsigned>(std::max({CeilDiv(granules, per_lane), spread, least_lanes}));
  const int whole_block = program.column_sums > 0 && !is_small ? kThreads / 2 : kThreads / 4;
  RowPlan plan{
      .rows = layout.slices,
      .columns = static_cast<unsigned>(layout.slice_size),
      .is_ragged = is_ragged,
      .is_small = is_small,
      .lanes = static_cast<int>(wanted > whole_block ? RoundUp(wanted, kWarp) : std::bit_ceil(wanted))};
  if (plan.lanes > kMostRowThreads) {
    plan.cluster = CeilDiv(plan.lanes, tuning::kClusteredRowThreads);
    plan.lanes = RoundUp(plan.lanes, plan.cluster * kWarp);
  }
  PlaceRuns(layout, plan);
  plan.lane_bits = std::bit_width<unsigned>(plan.lanes / plan.cluster - 1);
  const int threads = !is_small && (plan.lanes <= 4 || program.column_sums > 0) ? kThreads : kThreads / 2;
  plan.teams = wanted > whole_block ? 1 : std::max(threads / plan.lanes, 1);
  plan.blocks = CeilDiv(plan.rows, plan.teams);
  if (program.column_sums > 0) {
    ShareRows(gpu, program, plan);
  } else if (!is_small && program.writes != Writes::kNothing) {
    plan.rows_ahead = gpu.multiprocessors * RowThreadsPerMultiprocessor(program) / plan.lanes;
  }
  return plan;
}

}  // namespace doppio::math
