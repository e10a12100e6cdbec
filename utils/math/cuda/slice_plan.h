// How the GPU runs one slice program on one layout. The host decides everything; the kernel only follows.
#pragma once

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/math/cuda/row_plan.h"
#include "doppio/utils/math/slice_program.h"
#include "doppio/utils/math/tiling.h"

namespace doppio::math {

// The staging kernel's register budget.
inline constexpr int kMostBlockThreads = 512;
inline constexpr int kThreadsPerMultiprocessor = 1024;

// What a thread reads from a staged piece at a time. Each is a kernel of its own.
enum class Access : uint8_t {
  kElement,
  kQuadAlong,   // four elements of one cell
  kQuadAcross,  // one element of each of four cells
};

// How the blocks that share a tile get its totals.
enum class Sharing : uint8_t {
  kAlone,
  kCluster,   // from each other's shared memory
  kPartials,  // a kernel of its own merges them, and a norm then makes a second pass
};

// How a block copies a piece to shared memory and back. A thread sweeps along the piece if that is a single
// run, and otherwise down its runs.
struct Staging {
  int skew_mask = 0;  // an element's index in the buffer equals that in the tensor in these bits
  int pitch = 0;      // in the buffer; 0 if pieces are single runs
  int64_t tensor_pitch = 0;
  FixedDivisor<int> lanes;  // to a run
  FixedDivisor<int> sweep;  // the elements or runs that the block takes at once
  int buffer_step = 0;
  int64_t tensor_step = 0;
};

// How threads go through a staged piece. A thread's number is (crew, team, lane). Each team works on one
// cell, or quad of cells, at a time, and its lanes in all crews are its members.
struct CellWalk {
  int lane_bits = 0;
  FixedDivisor<int> teams;
  int crews = 1;
  Indexer<int, int, 1, kMaxRank / 2> cell_offsets;

  // Members share a cell's items. An item is a first access, and those that follow it `step` apart on one
  // axis.
  Indexer<int, int, 3, kMaxRank / 2> items;  // to the buffer, along that axis, and to the run
  int extent = 1;
  int step = 1;
  int buffer_step = 0;

  // The last chunk may be shorter on the split axis, which is the outermost.
  bool steps_along_split = false;
  int split_shift = 0;  // from its elements to its accesses
  int split_items = 1;
  int items_inside_split = 1;

  // In a pure reduction of many short slices, each with one axis, a thread takes whole ones. It goes through
  // them in an order of its own if they would fall on the same banks as its neighbours'.
  bool owns_slices = false;
  int swizzle_shift = 0;
  int swizzle_mask = 0;

  // Where a warp's results are long runs, they go straight to the output and not through the buffer.
  bool writes_directly = false;
  int64_t output_step = 0;

  // A warp's threads with the same cell are at distances of 2^bit, for the bits in this mask.
  int shuffles = 0;
  int shares = 1;  // the States that a cell has after they have merged
};

// One launch of the staging kernel.
struct StagedPlan {
  bool reduces = true;  // a norm's second pass only writes
  Sharing sharing = Sharing::kAlone;
  int parts = 1;  // blocks to a tile
  int chunks_per_part = 1;
  int tiles_at_once = 1;      // all, unless the program has column sums
  FixedDivisor<int> fastest;  // in a block's number: the parts of a cluster, otherwise the tiles

  Access access = Access::kElement;
  bool folds = false;    // slices have several cells
  int early_blocks = 0;  // so many prefetch while the kernel before still runs
  int threads = 0;

  int max_slices = 0;  // of a piece
  int max_cells = 0;
  FixedDivisor<int> piece_channels;
  int64_t slices = 0;

  // Offsets into shared memory, in bytes.
  int buffer_bytes = 0;  // of each input, from 0
  int cells_at = 0;
  int states_at = 0;
  int totals_at = 0;  // by slice
  int inbox_at = 0;
  int column_sums_at = 0;
  int shared_bytes = 0;

  // Programs with column sums keep `column_crews` sets of them in shared memory, unless a block has several
  // chunks.
  int64_t columns = 0;
  int column_crews = 1;
  FixedDivisor<int> column_accesses;

  Staging staging;
  CellWalk walk;
  Tiling tiling;
};

struct GpuSlicePlan {
  std::optional<RowPlan> rows;  // or else
  SmallVector<StagedPlan, 2> passes;
  int64_t column_sum_rows = 0;

  int64_t layers() const { return rows ? 1 : passes[0].tiling.layers(); }
};

GpuSlicePlan PlanSlices(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program);

}  // namespace doppio::math
