#include "doppio/utils/math/cuda/slice_plan.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <optional>

#include "doppio/utils/math/cuda/hardware.h"
#include "doppio/utils/math/tuning.h"

namespace doppio::math {
namespace {

using Role = SliceLayout::Role;

int FloorPowerOfTwo(int64_t value) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(value, 1)));
}

class Planner {
 public:
  Planner(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program)
      : gpu_(gpu),
        layout_(layout),
        program_(program),
        step_(static_cast<int>(kGranule / SizeOf(program.dtype))),
        word_(static_cast<int>(SizeOf(WideType(program.dtype)))),
        element_bytes_(SizeOf(program.dtype) * program.inputs),
        bytes_(layout.elements() * element_bytes_) {}

  GpuSlicePlan Plan() const {
    if (const auto plan = PlanRows()) return *plan;
    if (is_small()) {
      if (auto plan = PlanSmall()) {
        plan->is_small = true;
        plan->prefetches = Tune("small_prefetch", 1);
        return *plan;
      }
    }
    return program_.writes == Writes::kAfterReducing ? PlanHeld() : PlanStreamed();
  }

 private:
  int max_cluster() const { return gpu_.hopper && program_.column_sums == 0 ? Tune("cluster", 8) : 1; }

  bool is_small() const { return bytes_ <= Tune("small_input", 64 << 10) * gpu_.multiprocessors; }

  std::optional<GpuSlicePlan> PlanRows() const {
    const auto& axes = layout_.axes;
    const int per_lane = GranulesPerLane(program_);
    const int64_t granules = layout_.slice_size / step_;
    const bool are_rows = !axes.empty() && axes[0].role == Role::kReduced && axes[0].size == layout_.slice_size;
    if (!are_rows || !HasFastKernels(program_.dtype) || layout_.slice_size % step_ != 0 || granules < 2 ||
        granules > int64_t{per_lane} * kMostRowThreads || !Tune("rows", 1)) {
      return std::nullopt;
    }
    // Two lanes fill a sector. A small input is better spread thinly.
    const int64_t fewest = std::max<int64_t>(CeilDiv(granules, per_lane), Tune("row_lanes", 2));
    const int lanes = static_cast<int>(std::bit_ceil<uint64_t>(is_small() ? std::max(fewest, std::min<int64_t>(granules, Tune("small_lanes", kWarp))) : fewest));
    GpuSlicePlan plan;
    plan.access = Access::kRows;
    RowPlan& rows = plan.rows;
    rows = {layout_.slices, static_cast<int>(layout_.slice_size), std::countr_zero<unsigned>(lanes),
            std::max(lanes, is_small() ? Tune("small_threads", 64) : Tune("row_threads", 128))};
    const int teams = rows.threads / lanes;
    int64_t blocks = CeilDiv(layout_.slices, teams);
    // What a thread keeps for its columns is worth keeping for many rows.
    if (program_.column_parameters > 0) {
      const int waves = program_.column_sums > 0 ? 1 : Tune("row_waves", 4);
      blocks = EvenPiece(blocks, int64_t{waves} * gpu_.multiprocessors * (RowThreadsPerMultiprocessor(program_) / rows.threads));
    }
    plan.blocks = static_cast<int>(std::min<int64_t>(blocks, INT32_MAX));
    rows.loops = int64_t{plan.blocks} * teams < layout_.slices;
    rows.is_small = is_small();
    rows.prefetches = rows.loops && Tune("row_prefetch", 1);
    plan.column_sum_rows = plan.blocks;
    if (teams > 1) plan.shared_bytes = program_.column_sums * teams * rows.columns * word_;
    return plan;
  }

  // Latency is all that counts: one piece for each block, on as many multiprocessors as can be had.
  std::optional<GpuSlicePlan> PlanSmall() const {
    const int64_t share = std::max<int64_t>(bytes_ / gpu_.multiprocessors, Tune("small_piece", 4096));
    const int64_t most = Tune("small_whole", 32 << 10);
    for (int64_t piece = share; piece < 2 * std::max(most, share); piece *= 2) {
      GpuSlicePlan plan = Tile(piece + piece / 8, kSector);
      if (plan.tiling.chunks() == 1) return Share(plan, 1);
    }
    for (int64_t piece = share; piece <= 3 * most; piece *= 2) {
      GpuSlicePlan plan = Tile(piece + piece / 8, kSector);
      if (plan.tiling.chunks() <= (max_cluster() > 1 ? Tune("small_cluster", 8) : 1))
        return Share(plan, plan.tiling.chunks(), true);
    }
    return std::nullopt;
  }

  // Each element is needed once, so blocks stream through as many chunks as it takes.
  GpuSlicePlan PlanStreamed() const {
    const int64_t piece =
        program_.writes == Writes::kNothing ? Tune("stream_piece", 33 << 10) : Tune("write_piece", 49 << 10);
    const GpuSlicePlan plan = Tile(piece, Tune("stream_run", 256));
    const int tiles = plan.tiling.tiles();
    const int resident = Resident(plan);
    if (tiles <= resident) return Share(plan, Tune("stream_waves", 1) * resident / tiles);
    return Share(plan, std::min(CeilDiv(Tune("waves", 4) * resident, tiles), max_cluster()), true);
  }

