// Products of uint8 activations and weights with any zero points, in exact integer arithmetic, on the CPU.
// oneDNN would not do: it takes no zero point for a convolution's weights, and saturates without VNNI.
#pragma once

#include <c10/util/FunctionRef.h>

#include <vector>

#include "doppio/utils/cpu_context.h"

namespace doppio::math {

// An output pixel has `groups * filters` channels. Each is a sum over `taps` input pixels, and in each of
// those over the `depth` channels of its group.
class QuantizedProduct {
 public:
  struct Shape {
    int64_t groups;
    int64_t filters;  // in a group
    int64_t taps;
    int64_t depth;
    int32_t input_zero;
    int32_t weight_zero;
  };

  // y = round(sum * scale) + zero_point, held between `lowest` and 255.
  struct Rounding {
    float scale;
    int32_t zero_point;
    int32_t lowest;
  };

  // For pixels from `first`: where the taps of each start, or null for padding, and where its output does.
  using Locate = c10::function_ref<void(int64_t first, int count, const uint8_t** taps, uint8_t** outputs)>;
  using WeightAt = c10::function_ref<uint8_t(int64_t output_channel, int64_t tap, int64_t channel)>;

  // Packs the weights. The bias may be null.
  QuantizedProduct(const Shape& shape, WeightAt weight, const int32_t* bias);

  int64_t ScratchBytes(const CPUContext& context) const { return context.threads() * ThreadBytes(); }
  void Run(CPUContext& context, int64_t pixels, Locate locate, const Rounding& rounding) const;

 private:
  int64_t ThreadBytes() const;

  Shape shape_;
  c10::DataPtr weights_;
  std::vector<int32_t> starts_;   // of each sum: the bias, and what the zero points contribute
  std::vector<uint8_t> padding_;  // a pixel of the input's zero point
};

}  // namespace doppio::math
