// A planned product with its packed weights, for an operator whose inputs are an Epilogue's.
#pragma once

#include "doppio/core/constant.h"
#include "doppio/operators/linear/fusion.h"
#include "doppio/utils/math/gpu_conv.h"
#include "doppio/utils/math/packed_conv.h"

namespace doppio {

inline std::string FormatOf(const std::string& of_plan, const math::ConvProblem& problem) {
  return fmt::format("{} for {} filters in {} groups, channels {}", of_plan, problem.filters, problem.groups,
                     problem.window.channels_last ? "last" : "first");
}

template <class Context>
class PackedWeights;

template <>
class PackedWeights<CPUContext> {
 public:
  PackedWeights(CPUContext& context, const math::ConvProblem& problem, const Input& weights,
                const Epilogue& /*epilogue*/)
      : plan_(math::PackedConv::Plan(problem)) {
    packed_ = Packed<Floats>(weights, FormatOf(plan_->format(), problem), [&](const void* elements) {
      auto packed =
          std::static_pointer_cast<float>(AllocateHot(Product({plan_->packed_count(), sizeof(float)})));
      plan_->Pack(context, static_cast<const float*>(elements), packed.get());
      return packed;
    });
  }

  void Run(CPUContext& context, Inputs in, const Epilogue& epilogue, math::Pixels<const void> x,
           math::Pixels<void> y, const math::Prologue& prologue = {}) const {
    plan_->Run(context, {x.As<const float>(), packed_->get(), in[2].data<float>(),
                         epilogue.Residual(in).As<const float>(), y.As<float>(), epilogue.limits, prologue});
  }

 private:
  using Floats = std::shared_ptr<float>;

  std::unique_ptr<math::PackedConv> plan_;
  std::shared_ptr<const Floats> packed_;
};

template <>
class PackedWeights<CUDAContext> {
 public:
  PackedWeights(CUDAContext& context, const math::ConvProblem& problem, const Input& weights,
                const Epilogue& epilogue)
      : plan_(context, problem, weights.dtype, epilogue.allows_tf32),
        packed_(Packed<c10::DataPtr>(weights, FormatOf(plan_.format(), problem),
                                     [&](const void* elements) { return plan_.Pack(context, elements); })) {}

  int64_t scratch_bytes() const { return plan_.scratch_bytes(); }

  void Run(CUDAContext& context, Inputs in, const Epilogue& epilogue, math::Pixels<const void> x,
           math::Pixels<void> y, const math::Prologue& prologue = {}) const {
    plan_.Run(context,
              {x, packed_->get(), in[2].pointer, epilogue.Residual(in), y, epilogue.limits, prologue});
  }

 private:
  math::GpuConv plan_;
  std::shared_ptr<const c10::DataPtr> packed_;
};

}  // namespace doppio