  // Each element is needed again once its slice is reduced, so a slice should fit on the chip.
  GpuSlicePlan PlanHeld() const {
    const int64_t piece = Tune("held_piece", 49 << 10);
    const int64_t run = Tune("held_run", 128);
    if (const GpuSlicePlan plan = Tile(Tune("row_piece", 49 << 10), run);
        plan.tiling.chunks() == 1 && program_.column_sums == 0)
      return Share(plan, 1);
    if (const GpuSlicePlan plan = Tile(Tune("held_alone", 1024), run); plan.tiling.chunks() == 1) return Share(plan, 1);
    for (const int64_t bytes : {piece, Tune("held_big", 2 * piece)}) {
      const GpuSlicePlan plan = Tile(bytes, run);
      if (plan.tiling.chunks() <= max_cluster()) return Share(plan, plan.tiling.chunks(), true);
    }
    for (int64_t narrower = run; narrower >= Tune("held_min_run", 128); narrower /= 2) {
      const GpuSlicePlan plan = Tile(piece, narrower);
      const int parts = plan.tiling.chunks();
      const bool fits = parts <= Resident(plan);
      if (fits && parts <= MostParts(plan, Resident(plan) / parts * 2)) return Share(plan, parts);
    }
    // It does not. The second pass goes backwards, through what the L2 cache still holds.
    const GpuSlicePlan plan = Tile(piece, Tune("stream_run", 256));
    return Share(plan, std::max(Resident(plan) / plan.tiling.tiles(), 1));
  }

  // A plan with everything but the sharing of tiles between blocks.
  GpuSlicePlan Tile(int64_t piece_bytes, int64_t run_bytes) const {
    const int64_t size = SizeOf(program_.dtype);
    int64_t capacity = piece_bytes / element_bytes_;
    if (program_.column_sums > 0) {
      const int64_t sum_bytes = int64_t{program_.column_sums} * word_;
      capacity = std::max((piece_bytes - sum_bytes * layout_.slice_size) / element_bytes_,
                          piece_bytes / (element_bytes_ + sum_bytes));
    }
    const int64_t cell_bytes = int64_t{word_} * (program_.cell_words + program_.state_words);
    GpuSlicePlan plan;
    plan.tiling = Tiling(layout_, {.capacity = capacity,
                                   .cell_cost = CeilDiv(cell_bytes, element_bytes_),
                                   .min_run = run_bytes / size,
                                   .alignment = std::min<int64_t>(run_bytes, kLine) / size});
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
    return Resident(plan) > 0 ? plan : Tile(piece_bytes * 3 / 4, run_bytes);
  }

  void PlanStaging(const Piece& piece, GpuSlicePlan& plan) const {
    // Runs must agree with the tensor within a sector, and are faster if they do within a line, which pads them more.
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
      const int period = step_ / std::gcd(staging.pitch, step_);  // after this many rows the alignment repeats
      const int most_lanes = kThreads / std::max(period, std::min(FloorPowerOfTwo(piece.rows / 4), 4));
      const int lanes = granules <= most_lanes ? granules : static_cast<int>(std::min<int64_t>(RoundUp(EvenPiece(granules, most_lanes), 8), most_lanes));
      staging.lanes = FixedDivisor<int>(lanes);
      staging.rows_at_once = FixedDivisor<int>(kThreads / lanes / period * period);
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
    const bool deep = piece.rows * piece.run >= Tune("across_depth", 2) * piece.cells();
    const bool aligned = size % 4 == 0 && extent % 4 == 0 &&
                         (box[0].extent == layout_.axes[0].size || layout_.axes[0].size % 4 == 0);
    return aligned && deep && !program_.takes_rows && bytes_ > Tune("across_bytes", 0) ? Access::kQuadAcross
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
    int spare = std::max(kThreads / units, 1);
    if (along * across <= Tune("one_warp", 8) * kWarp && along > 1)
      spare = std::min(spare, kWarp);  // saves a round through memory
    // Cells a power of two apart fall on the same banks, unless enough lanes share each.
    const int64_t colliding = std::min<int64_t>(
        along & -along, std::min<int64_t>(128 / (along_access * SizeOf(program_.dtype)), kWarp));
    int lanes = FloorPowerOfTwo(std::max(std::min<int64_t>(spare, along), colliding / 2));
    if (across * kWarp >= 2 * lanes && lanes > kWarp && along < 8 * lanes) lanes = kWarp;
    walk.lane_bits = std::countr_zero<unsigned>(lanes);
    walk.crews = static_cast<int>(std::clamp<int64_t>(spare / lanes, 1, across));
    walk.teams = FixedDivisor<int>(std::min(kThreads / (lanes * walk.crews), units));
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
    int end = program_.inputs * plan.buffer_bytes;
    const auto place = [&](int words) { return std::exchange(end, end + RoundUp(words * word_, kGranule)); };
    plan.cells_at = place(plan.max_cells * program_.cell_words);
    plan.states_at = place(plan.max_cells * plan.walk.shares * program_.state_words);
    plan.totals_at = plan.folds ? place(plan.max_slices * program_.state_words) : plan.states_at;
    plan.results_at =
        plan.tiling.chunks() > 1 ? place(plan.max_slices * program_.state_words) : plan.totals_at;
    if (program_.column_sums > 0) {
      const int columns = piece.run / piece.slices;
      plan.column_accesses = FixedDivisor<int>(columns / (plan.access == Access::kElement ? 1 : 4));
      plan.column_crews = std::clamp(kThreads / plan.column_accesses.divisor(), 1, piece.slices);
      plan.column_sums_at = place(program_.column_sums * plan.column_crews * columns);
    }
    plan.inbox_at = end;
    if (plan.tiling.chunks() > 1 && max_cluster() > 1) {
      place(2 + std::min(plan.tiling.chunks(), max_cluster()) * plan.max_slices * program_.state_words);
    }
    plan.shared_bytes = end;
  }

