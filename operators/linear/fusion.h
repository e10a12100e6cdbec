// What the compiler fuses into a convolution, a fully connected layer or a norm.
#pragma once

#include "doppio/core/operator.h"
#include "doppio/utils/math/conv_problem.h"

namespace doppio {

// The arguments `min` and `max`, after a prefix.
math::Limits LimitsFrom(const Arguments& args, const std::string& prefix = "");
void DeclareLimits(OperatorSchema& schema);

void DeclareRelu(OperatorSchema& schema);
void RefuseRelu(const Arguments& args);  // for a gradient

// Y = limits(sums + b + residual). A fused product's inputs are X, W and b, then the residual if there is
// one, and then the prologue's center, scale and shift if there is one.
struct Epilogue {
  static constexpr int kResidual = 3;

  bool has_residual = false;
  math::Limits limits;
  bool allows_tf32 = false;

  static bool HasResidual(size_t inputs) { return inputs == 4 || inputs == 7; }
  static bool HasPrologue(size_t inputs) { return inputs > 5; }

  Epilogue() = default;
  explicit Epilogue(const Arguments& args);

  static void Declare(OperatorSchema& schema);

  void Check(Inputs in, const TensorType& y) const;

  math::Pixels<const void> Residual(Inputs in) const {
    return {has_residual ? in[kResidual].pointer : nullptr, has_residual ? in[kResidual].row_pitch() : 0};
  }
};

// For a kernel that has only left the sums in y. The bias may be null.
template <class Context>
void ApplyEpilogue(Context& context, const Epilogue& epilogue, const void* bias, int channel_axis, Inputs in,
                   const Output& y);

}  // namespace doppio
