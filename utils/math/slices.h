// The slice engine of the back end being compiled: one engine behind every reduction and norm.
#pragma once

#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/slice_program.h"

#ifdef DOPPIO_BACKEND_CUDA
#include "doppio/utils/math/cuda/slices.cuh"
#else
#include "doppio/utils/math/cpu/slice_worker.h"
#endif

namespace doppio::math {

using SlicePlan = decltype(PlanSlices(std::declval<BackendContext&>(), {}, {}));

template <class Program>
struct StoreEmpty {
  Program program;

  DOPPIO_INLINE void operator()(int64_t slice) const { program.Store(slice, Program::Empty()); }
};

// Runs `program` over tensors of T. Who needs to know how the work will be cut calls the back end's
// PlanSlices and RunPlanned instead.
template <class T, class Program>
void RunSlices(BackendContext& context, const SliceLayout& layout, const Program& program,
               const SliceStreams<Program>& streams) {
  if (layout.elements() == 0) {
    ForEach(context, layout.slices, StoreEmpty<Program>{program});
  } else {
    RunPlanned<T>(context, PlanSlices(context, layout, TraitsOf<Program, T>()), program, streams);
  }
}

}  // namespace doppio::math
