#include "doppio/utils/math/cuda/piece_plan.h"

#include <bit>
#include <numeric>

#include "doppio/utils/math/cuda/hardware.h"

namespace doppio::math {
namespace {

using Role = SliceLayout::Role;

int FloorPowerOfTwo(int64_t value) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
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

  GpuSlicePlan Plan() const {
    const int64_t size = SizeOf(program_.dtype);
    int64_t capacity = shape_.bytes / element_bytes_;
    if (program_.column_sums > 0) {
      const int64_t sum_bytes = int64_t{program_.column_sums} * word_;
      capacity = std::max((shape_.bytes - sum_bytes * layout_.slice_size) / element_bytes_,
                          shape_.bytes / (element_bytes_ + sum_bytes));
    }
    const int64_t cell_bytes = int64_t{word_} * (program_.cell_words + program_.state_words);
    GpuSlicePlan plan;
    plan.threads = shape_.threads;
    plan.tiling = Tiling(layout_, {.capacity = capacity,
                                   .cell_cost = CeilDiv(cell_bytes, element_bytes_),
                                   .min_run = shape_.run_bytes / size,
                                   .alignment = std::min<int64_t>(shape_.run_bytes, kLine) / size});
    const Piece piece = plan.tiling.Largest();
    plan.max_slices = piece.slices;
    plan.max_cells = piece.cells();
    plan.folds = layout_.channels > 1;
    plan.piece_channels = FixedDivisor<int>(piece.channels);
    plan.columns = layout_.slice_size;
    PlanStaging(piece, plan);
    PlanWalk(piece, plan);
    plan.carries = !plan.folds &&
                   plan.max_cells <= plan.walk.teams.divisor() * (plan.access == Access::kQuadAcross ? 4 : 1);
    LayOutSharedMemory(piece, plan);
    return plan;
  }

 private:
  void PlanStaging(const Piece& piece, GpuSlicePlan& plan) const {
    // Runs must agree with the tensor within a sector, and are faster if they do within a line, which pads
    // them more.
    const int64_t run_bytes = piece.run * SizeOf(program_.dtype);
    const int64_t pitch_bytes = plan.tiling.pitch() * SizeOf(program_.dtype);
    const bool in_lines = piece.rows == 1 || run_bytes >= 8 * kLine || (run_bytes | pitch_bytes) % kLine == 0;
    const int unit = (in_lines ? kLine : kSector) / kGranule * step_;
    const bool aligned = (plan.tiling.pitch() | piece.run) % step_ == 0;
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
      staging.rows_at_once = FixedDivisor<int>(plan.threads / lanes / period * period);
    }
    const int elements = (piece.rows - 1) * staging.pitch + granules * step_ + unit;
    plan.buffer_bytes = RoundUp(CeilDiv(elements, step_) * kGranule, kLine);
  }

  Access ChooseAccess(const Piece& piece, const SmallVector<Tiling::BoxAxis, 6>& box) const {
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
    const bool deep = piece.rows * piece.run >= 2 * piece.cells();
    const bool aligned = size % 4 == 0 && extent % 4 == 0 &&
                         (box[0].extent == layout_.axes[0].size || layout_.axes[0].size % 4 == 0);
    return aligned && deep && !program_.takes_rows && shape_.allows_across ? Access::kQuadAcross
                                                                           : Access::kElement;
  }

