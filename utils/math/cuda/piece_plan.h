// The part of a GpuSlicePlan that concerns one block: its pieces, its threads' ways through them, its shared
// memory.
#pragma once

#include "doppio/utils/math/cuda/slice_plan.h"

namespace doppio::math {

struct PieceShape {
  int64_t bytes;      // about
  int64_t run_bytes;  // at least, where there is a choice
  int threads;
  int most_cluster = 1;  // it gets an inbox if it has no more chunks than this
  bool allows_across = true;
  int spare_threads = 0;  // more, which take no part in the walk
};

StagedPlan PlanPieces(const SliceLayout& layout, const ProgramTraits& program, const PieceShape& shape);

}  // namespace doppio::math
