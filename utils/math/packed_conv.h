// The CPU's float32 kernels for images that have their channels last: convolution on packed weights, and
// pooling.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/limits.h"
#include "doppio/utils/window.h"

namespace doppio::math {

struct ConvProblem {
  Window window;  // not empty; its order is that of the weights
  int64_t filters;
  int64_t groups = 1;

  // These two need a window that reads one pixel.
  bool has_prologue = false;
  std::vector<int64_t> sources{};  // for each channel that the weights see, the one of x; default: in order

  int64_t group_channels() const { return window.channels / groups; }
  int64_t group_filters() const { return filters / groups; }
  int64_t pixels() const { return window.batch * window.output_area(); }

  // Among the weights as they were given.
  int64_t WeightIndex(int64_t filter, int64_t tap, int64_t channel, int64_t taps) const {
    const int64_t channels = group_channels();
    return filter * taps * channels +
           (window.channels_last ? tap * channels + channel : channel * taps + tap);
  }
};

// Pixels lie `pitch` elements apart, so an image may be some of the channels of a wider one.
template <class T>
struct Pixels {
  T* data = nullptr;
  int64_t pitch = 0;

  T* operator[](int64_t pixel) const { return data + pixel * pitch; }
  Pixels From(int64_t pixel, int64_t channel) const {
    return {data != nullptr ? (*this)[pixel] + channel : nullptr, pitch};
  }
};

// limits((x - center) * scale + shift), for each channel.
struct Prologue {
  const float* center = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  Limits limits{};
};

// y = limits(convolution(prologue(x)) + bias + residual). What is null is left out. y may be the residual.
struct ConvOperands {
  Pixels<const float> x;
  const float* packed;
  const float* bias;
  Pixels<const float> residual;
  Pixels<float> y;
  Limits limits{};
  Prologue prologue{};
};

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

// The maximum or mean of a two-dimensional window whose sums fit registers.
struct SmallPool {
  static constexpr int kMostTaps = 64;

  Window window;
  bool is_max;
  bool counts_padding;

  static bool Suits(const Window& window) {
    return window.channels_last && window.rank <= 2 && window.kernel_area() <= kMostTaps;
  }

  void Run(CPUContext& context, Pixels<const float> x, Pixels<float> y) const;
};

// Sums the [window, kernel, channel] matrices of a transposed convolution into its images. It takes one
// group, at most two axes, and neither dilation nor negative padding. The bias may be null.
void FoldChannelsLast(CPUContext& context, const Window& window, const float* matrices, const float* bias,
                      float* images);

}  // namespace doppio::math
