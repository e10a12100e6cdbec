#include "doppio/utils/math/cuda/piece_plan.h"

#include <bit>
#include <numeric>

#include "doppio/utils/math/cuda/hardware.h"
#include "doppio/utils/math/cuda/tuning.h"

namespace doppio::math {
namespace {

using Role = SliceLayout::Role;
using Box = SmallVector<Tiling::BoxAxis, 6>;

int FloorPowerOfTwo(int64_t value) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

int64_t Volume(const Box& box) {
  int64_t volume = 1;
  for (const Tiling::BoxAxis& axis : box) volume *= axis.extent;
  return volume;
}

class PiecePlanner {
 public:
  PiecePlanner(const SliceLayout& layout, const ProgramTraits& program, const PieceShape& shape)
      : layout_(layout),
        program_(program),
        shape_(shape),
        step_(static_cast<int>(kGranule / SizeOf(program.dtype))),
        word_(static_cast<int>(SizeOf(WideType(program.dtype)))),
        element_bytes_(SizeOf(program.dtype) * program.inputs) {}

  StagedPlan Plan() const {
    const int64_t size = SizeOf(program_.dtype);
    int64_t capacity = shape_.bytes / element_bytes_;
    if (program_.column_sums > 0) {
      const int64_t sum_bytes = int64_t{program_.column_sums} * word_;
      capacity = std::max((shape_.bytes - sum_bytes * layout_.slice_size) / element_bytes_,
                          shape_.bytes / (element_bytes_ + sum_bytes));
    }
    const int64_t cell_bytes = int64_t{word_} * (program_.cell_words + program_.state_words);
    StagedPlan plan;
    plan.threads = shape_.threads + shape_.spare_threads;
    plan.tiling = Tiling(layout_, {.capacity = capacity,
                                   .cell_cost = CeilDiv(cell_bytes, element_bytes_),
                                   .min_run = shape_.run_bytes / size,
                                   .alignment = std::min<int64_t>(shape_.run_bytes, kLine) / size,
                                   .min_cell = tuning::kLeastCellElements});
    const Piece piece = plan.tiling.Largest();
    plan.max_slices = piece.slices;
    plan.max_cells = piece.cells();
    plan.folds = layout_.channels > 1;
    plan.piece_channels = FixedDivisor<int>(piece.channels);
    plan.slices = layout_.slices;
    plan.columns = layout_.slice_size;
    PlanStaging(piece, plan);
    PlanWalk(piece, plan);
    LayOutSharedMemory(piece, plan);
    return plan;
  }

 private:
  void PlanStaging(const Piece& piece, StagedPlan& plan) const {
    // Runs must agree with the tensor within a sector, and are faster if they do within a line, which pads
    // them more.
    const int64_t run_bytes = piece.run * SizeOf(program_.dtype);
    const int64_t grain_bytes = plan.tiling.grain() * SizeOf(program_.dtype);
    const bool in_lines = piece.rows == 1 || run_bytes >= 8 * kLine || (run_bytes | grain_bytes) % kLine == 0;
    const int unit = (in_lines ? kLine : kSector) / kGranule * step_;
    const bool aligned = (plan.tiling.grain() | piece.run) % step_ == 0;
    const int granules = CeilDiv(piece.run + (aligned ? 0 : step_ - 1), step_);
    Staging& staging = plan.staging;
    staging.skew_mask = unit - 1;
    if (piece.rows > 1) {
      const int span = granules * step_;
      staging.pitch = span + static_cast<int>((plan.tiling.pitch() - span) & (unit - 1));
      const int period =
          step_ / std::gcd(staging.pitch, step_);  // after this many rows the alignment repeats
      const int most_lanes = plan.threads / std::max(period, std::min(FloorPowerOfTwo(piece.rows / 4), 4));
      const int lanes =
          granules <= most_lanes
              ? granules
              : static_cast<int>(std::min<int64_t>(RoundUp(EvenPiece(granules, most_lanes), 8), most_lanes));
      staging.lanes = FixedDivisor<int>(lanes);
      staging.sweep = FixedDivisor<int>(plan.threads / lanes / period * period);
      staging.tensor_pitch = plan.tiling.pitch();
      staging.buffer_step = staging.sweep.divisor() * staging.pitch;
      staging.tensor_step = staging.sweep.divisor() * staging.tensor_pitch;
    } else {
      staging.lanes = FixedDivisor<int>(plan.threads);
      staging.sweep = FixedDivisor<int>(plan.threads * step_);
      staging.tensor_step = staging.buffer_step = staging.sweep.divisor();
    }
    const int elements = (piece.rows - 1) * staging.pitch + granules * step_ + unit;
    plan.buffer_bytes = RoundUp(CeilDiv(elements, step_) * kGranule, kLine);
  }

