// How the GPU runs one slice program on one layout. The host decides everything; the kernel only follows.
#pragma once

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/math/slice_program.h"
#include "doppio/utils/math/tiling.h"

namespace doppio::math {

// The staging kernel's register budget.
constexpr int MostBlockThreads(Writes writes) { return writes == Writes::kNothing ? 256 : 512; }
constexpr int ThreadsPerMultiprocessor(Writes writes) { return writes == Writes::kNothing ? 1280 : 1024; }

// What a thread reads at a time. Each is a kernel of its own.
enum class Access : uint8_t {
  kElement,
  kQuadAlong,   // four elements of one cell
  kQuadAcross,  // one element of each of four cells
  kRows,        // granules of a row, straight into registers
};

// Other types only go element by element.
constexpr bool HasFastKernels(ScalarType type) { return type == ScalarType::Float || IsHalf(type); }

// The row kernel's register budget.
inline constexpr int kMostRowThreads = 512;
constexpr int GranulesPerLane(const ProgramTraits& program) {
  return program.column_sums > 0 && IsHalf(program.dtype) ? 2 : 4;
}
constexpr int RowThreadsPerMultiprocessor(const ProgramTraits& program) {
  return program.column_sums > 0 ? 512 : program.writes == Writes::kNothing ? 1536 : 1024;
}

struct RowPlan {
  int64_t rows = 0;
  unsigned columns = 0;
  int lane_bits = 0;  // of a team, which takes one row at a time
  bool is_small = false;
};

// How the `parts` blocks that share a tile get its totals.
enum class Sharing : uint8_t {
  kAlone,
  kCluster,      // from each other's shared memory
  kLastArrival,  // through global memory, and only the last block to arrive needs them
  kResident,     // through global memory, and all wait for them
};

// How a block copies a piece to shared memory and back.
struct Staging {
  int skew_mask = 0;        // an element's index in the buffer equals that in the tensor in these bits
  int pitch = 0;            // in the buffer; 0 if pieces are single runs
  FixedDivisor<int> lanes;  // to a row
  FixedDivisor<int> rows_at_once;
};

// How threads go through a staged piece. A thread's number is (crew, team, lane). Each team works on one
// cell, or quad of cells, at a time: its lanes share the innermost axis, and its crews the other reduced
// axes.
struct CellWalk {
  enum class Split : uint8_t { kNeither, kInner, kOuter };  // the loop that is shorter in the last chunk

  int lane_bits = 0;
  FixedDivisor<int> teams;
  int crews = 1;
  Indexer<int, int, 1, kMaxRank / 2> cell_offsets;

  // Two nested loops, of which the inner one has the longest axis.
  bool lanes_go_inner = false;
  Split split = Split::kNeither;
  int split_shift = 0;  // from the split axis's elements to its accesses
  int inner_count = 1;
  int inner_stride = 0;
  int inner_step = 1;
  int outer_step = 1;
  int outer_per_depth = 1;
  Indexer<int, int, 1, kMaxRank / 2> outer;

  // A warp's threads with the same cell are at distances of 2^bit, for the bits in this mask.
  int shuffles = 0;
  int shares = 1;  // the States that a cell has after they have merged
};

struct GpuSlicePlan {
  Access access = Access::kElement;
  Sharing sharing = Sharing::kAlone;
  bool folds = false;       // slices have several cells
  bool carries = false;     // a thread has one cell throughout a tile, so its State stays in registers
  bool is_small = false;    // latency counts, and bandwidth does not
  bool prefetches = false;  // a block asks for its next tile before it waits for the others
  bool evicts = false;      // data that is done with leaves the L2 cache first
  FixedDivisor<int> parts;
  int fan_in = 1;  // through global memory, parts merge in `groups` of this many first
  int groups = 1;
  int64_t blocks = 0;
  int threads = 0;
  int tiles_at_once = 0;

  int max_slices = 0;  // of a piece
  int max_cells = 0;
  FixedDivisor<int> piece_channels;

  // Offsets into shared memory, in bytes.
  int buffer_bytes = 0;      // of each input, from 0
  int other_buffers_at = 0;  // a second set, where a block has several chunks
  int cells_at = 0;
  int states_at = 0;
  int totals_at = 0;   // this block's, by slice
  int results_at = 0;  // all parts'
  int inbox_at = 0;
  int column_sums_at = 0;
  int shared_bytes = 0;

  // Programs with column sums keep `column_crews` sets of them in shared memory, unless a block has several
  // chunks.
  int64_t columns = 0;
  int64_t column_sum_rows = 0;
  int column_crews = 1;
  FixedDivisor<int> column_accesses;
  bool column_sums_on_chip = false;

  RowPlan rows;
  Staging staging;
  CellWalk walk;
  Tiling tiling;
};

GpuSlicePlan PlanSlices(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program);

}  // namespace doppio::math
