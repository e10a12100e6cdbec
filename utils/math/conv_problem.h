// What the two devices' own convolutions and pools are told.
#pragma once

#include <string>
#include <vector>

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

  bool is_depthwise() const {
    return group_channels() == 1 && group_filters() == 1 && !has_prologue && sources.empty();
  }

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
  template <class Other>
  Pixels<Other> As() const {
    return {static_cast<Other*>(data), pitch};
  }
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
template <class T>
struct ConvOperandsOf {
  Pixels<const T> x;
  const T* packed;
  const T* bias;
  Pixels<const T> residual;
  Pixels<T> y;
  Limits limits{};
  Prologue prologue{};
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
};

}  // namespace doppio::math
