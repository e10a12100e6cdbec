#include "doppio/utils/math/cpu/slice_plan.h"

#include "doppio/utils/math/cpu/simd.h"

namespace doppio::math {
namespace {

constexpr int kShortRun = 16;  // below this, a run does not fill the lanes
constexpr int kLongRun = 128;  // from this on, closing each run costs little
constexpr int kFewRows = 4;    // below this, closing each column costs too much
constexpr int kFoldedRow = 256;
constexpr int64_t kCachedBytes = 4 << 20;

}  // namespace

CpuSlicePlan PlanSlices(const CPUContext& context, const SliceLayout& layout, const ProgramTraits& program) {
  // Long runs go in pieces that stay close for a second pass. Columns need depth more than that.
  const bool long_runs = !layout.axes.empty() && layout.axes[0].role == SliceLayout::Role::kReduced &&
                         (layout.axes[0].size >= kLongRun || program.takes_rows);
  const int64_t capacity = long_runs ? 9 * CpuSlicePlan::kMaxCells : CpuSlicePlan::kCapacity;
  const TileLimits limits = {.capacity = capacity,
                             .cell_cost = capacity / CpuSlicePlan::kMaxCells,
                             .min_run = 320,
                             .alignment = 64 / SizeOf(program.dtype)};
  CpuSlicePlan plan{.layout = layout, .tiling = Tiling(layout, limits), .program = program};
  const int threads = context.ThreadsFor(layout.elements());
  const int tiles = plan.tiling.tiles();
  const int chunks = plan.tiling.chunks();
  const auto waste = [threads](int count) { return static_cast<double>(RoundUp(count, threads)) / count; };
  if (waste(tiles) > 1.1 && waste(chunks) < waste(tiles)) {
    plan.parts = std::min(threads, chunks);
  } else {
    plan.shifts = std::min(threads, tiles);
  }
  // A thread has several rows of column sums, so that no one of them adds up too many pieces.
  constexpr int kPiecesPerSum = 512;
  plan.column_sum_rows = int64_t{plan.shifts} * CeilDiv(tiles / plan.shifts, kPiecesPerSum);
  const int64_t bytes = layout.elements() * SizeOf(program.dtype);
  plan.prefetches = bytes >= kStreamedBytes;
  // Half types gain nothing, and a strided piece would not fit the buffer that is streamed from.
  plan.bypasses_caches = plan.prefetches && !IsHalf(program.dtype) && plan.tiling.pitch() == 0;
  plan.tile_stays_cached = plan.parts == 1 && bytes / tiles <= kCachedBytes;
  return plan;
}

void PieceLoops::Update(const CpuSlicePlan& plan, const Piece& piece, int64_t pitch) {
  if (piece.slices == slices_ && piece.depth == depth_) return;
  slices_ = piece.slices;
  depth_ = piece.depth;

  PairedAxes axes;
  PairedAxes cells;
  within_cell.clear();
  int64_t cell_count = 1;
  for (const Tiling::BoxAxis& axis : plan.tiling.Box(plan.layout, piece, pitch)) {
    const bool reduced = axis.role == SliceLayout::Role::kReduced;
    axes.push_back({axis.extent, axis.stride, reduced ? 0 : cell_count});
    (reduced ? within_cell : cells).push_back(axes.back());
    if (!reduced) cell_count *= axis.extent;
  }
  const bool has_runs = !axes.empty() && axes[0].second_stride == 0;
  run = has_runs ? static_cast<int>(axes[0].extent) : 1;
  runs.assign(axes.begin() + (has_runs ? 1 : 0), axes.end());

  if (!plan.program.takes_rows && run < kLongRun) {
    if (TryColumns(axes)) {
      lanes = Lanes::kAcrossColumns;
      return;
    }
    if (run < kShortRun) {
      lanes = Lanes::kOverCells;
      ForEachPoint(cells, [&](int64_t offset, int64_t cell) { cell_offsets[cell] = offset; });
      return;
    }
  }
  lanes = Lanes::kAlongRuns;
}

bool PieceLoops::TryColumns(const PairedAxes& axes) {
  size_t down = 0;
  for (size_t axis = 1; axis < axes.size(); ++axis) {
    if (axes[axis].second_stride == 0 && (down == 0 || axes[axis].extent > axes[down].extent)) down = axis;
  }
  if (down == 0 || axes[down].extent < (run < kShortRun ? kFewRows : 4 * kFewRows)) return false;
  PairedAxes columns(axes.begin(), axes.begin() + down);
  rows = static_cast<int>(axes[down].extent);
  row_stride = axes[down].first_stride;
  width = static_cast<int>(columns.back().extent * columns.back().first_stride);
  fold = row_stride == width ? std::max(std::min(kFoldedRow / width, rows / (4 * kFewRows)), 1) : 1;
  if (fold * width < kShortRun / 2) return false;
  blocks.assign(axes.begin() + down + 1, axes.end());
  columns_are_cells = fold == 1 && std::none_of(columns.begin(), columns.end(), [](const PairedAxis& axis) {
                        return axis.second_stride == 0;
                      });
  columns.push_back({fold, width, 0});
  ForEachPoint(columns,
               [&](int64_t column, int64_t cell) { cell_of_column[column] = static_cast<int16_t>(cell); });
  return true;
}

}  // namespace doppio::math
