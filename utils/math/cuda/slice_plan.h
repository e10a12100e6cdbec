// How the GPU runs one slice program on one layout. The host decides everything; the kernel only follows.
#pragma once

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/math/slice_program.h"
#include "doppio/utils/math/tiling.h"

namespace doppio::math {

// The kernels' register budget allows this many blocks on a multiprocessor.
constexpr int BlocksPerMultiprocessor(Writes writes) { return writes == Writes::kNothing ? 6 : 4; }

// Narrow types have a second kernel, which reads whole granules where every cell is made of them.
constexpr bool HasWideKernel(ScalarType type) { return type == ScalarType::Float || IsHalf(type); }

// How the `parts` blocks that share a tile get its totals.
enum class Sharing : uint8_t {
  kAlone,
  kCluster,      // from each other's shared memory
  kLastArrival,  // through global memory, and only the last block to arrive needs them
  kResident,     // through global memory, and all wait for them
};

// One thread's way through one cell of a staged piece: two nested loops over its reduced axes. `lanes`
// neighbouring threads share the innermost axis, and `crews` such groups share the others.
struct CellWalk {
  enum class Split : uint8_t { kNeither, kInner, kOuter };  // the loop that is shorter in the last chunk

  int lanes = 1;
  int crews = 1;
  FixedDivisor<int> teams;  // cells worked on at once
  bool lanes_go_inner = false;
  Split split = Split::kNeither;
  int split_shift = 0;  // from the split axis's elements to its packets
  int inner_count = 1;
  int inner_stride = 0;
  int outer_per_depth = 1;
  Indexer<int, int, 1, kMaxRank / 2> outer;
};

struct GpuSlicePlan {
  Tiling tiling;
  int packet = 1;  // elements in one access to shared memory

  FixedDivisor<int> parts;
  Sharing sharing = Sharing::kAlone;
  int fan_in = 1;  // through global memory, parts merge in `groups` of this many first
  int groups = 1;
  int blocks = 0;

  int staged_pitch = 0;
  FixedDivisor<int> granules;  // of one staged run
  int max_slices = 0;          // of a piece
  int max_cells = 0;
  bool folds = false;  // slices have several cells
  FixedDivisor<int> piece_channels;
  Indexer<int, int, 1, kMaxRank / 2> cell_offsets;
  CellWalk walk;
  int shares = 1;  // States of one cell, one from each warp or crew

  // Programs with column sums keep `column_crews` sets of them in shared memory, unless a block has several chunks.
  int64_t columns = 0;
  int64_t column_sum_rows = 0;
  int column_crews = 1;
  FixedDivisor<int> column_packets;
  bool column_sums_on_chip = false;

  // Offsets into shared memory, in bytes.
  int buffer_bytes = 0;  // of each input, from 0
  int cells_at = 0;
  int states_at = 0;
  int totals_at = 0;  // this block's, by slice
  int merged_at = 0;  // all parts'
  int column_sums_at = 0;
  int shared_bytes = 0;
};

GpuSlicePlan PlanSlices(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program);

}  // namespace doppio::math
