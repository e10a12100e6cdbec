#include "doppio/utils/math/cpu/slice_plan.h"

#include "doppio/utils/math/cpu/simd.h"

namespace doppio::math {
namespace {

constexpr int64_t kDeepCapacity = 15 * CpuSlicePlan::kCapacity;  // columns need depth more than a cache
constexpr int64_t kLeastStrip = 1024;  // elements; memory serves shorter runs slowly
constexpr int64_t kCachedTileBytes = 4 << 20;
constexpr int kLeastStreamedRun = 128;
constexpr int kFoldedWidth = 128;
constexpr int kFoldedDepth = 32;

// Rough costs, in cycles. Only their order matters.
constexpr float kPackCost = 1.2F;
constexpr float kQuadCost = 12;
constexpr float kLoopCost = 6;  // of starting one
constexpr float kBlockCost = 80;
constexpr float kNever = 1e9F;

float MergeCost(const ProgramTraits& program) { return program.state_words > 2 ? 16 : 4; }

float PacksOf(int64_t count) { return CeilDiv(count, PieceLoops::kMostLanes); }

Tiling CutInto(const SliceLayout& layout, int64_t capacity, int64_t least_strip, ScalarType dtype) {
  TileLimits limits = {
      .capacity = capacity, .cell_cost = 0, .min_run = least_strip, .alignment = 64 / SizeOf(dtype)};
  const Tiling tiling(layout, limits);
  if (tiling.Largest().cells() <= CpuSlicePlan::kMaxCells) return tiling;
  limits.cell_cost = CeilDiv(capacity, CpuSlicePlan::kMaxCells);
  return {layout, limits};
}

bool SuitsDepth(const CpuSlicePlan& plan, const PieceLoops& loops) {
  if (loops.lanes == PieceLoops::Lanes::kAcrossColumns)
    return loops.blocks.empty() && loops.rows * loops.width > CpuSlicePlan::kCapacity;
  return plan.program.writes == Writes::kNothing && loops.lanes == PieceLoops::Lanes::kAlongRuns &&
         loops.run >= kLeastStreamedRun &&
         plan.layout.elements() * SizeOf(plan.program.dtype) >= kPrefetchedBytes;
}

// Returns whether the pieces are deep ones.
bool ChooseTiling(CpuSlicePlan& plan, int threads) {
  const int64_t share = plan.layout.elements() / (threads == 1 ? 1 : 4 * threads);
  // Where slices are only read, nothing is gained by finishing a few at a time.
  const auto& axes = plan.layout.axes;
  const bool has_long_runs = plan.program.writes == Writes::kNothing && !axes.empty() &&
                             axes[0].role == SliceLayout::Role::kReduced && axes[0].size >= kLeastStrip / 2;
  PieceLoops loops;
  for (int64_t capacity = kDeepCapacity; !plan.program.takes_rows && capacity > CpuSlicePlan::kCapacity;
       capacity /= 2) {
    if (capacity > 2 * share) continue;
    plan.tiling = CutInto(plan.layout, capacity, has_long_runs ? CpuSlicePlan::kCapacity : kLeastStrip,
                          plan.program.dtype);
    loops.Choose(plan, plan.tiling.Largest());
    if (SuitsDepth(plan, loops)) return true;
  }
  plan.tiling = CutInto(plan.layout, CpuSlicePlan::kCapacity, kLeastStrip, plan.program.dtype);
  return false;
}

}  // namespace

CpuSlicePlan PlanSlices(const CPUContext& context, const SliceLayout& layout, const ProgramTraits& program) {
  CpuSlicePlan plan{.layout = layout, .program = program};
  const int threads = context.ThreadsFor(layout.elements());
  plan.deep = ChooseTiling(plan, threads);
  const int tiles = plan.tiling.tiles();
  const int chunks = plan.tiling.chunks();
  const auto waste = [threads](int count) { return static_cast<double>(RoundUp(count, threads)) / count; };
  if (waste(tiles) > 1.1 && waste(chunks) < waste(tiles)) {
    plan.parts = std::min(threads, chunks);
  } else {
    plan.shifts = std::min(threads, tiles);
  }

  // A thread has several rows of column sums, so that no one of them adds up too many slices.
  constexpr int kSlicesPerSum = 1024;
  plan.column_sum_rows = int64_t{plan.shifts} *
                         CeilDiv(tiles / plan.shifts, CeilDiv(kSlicesPerSum, plan.tiling.Largest().slices));

  // The hardware follows the streams of a deep piece by itself.
  const int64_t bytes = layout.elements() * SizeOf(program.dtype) * program.inputs;
  if (bytes >= kPrefetchedBytes && !plan.deep) {
    const bool stays_cached = plan.parts == 1 && bytes / tiles <= kCachedTileBytes;
    plan.prefetch = program.writes == Writes::kAfterReducing && stays_cached
                        ? CpuSlicePlan::Prefetch::kNextTile
                        : CpuSlicePlan::Prefetch::kNextPiece;
  }
  return plan;
}

void PieceLoops::Choose(const CpuSlicePlan& plan, const Piece& piece) {
  PairedAxes axes;
  cell_axes_.clear();
  within_cell.clear();
  int64_t cells = 1;
  for (const Tiling::BoxAxis& axis : plan.tiling.Box(plan.layout, piece, plan.tiling.pitch())) {
    const bool reduced = axis.role == SliceLayout::Role::kReduced;
    axes.push_back({axis.extent, axis.stride, reduced ? 0 : cells});
    if (!reduced) {
      cell_axes_.push_back(axes.back());
      cells *= axis.extent;
    } else if (axes.size() > 1) {
      within_cell.push_back(axes.back());
    }
  }
  const bool has_runs = !axes.empty() && axes[0].second_stride == 0;
  run = has_runs ? static_cast<int>(axes[0].extent) : 1;
  runs.assign(axes.begin() + (has_runs ? 1 : 0), axes.end());
  runs_of_cell = int64_t{piece.rows} * piece.run / (cells * run);

  const ProgramTraits& program = plan.program;
  const bool needs_largest = program.pivot == Pivot::kLargest;
  const float along_runs = (PacksOf(run) * kPackCost + 4 * kLoopCost) / run;
  const float over_cells =
      needs_largest
          ? kNever
          : PacksOf(cells) * (CeilDiv(run, 4) * program.inputs * kQuadCost + 3 * kLoopCost) / (cells * run);
  const float across_columns = program.takes_rows ? kNever : ChooseColumns(axes, program);
  const float least = std::min({along_runs, over_cells, across_columns});
  lanes = least == across_columns ? Lanes::kAcrossColumns
          : least == over_cells   ? Lanes::kOverCells
                                  : Lanes::kAlongRuns;

  // Coefficients that are spread over columns must be loaded for every pack.
  const float spreading = columns_are_cells ? 0 : 4.0F * fold / rows;
  writes_columns = across_columns != kNever &&
                   spreading + 2 * kLoopCost / (width * fold) + kPackCost / kMostLanes < 2 * kLoopCost / run;
}

float PieceLoops::ChooseColumns(const PairedAxes& axes, const ProgramTraits& program) {
  float least = kNever;
  // Past the last axis, the whole piece is a single row.
  for (size_t down = 1; down <= axes.size(); ++down) {
    const int64_t columns = axes[down - 1].extent * axes[down - 1].first_stride;
    if (columns > kMaxWidth) break;
    const PairedAxis axis = down < axes.size() ? axes[down] : PairedAxis{1, columns, 0};
    if (axis.second_stride != 0) continue;
    const bool strided = axis.first_stride != columns;
    const int64_t folded =
        strided ? 1 : std::max<int64_t>(std::min(kFoldedWidth / columns, axis.extent / kFoldedDepth), 1);
    const bool are_cells =
        folded == 1 && std::none_of(axes.begin(), axes.begin() + down,
                                    [](const PairedAxis& inner) { return inner.second_stride == 0; });
    const float packs = PacksOf(columns * folded);
    const float block = kBlockCost + (packs * kPackCost + kLoopCost / 2) * axis.extent / folded +
                        (are_cells ? packs : packs + columns * folded) * MergeCost(program);
    if (const float cost = block / (columns * axis.extent); cost < least) {
      least = cost;
      rows = static_cast<int>(axis.extent);
      row_stride = axis.first_stride;
      width = static_cast<int>(columns);
      fold = static_cast<int>(folded);
      columns_are_cells = are_cells;
      column_axes_.assign(axes.begin(), axes.begin() + down);
      column_axes_.push_back({fold, width, 0});
      blocks.assign(std::min(axes.begin() + down + 1, axes.end()), axes.end());
    }
    if (strided) break;
  }
  return least;
}

void PieceLoops::ChooseSweeps(bool in_streams) {
  constexpr int64_t kStreams = 4;
  Sweep all{0, 0, run, runs, {1, 0, 0}};
  while (!all.runs.empty() && all.runs.back().extent == 1) all.runs.pop_back();
  if (!in_streams) return sweeps.assign(1, all);

  // The streams share the outermost axis. A second sweep takes what they leave.
  sweeps.clear();
  const PairedAxis outer = all.runs.empty() ? PairedAxis{run, 1, 0} : all.runs.back();
  const auto add = [&](int64_t first, int64_t extent, int64_t streams) {
    if (extent * streams == 0) return;
    Sweep& sweep = sweeps.emplace_back(all);
    sweep.offset = first * outer.first_stride;
    sweep.cell = first * outer.second_stride;
    (all.runs.empty() ? sweep.run : sweep.runs.back().extent) = extent;
    sweep.streams = {streams, extent * outer.first_stride, extent * outer.second_stride};
  };
  const int64_t share = outer.extent / kStreams;
  add(0, share, kStreams);
  add(share * kStreams, 1, outer.extent % kStreams);
}

void PieceLoops::Update(const CpuSlicePlan& plan, const Piece& piece) {
  if (piece.slices == slices_ && piece.depth == depth_) return;
  slices_ = piece.slices;
  depth_ = piece.depth;
  Choose(plan, piece);
  if (lanes == Lanes::kAlongRuns) ChooseSweeps(plan.deep && plan.program.writes == Writes::kNothing);
  if ((lanes == Lanes::kAcrossColumns || writes_columns) && !columns_are_cells) {
    for (auto [column, cell] : Points(column_axes_)) cell_of_column[column] = static_cast<int16_t>(cell);
  }
  if (lanes == Lanes::kOverCells) {
    for (auto [offset, cell] : Points(cell_axes_)) cell_offsets[cell] = offset;
    std::fill_n(&cell_offsets[piece.cells()], kMostLanes, cell_offsets[piece.cells() - 1]);
  }
}

}  // namespace doppio::math
