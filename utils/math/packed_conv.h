// The CPU's float32 kernels for images that have their channels last: convolution on packed weights, and
// pooling.
#pragma once

#include <memory>
#include <string>

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/conv_problem.h"

namespace doppio::math {

using ConvOperands = ConvOperandsOf<float>;

class PackedConv {
 public:
  // Chooses the algorithm, from the shapes alone.
  static std::unique_ptr<PackedConv> Plan(const ConvProblem& problem);

  virtual ~PackedConv() = default;

  // Plans of one format pack the same weights alike.
  virtual std::string format() const = 0;
  virtual int64_t packed_count() const = 0;
  virtual void Pack(CPUContext& context, const float* weights, float* packed) const = 0;

  virtual void Run(CPUContext& context, const ConvOperands& operands) const = 0;
};

void PoolChannelsLast(CPUContext& context, const SmallPool& pool, Pixels<const float> x, Pixels<float> y);

// Sums the [window, kernel, channel] matrices of a transposed convolution into its images. It takes one
// group, at most two axes, and neither dilation nor negative padding. The bias may be null.
void FoldChannelsLast(CPUContext& context, const Window& window, const float* matrices, const float* bias,
                      float* images);

}  // namespace doppio::math
