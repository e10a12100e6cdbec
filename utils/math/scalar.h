// Functions of one or two numbers, for functors. All of them vectorise on the CPU.
#pragma once

#include <cmath>
#include <limits>

#include "doppio/utils/types.h"

// glibc has vector forms of these in libmvec, but announces them only under -ffast-math.
#if defined(__x86_64__) && !defined(__CUDACC__) && !defined(__clang__)
extern "C" {
[[gnu::simd("notinbranch")]] float expf(float) noexcept;
[[gnu::simd("notinbranch")]] float tanhf(float) noexcept;
}
#endif

namespace doppio::math {

template <class T>
DOPPIO_INLINE T Exp(T x) {
  return std::exp(x);
}

template <class T>
DOPPIO_INLINE T Tanh(T x) {
  return std::tanh(x);
}

template <class T>
DOPPIO_INLINE T Rsqrt(T x) {
#ifdef __CUDA_ARCH__
  return rsqrt(x);
#else
  return 1 / std::sqrt(x);
#endif
}

// Good to one unit in the last place. A correctly rounded float division is ten times dearer on a GPU.
template <class T>
DOPPIO_INLINE T Reciprocal(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    float result;  // nvcc 13.0 can lose the input of a "+f" operand
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
  }
#endif
  return 1 / x;
}

// `otherwise`, unless x is NaN. GCC must not see a select, or it tangles those of several calls.
template <class T>
DOPPIO_INLINE T NanOr(T x, T otherwise) {
#if !defined(__CUDACC__) && __has_builtin(__builtin_assoc_barrier)
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    const T opaque = __builtin_assoc_barrier(otherwise);
    return __builtin_bit_cast(T, __builtin_bit_cast(Bits, opaque) | -Bits{std::isnan(x)});
  }
#endif
  return x != x ? x : otherwise;  // NOLINT(misc-redundant-expression)
}

// A NaN on either side wins.
template <class T>
DOPPIO_INLINE T Max(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
  }
#endif
  return NanOr(a, a > b ? a : b);
}

template <class T>
DOPPIO_INLINE T Min(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    float result;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
  }
#endif
  return NanOr(a, a < b ? a : b);
}

// Max with a bound that is never NaN, which is one instruction on either device.
template <class T>
DOPPIO_INLINE T AtLeast(T x, T bound) {
#ifdef __CUDA_ARCH__
  return Max(x, bound);
#else
  return x < bound ? bound : x;
#endif
}

template <class T>
DOPPIO_INLINE bool IsFinite(T x) {
  return std::abs(x) <= std::numeric_limits<T>::max();
}

// What no value is below, and above.
template <class T>
inline constexpr T kBottom = std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                                                  : std::numeric_limits<T>::lowest();
template <class T>
inline constexpr T kTop =
    std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

}  // namespace doppio::math