  Access ChooseAccess(const Piece& piece, const Box& box, bool stores_results) const {
    if (!HasFastKernels(program_.dtype) || box.empty()) return Access::kElement;
    if (box[0].role == Role::kReduced) {
      return layout_.axes[0].size % 4 == 0 && box[0].extent % 4 == 0 ? Access::kQuadAlong : Access::kElement;
    }
    int64_t size = 1;
    int64_t extent = 1;
    for (size_t axis = 0; axis < box.size() && box[axis].role != Role::kReduced; ++axis) {
      size *= layout_.axes[axis].size;
      extent *= box[axis].extent;
    }
    // A thread stores its four results one by one, so each store of a warp fills only parts of sectors.
    const int least_depth = stores_results ? tuning::kLeastDepthToStoreQuads : 2;
    const bool deep = piece.rows * piece.run >= least_depth * piece.cells();
    const bool aligned = size % 4 == 0 && extent % 4 == 0 &&
                         (box[0].extent == layout_.axes[0].size || layout_.axes[0].size % 4 == 0);
    return aligned && deep && !program_.takes_rows && shape_.allows_across ? Access::kQuadAcross
                                                                           : Access::kElement;
  }

  void PlanWalk(const Piece& piece, StagedPlan& plan) const {
    const Box box = plan.tiling.Box(layout_, piece, plan.staging.pitch);
    plan.access = ChooseAccess(piece, box, program_.writes == Writes::kNothing && plan.tiling.chunks() == 1);
    Box reduced;
    for (const Tiling::BoxAxis& axis : box) {
      if (axis.role == Role::kReduced) {
        reduced.push_back(axis);
      } else {
        plan.walk.cell_offsets.Push(axis.extent, {axis.stride});
      }
    }
    // From here on reduced[0] is the innermost axis, counted in accesses, even if that takes one of size 1.
    if (box.empty() || box[0].role != Role::kReduced)
      reduced.insert(reduced.begin(), {1, 1, Role::kReduced, false});
    reduced[0].stride = plan.access == Access::kQuadAlong ? 4 : 1;
    reduced[0].extent /= reduced[0].stride;
    PlanTeams(reduced, plan);
    PlanItems(reduced, plan);
  }

  void PlanTeams(const Box& reduced, StagedPlan& plan) const {
    CellWalk& walk = plan.walk;
    const int64_t along = reduced[0].extent;
    const int64_t accesses = Volume(reduced);
    const int units = plan.max_cells / (plan.access == Access::kQuadAcross ? 4 : 1);
    int spare = std::max(shape_.threads / units, 1);
    if (accesses <= tuning::kMostAccessesOfOneWarp && along > 1) spare = std::min(spare, kWarp);
    // Cells a power of two apart fall on the same banks, unless enough lanes share each.
    const int64_t access_bytes = reduced[0].stride * SizeOf(program_.dtype);
    const int64_t colliding = std::min(along & -along, kLine / access_bytes);
    walk.owns_slices = program_.writes == Writes::kNothing && plan.tiling.chunks() == 1 && spare == 1 &&
                       std::ranges::count_if(reduced, [](const auto& axis) { return axis.extent > 1; }) <= 1;
    if (walk.owns_slices) {
      walk.swizzle_shift = std::countr_zero<uint64_t>(std::min<int64_t>(kLine / access_bytes, kWarp) /
                                                      std::min<int64_t>(colliding, kWarp));
      walk.swizzle_mask = static_cast<int>(colliding) - 1;
      return;
    }
    const int lanes =
        std::min(FloorPowerOfTwo(std::max(std::min<int64_t>(spare, along), colliding / 2)), kWarp);
    walk.lane_bits = std::countr_zero<unsigned>(lanes);
    walk.crews = static_cast<int>(std::clamp<int64_t>(spare / lanes, 1, accesses / lanes));
    const int teams = std::min(shape_.threads / (lanes * walk.crews), units);
    walk.teams = FixedDivisor<int>(teams);

    // A warp merges its lanes or, if each of its teams has one and it holds whole crews, those.
    const bool merges_crews =
        lanes == 1 && walk.crews > 1 && teams < kWarp && std::has_single_bit<unsigned>(teams);
    walk.shuffles = merges_crews ? kWarp - teams : lanes - 1;
    walk.shares = merges_crews ? CeilDiv(walk.crews * teams, kWarp) : walk.crews;
    const int64_t written_at_once =
        (plan.access == Access::kQuadAcross ? 4 * teams * SizeOf(program_.dtype) : lanes * access_bytes);
    walk.writes_directly = plan.access != Access::kElement && written_at_once >= 2 * kSector;
  }

