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
void RunRows(CUDAContext& context, const RowPlan& plan, const Program& program,
             const SliceStreams<Program>& streams) {
  auto kernel = RowKernel<Program, T, false>;
  if constexpr (TraitsOf<Program, T>().takes_rows) {
    if (plan.is_ragged) kernel = RowKernel<Program, T, true>;
  }
  Launch(context, kernel, {plan.blocks, plan.shared_bytes, plan.threads(), plan.cluster}, plan, program,
         streams);
}

template <class T, class Program>
void RunStaged(CUDAContext& context, const StagedPlan& plan, const Program& program,
               const SliceStreams<Program>& streams) {
  auto kernel = SliceKernel<Program, T, Access::kElement>;
  if constexpr (HasFastKernels(kTypeOf<T>)) {
    if (plan.access == Access::kQuadAlong) kernel = SliceKernel<Program, T, Access::kQuadAlong>;
    if constexpr (!TraitsOf<Program, T>().takes_rows) {
      if (plan.access == Access::kQuadAcross) kernel = SliceKernel<Program, T, Access::kQuadAcross>;
    }
  }
  const Grid grid = {.blocks = int64_t{plan.parts} * plan.tiles_at_once,
                     .shared_bytes = plan.shared_bytes,
                     .threads = plan.threads,
                     .cluster = plan.sharing == Sharing::kCluster ? plan.parts : 1};
  auto* partials = static_cast<typename Program::State*>(context.exchange());
  Launch(context, kernel, grid, program, streams, partials, plan);
  if (plan.sharing == Sharing::kPartials && plan.reduces) {
    MergePartials(context, program, partials, static_cast<int>(plan.slices), plan.parts);
  }
}

template <class T, class Program>
void RunPlanned(CUDAContext& context, const GpuSlicePlan& plan, const Program& program,
                const SliceStreams<Program>& streams) {
  if constexpr (HasFastKernels(kTypeOf<T>)) {
    if (plan.rows) RunRows<T>(context, *plan.rows, program, streams);
  }
  for (const StagedPlan& pass : plan.passes) RunStaged<T>(context, pass, program, streams);
}

}  // namespace doppio::math
