// How the row kernel runs a program whose slices are rows that fit a team's registers.
#pragma once

#include <optional>

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/indexer.h"
#include "doppio/utils/math/slice_layout.h"
#include "doppio/utils/math/slice_program.h"

namespace doppio::math {

// Other types only go element by element, through shared memory.
constexpr bool HasFastKernels(ScalarType type) { return type == ScalarType::Float || IsHalf(type); }

// The row kernel's register budget.
inline constexpr int kMostRowThreads = 512;
inline constexpr int kMostRowCluster = 16;
constexpr int GranulesPerLane(const ProgramTraits& program) {
  return program.column_sums > 0 && IsHalf(program.dtype) ? 2 : 4;
}
constexpr int RowThreadsPerMultiprocessor(const ProgramTraits& program) {
  return program.column_sums > 0 ? 512 : program.writes == Writes::kNothing ? 1536 : 1024;
}

struct RowPlan {
  int64_t rows = 0;
  unsigned columns = 0;
  bool is_ragged = false;  // rows are not whole granules
  bool is_small = false;   // latency counts, and bandwidth does not
  // Unless the program takes rows, one may be made of runs: with gaps between them, or each of its own cell.
  FixedDivisor<int> run;
  int gap = 0;
  bool runs_are_cells = false;
  Indexer<int64_t, int64_t, 1, 2> starts;

  int lanes = 0;           // of a team, which takes one row at a time: a power of two, a block or a cluster
  int lane_bits = 0;       // of those in one block, rounded up
  int teams = 0;           // in a block
  int cluster = 1;         // blocks that form one team
  int rounds = 1;          // the rows that a team takes
  int64_t rows_ahead = 0;  // a team prefetches the row that is this far on, if any
  int64_t blocks = 0;
  int shared_bytes = 0;

  int threads() const { return teams * lanes / cluster; }
};

std::optional<RowPlan> PlanRows(const GpuTraits& gpu, const SliceLayout& layout, const ProgramTraits& program,
                                bool is_small);

}  // namespace doppio::math
