// The GPU's half of math/slices.h.
#pragma once

#include "doppio/utils/math/cuda/row_kernel.cuh"
#include "doppio/utils/math/cuda/slice_kernel.cuh"

namespace doppio::math {

inline GpuSlicePlan PlanSlices(const CUDAContext& context, const SliceLayout& layout,
                               const ProgramTraits& program) {
  return PlanSlices(context.traits(), layout, program);
}

template <class T, class Program>
void RunPlanned(CUDAContext& context, const GpuSlicePlan& plan, const Program& program,
                const SliceStreams<Program>& streams) {
  Grid grid = {.blocks = plan.blocks,
               .shared_bytes = plan.shared_bytes,
               .threads = plan.threads,
               .cluster = plan.sharing == Sharing::kCluster ? plan.parts.divisor() : 1,
               .resident = plan.sharing == Sharing::kResident};
  auto kernel = SliceKernel<Program, T, Access::kElement>;
  if constexpr (HasFastKernels(kTypeOf<T>)) {
    if (plan.access == Access::kRows)
      return Launch(context, RowKernel<Program, T>, grid, plan.rows, program, streams);
    if (plan.access == Access::kQuadAlong) kernel = SliceKernel<Program, T, Access::kQuadAlong>;
    if constexpr (!TraitsOf<Program, T>().takes_rows) {
      if (plan.access == Access::kQuadAcross) kernel = SliceKernel<Program, T, Access::kQuadAcross>;
    }
  }
  Launch(context, kernel, grid, plan, program, streams, context.exchange());
}

}  // namespace doppio::math
