#pragma once

#include "doppio/utils/math/scalar.h"

namespace doppio::math {

// The range that Relu and its kind hold values in. NaN stays NaN.
struct Limits {
  float low = kBottom<float>;
  float high = kTop<float>;

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    const T raised = x < low ? low : x;
    return raised > high ? high : raised;
  }

  bool are_open() const { return *this == Limits(); }
  Limits Then(Limits next) const { return {next(low), next(high)}; }

  bool operator==(const Limits&) const = default;
};

inline constexpr Limits kRelu{.low = 0};

}  // namespace doppio::math
