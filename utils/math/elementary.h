// Lets the CPU vectorise more of <cmath> than scalar.h does. Include it before anything that calls these.
#pragma once

#include "doppio/utils/math/scalar.h"

#if defined(__x86_64__) && !defined(__CUDACC__) && !defined(__clang__)
extern "C" {
[[gnu::simd("notinbranch")]] float acosf(float) noexcept;
[[gnu::simd("notinbranch")]] float asinf(float) noexcept;
[[gnu::simd("notinbranch")]] float atanf(float) noexcept;
[[gnu::simd("notinbranch")]] float cbrtf(float) noexcept;
[[gnu::simd("notinbranch")]] float cosf(float) noexcept;
[[gnu::simd("notinbranch")]] float coshf(float) noexcept;
[[gnu::simd("notinbranch")]] float erff(float) noexcept;
[[gnu::simd("notinbranch")]] float expm1f(float) noexcept;
[[gnu::simd("notinbranch")]] float log1pf(float) noexcept;
[[gnu::simd("notinbranch")]] float logf(float) noexcept;
[[gnu::simd("notinbranch")]] float powf(float, float) noexcept;
[[gnu::simd("notinbranch")]] float sinf(float) noexcept;
[[gnu::simd("notinbranch")]] float sinhf(float) noexcept;
[[gnu::simd("notinbranch")]] float tanf(float) noexcept;
}
#endif

namespace doppio::math {

template <class T>
DOPPIO_INLINE T Sigmoid(T x) {
  return Reciprocal(1 + Exp(-x));
}

// NaN stays NaN.
template <class T>
DOPPIO_INLINE T Clamp(T x, T low, T high) {
  const T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

// `condition ? a : b`, but both are always worked out. The CPU cannot vectorise a call inside a branch.
template <class T>
DOPPIO_INLINE T Blend(bool condition, T a, T b) {
#ifdef __CUDA_ARCH__
  return condition ? a : b;
#else
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  const Bits mask = -Bits{condition};
  return __builtin_bit_cast(T, (__builtin_bit_cast(Bits, a) & mask) | (__builtin_bit_cast(Bits, b) & ~mask));
#endif
}

}  // namespace doppio::math
