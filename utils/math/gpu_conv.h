// The GPU's own convolutions and pools, for images that have their channels last, in float32 or a half type.
// Unlike cuDNN's, they take pitches, a prologue and an epilogue, and start while the kernel before them ends.
#pragma once

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/math/conv_problem.h"

namespace doppio::math {

class GpuConv {
 public:
  using Operands = ConvOperandsOf<void>;

  static bool Suits(ScalarType dtype, const Window& window, int64_t filters);

  // Without `in_tf32`, a float32 product is three of TF32, and about as accurate as one of float32.
  GpuConv(CUDAContext& context, const ConvProblem& problem, ScalarType dtype, bool in_tf32);

  std::string format() const;
  c10::DataPtr Pack(CUDAContext& context, const void* weights) const;
  int64_t scratch_bytes() const;
  void Run(CUDAContext& context, Operands operands) const;

 private:
  ConvProblem problem_;
  ScalarType dtype_;
  bool in_tf32_;
  c10::DataPtr sources_;
};

// The window must suit a GpuConv, and be small enough for a plain sum.
void PoolChannelsLast(CUDAContext& context, const SmallPool& pool, ScalarType dtype, Pixels<const void> x,
                      Pixels<void> y);

}  // namespace doppio::math