  void PlanWalk(const Piece& piece, GpuSlicePlan& plan) const {
    CellWalk& walk = plan.walk;
    const SmallVector<Tiling::BoxAxis, 6> box = plan.tiling.Box(layout_, piece, plan.staging.pitch);
    plan.access = ChooseAccess(piece, box);
    SmallVector<Tiling::BoxAxis, 6> reduced;
    for (const Tiling::BoxAxis& axis : box) {
      if (axis.role == Role::kReduced) {
        reduced.push_back(axis);
      } else {
        walk.cell_offsets.Push(axis.extent, {axis.stride});
      }
    }
    // From here on reduced[0] is the innermost axis, counted in accesses, even if that takes one of size 1.
    if (box.empty() || box[0].role != Role::kReduced)
      reduced.insert(reduced.begin(), {1, 1, Role::kReduced, false});
    const int along_access = plan.access == Access::kQuadAlong ? 4 : 1;
    reduced[0].extent /= along_access;
    reduced[0].stride = along_access;

    const int64_t along = reduced[0].extent;
    int64_t across = 1;
    size_t longest = 0;
    for (size_t axis = 1; axis < reduced.size(); ++axis) {
      across *= reduced[axis].extent;
      if (longest == 0 || reduced[axis].extent >= reduced[longest].extent) longest = axis;
    }
    const int units = plan.max_cells / (plan.access == Access::kQuadAcross ? 4 : 1);
    int spare = std::max(plan.threads / units, 1);
    if (along * across <= 8 * kWarp && along > 1)
      spare = std::min(spare, kWarp);  // saves a round through memory
    // Cells a power of two apart fall on the same banks, unless enough lanes share each.
    const int64_t colliding = std::min<int64_t>(
        along & -along, std::min<int64_t>(128 / (along_access * SizeOf(program_.dtype)), kWarp));
    int lanes = FloorPowerOfTwo(std::max(std::min<int64_t>(spare, along), colliding / 2));
    if (across * kWarp >= 2 * lanes && lanes > kWarp && along < 8 * lanes) lanes = kWarp;
    walk.lane_bits = std::countr_zero<unsigned>(lanes);
    walk.crews = static_cast<int>(std::clamp<int64_t>(spare / lanes, 1, across));
    walk.teams = FixedDivisor<int>(std::min(plan.threads / (lanes * walk.crews), units));
    walk.lanes_go_inner = longest == 0 || along / lanes >= reduced[longest].extent / walk.crews;
    walk.inner_step = walk.lanes_go_inner ? lanes : walk.crews;
    walk.outer_step = walk.lanes_go_inner ? walk.crews : lanes;

    // A warp merges its lanes or, if each of its teams has one and it holds whole crews, those.
    const int teams = walk.teams.divisor();
    const bool merges_crews =
        lanes == 1 && walk.crews > 1 && teams < kWarp && std::has_single_bit<unsigned>(teams);
    walk.shuffles = merges_crews ? kWarp - teams : std::min(lanes, kWarp) - 1;
    walk.shares = merges_crews ? CeilDiv(walk.crews * teams, kWarp) : walk.crews * CeilDiv(lanes, kWarp);

    for (size_t axis = 0; axis < reduced.size(); ++axis) {
      const bool inner = axis == (walk.lanes_go_inner ? 0 : longest);
      if (reduced[axis].is_split) {
        walk.split = inner ? CellWalk::Split::kInner : CellWalk::Split::kOuter;
        walk.split_shift = axis == 0 ? std::countr_zero<unsigned>(along_access) : 0;
        walk.outer_per_depth = walk.outer.count();
      }
      if (inner) {
        walk.inner_count = static_cast<int>(reduced[axis].extent);
        walk.inner_stride = std::max(static_cast<int>(reduced[axis].stride), 1);
      } else {
        walk.outer.Push(reduced[axis].extent, {reduced[axis].stride});
      }
    }
  }

  void LayOutSharedMemory(const Piece& piece, GpuSlicePlan& plan) const {
    plan.other_buffers_at = (shape_.buffers - 1) * program_.inputs * plan.buffer_bytes;
    int end = shape_.buffers * program_.inputs * plan.buffer_bytes;
    const auto place = [&](int words) { return std::exchange(end, end + RoundUp(words * word_, kGranule)); };
    plan.cells_at = place(plan.max_cells * program_.cell_words);
    plan.states_at = place(plan.max_cells * plan.walk.shares * program_.state_words);
    plan.totals_at = plan.folds ? place(plan.max_slices * program_.state_words) : plan.states_at;
    plan.results_at =
        plan.tiling.chunks() > 1 ? place(plan.max_slices * program_.state_words) : plan.totals_at;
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

GpuSlicePlan PlanPieces(const SliceLayout& layout, const ProgramTraits& program, const PieceShape& shape) {
  return PiecePlanner(layout, program, shape).Plan();
}

}  // namespace doppio::math
