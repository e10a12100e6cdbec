#pragma once

#include "doppio/core/constant.h"
#include "doppio/operators/linear/fusion.h"
#include "doppio/utils/math/packed_conv.h"

namespace doppio {

// A planned product on the CPU, with its packed weights, for an operator whose inputs are an Epilogue's.
class PackedWeights {
 public:
  PackedWeights(CPUContext& context, const math::ConvProblem& problem, const Input& weights)
      : plan_(math::PackedConv::Plan(problem)) {
    const std::string format =
        fmt::format("{} for {} filters in {} groups, channels {}", plan_->format(), problem.filters,
                    problem.groups, problem.window.channels_last ? "last" : "first");
    packed_ = Packed<Floats>(weights, format, [&](const void* elements) {
      auto packed =
          std::static_pointer_cast<float>(AllocateHot(Product({plan_->packed_count(), sizeof(float)})));
      plan_->Pack(context, static_cast<const float*>(elements), packed.get());
      return packed;
    });
  }

  void Run(CPUContext& context, Inputs in, const Epilogue& epilogue, math::Pixels<const float> x,
           math::Pixels<float> y, const math::Prologue& prologue = {}) const {
    const Input& residual = in[Epilogue::kResidual];
    math::ConvOperands operands{x, packed_->get(), in[2].data<float>(), {}, y, epilogue.limits, prologue};
    if (epilogue.has_residual) operands.residual = {residual.data<float>(), residual.row_pitch()};
    plan_->Run(context, operands);
  }

 private:
  using Floats = std::shared_ptr<float>;

  std::unique_ptr<math::PackedConv> plan_;
  std::shared_ptr<const Floats> packed_;
};

}  // namespace doppio