  void PlanItems(const Box& reduced, StagedPlan& plan) const {
    CellWalk& walk = plan.walk;
    const auto [stepped, step] = ChooseSteps(reduced, plan);
    for (size_t index = 0; index < reduced.size(); ++index) {
      const auto [extent, stride, role, is_split] = reduced[index];
      const bool counts_runs = is_split && plan.staging.pitch != 0;
      const int64_t items = index == stepped ? step : extent;
      if (is_split) {
        walk.steps_along_split = index == stepped;
        walk.split_shift = index == 0 ? std::countr_zero<uint64_t>(stride) : 0;
        walk.split_items = static_cast<int>(items);
      } else {
        walk.items_inside_split *= static_cast<int>(items);
      }
      if (index == stepped) {
        walk.extent = static_cast<int>(extent);
        walk.step = static_cast<int>(step);
        walk.buffer_step = static_cast<int>(step * stride);
        walk.output_step = step * (counts_runs ? plan.staging.tensor_pitch : stride);
      }
      walk.items.Push(items, {stride, index == stepped, counts_runs});
    }
  }

  // The axis, and the step along it, that give the busiest member of a team the least to do.
  static std::pair<size_t, int64_t> ChooseSteps(const Box& reduced, const StagedPlan& plan) {
    const int64_t item_cost = plan.access == Access::kElement ? tuning::kItemCost : tuning::kItemCost / 3;
    const int64_t lanes = int64_t{1} << plan.walk.lane_bits;
    const int64_t members = lanes * plan.walk.crews;
    std::pair<size_t, int64_t> best;
    int64_t least = INT64_MAX;
    for (size_t axis = 0; axis < reduced.size(); ++axis) {
      const int64_t extent = reduced[axis].extent;
      const int64_t others = Volume(reduced) / extent;
      const int64_t unit = axis == 0 ? lanes : 1;  // lanes stay neighbours
      for (int rounds = 1; rounds <= 4; ++rounds) {
        const int64_t step = std::min(std::max(rounds * members / others / unit * unit, unit), extent);
        const int64_t cost = CeilDiv(others * step, members) * (item_cost + CeilDiv(extent, step));
        if (cost < least) {
          least = cost;
          best = {axis, step};
        }
      }
    }
    return best;
  }

  void LayOutSharedMemory(const Piece& piece, StagedPlan& plan) const {
    int end = program_.inputs * plan.buffer_bytes;
    const auto place = [&](int words) { return std::exchange(end, end + RoundUp(words * word_, kGranule)); };
    plan.cells_at = place(plan.max_cells * program_.cell_words);
    plan.states_at = place(plan.max_cells * plan.walk.shares * program_.state_words);
    plan.totals_at = plan.folds ? place(plan.max_slices * program_.state_words) : plan.states_at;
    if (program_.column_sums > 0) {
      const int columns = piece.run / piece.slices;
      plan.column_accesses = FixedDivisor<int>(columns / (plan.access == Access::kElement ? 1 : 4));
      plan.column_crews = std::clamp(plan.threads / plan.column_accesses.divisor(), 1, piece.slices);
      plan.column_sums_at = place(program_.column_sums * plan.column_crews * columns);
    }
    plan.inbox_at = end;
    if (plan.tiling.chunks() > 1 && plan.tiling.chunks() <= shape_.most_cluster) {
      place(2 + plan.tiling.chunks() * plan.max_slices * program_.state_words);
    }
    plan.shared_bytes = end;
  }

  const SliceLayout& layout_;
  const ProgramTraits& program_;
  const PieceShape& shape_;
  int step_;               // elements in a granule
  int word_;               // bytes in an accumulator
  int64_t element_bytes_;  // of all inputs
};

}  // namespace

StagedPlan PlanPieces(const SliceLayout& layout, const ProgramTraits& program, const PieceShape& shape) {
  return PiecePlanner(layout, program, shape).Plan();
}

}  // namespace doppio::math