  // How many blocks of this plan the GPU runs at once.
  int Resident(const GpuSlicePlan& plan) const {
    constexpr int kOverhead = 1024 + kStaticSharedBytes;  // the system takes a kilobyte
    if (plan.shared_bytes > gpu_.shared_bytes_per_block - kStaticSharedBytes) return 0;
    const int fitting = gpu_.shared_bytes_per_multiprocessor / (plan.shared_bytes + kOverhead);
    return gpu_.multiprocessors * std::min(fitting, BlocksPerMultiprocessor(program_.writes));
  }

  // What the exchange buffer has room for, when `slots` tiles use it at once.
  int MostParts(const GpuSlicePlan& plan, int slots) const {
    const int64_t tile_bytes = int64_t{plan.max_slices} * program_.state_words * word_ * (program_.writes == Writes::kAfterReducing ? 2 : 1);  // letters are half tags
    return static_cast<int>(std::max<int64_t>(BlockExchange::kBytes / (slots * tile_bytes) * 2 / 3, 1));
  }

  GpuSlicePlan Share(GpuSlicePlan plan, int parts, bool clustered = false) const {
    const int tiles = plan.tiling.tiles();
    const int chunks = plan.tiling.chunks();
    const bool all_need_totals = program_.writes == Writes::kAfterReducing;
    parts = std::min(parts, chunks);
    int tiles_at_once = tiles;
    if ((parts > 1 && !clustered) || program_.column_sums > 0) {
      if (all_need_totals) tiles_at_once = std::clamp(Resident(plan) / parts, 1, tiles);
      parts = std::min(parts, MostParts(plan, all_need_totals ? 2 * tiles_at_once : tiles));
    }
    parts = CeilDiv(chunks, CeilDiv(chunks, parts));  // more would not shorten the longest part
    plan.parts = FixedDivisor<int>(parts);
    plan.tiles_at_once = tiles_at_once;
    plan.blocks = tiles_at_once * parts;
    plan.prefetches = tiles_at_once < tiles && parts == chunks && Tune("prefetch", 1);
    plan.evicts = !is_small() && (Tune("evict", 1) == 2 || (Tune("evict", 1) && all_need_totals && (plan.prefetches || parts < chunks)));
    if (parts == 1) plan.results_at = plan.totals_at;
    plan.sharing = parts == 1        ? Sharing::kAlone
                   : clustered       ? Sharing::kCluster
                   : all_need_totals ? Sharing::kResident
                                     : Sharing::kLastArrival;
    // A second level costs a round trip, so it must save several.
    const int loads_per_thread = parts * std::max(plan.max_slices, plan.max_slices > 1 ? 8 : 1) / kThreads;
    plan.fan_in =
        loads_per_thread > (all_need_totals ? Tune("polls", 1) : Tune("loads", 12)) ? static_cast<int>(std::ceil(std::sqrt(parts))) : parts;
    plan.groups = CeilDiv(parts, plan.fan_in);
    plan.column_sum_rows = tiles_at_once;
    plan.column_sums_on_chip = parts == chunks;
    return plan;
  }

  const GpuTraits& gpu_;
  const SliceLayout& layout_;
  const ProgramTraits& program_;
  int step_;               // elements in a granule
  int word_;               // bytes in an accumulator
  int64_t element_bytes_;  // of all inputs
  int64_t bytes_;
};

}  // namespace

GpuSlicePlan PlanSlices(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program) {
  GpuSlicePlan p = Planner(gpu, layout, program).Plan();
  if (Tune("debug", 0) && p.access != Access::kRows) {
    const Piece q = p.tiling.Largest();
    Warn(
        fmt::format("tiles {} chunks {} parts {} sharing {} groups {} blocks {} smem {} rows {} run {} cells "
                    "{} packet {} lanes {} crews {} inner {}",
                    p.tiling.tiles(), p.tiling.chunks(), p.parts.divisor(), int(p.sharing), p.groups,
                    p.blocks, p.shared_bytes, q.rows, q.run, q.cells(), int(p.access), 1 << p.walk.lane_bits,
                    p.walk.crews, p.walk.lanes_go_inner));
  }
  return p;
}

}  // namespace doppio::math
