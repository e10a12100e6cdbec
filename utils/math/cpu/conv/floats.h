// A full SIMD register of float32.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <cstring>
#include <utility>

#include "doppio/utils/math/cpu/simd.h"
#include "doppio/utils/math/limits.h"

namespace doppio::math::conv {

using Floats = float __attribute__((vector_size(kSimdBytes)));
inline constexpr int kLanes = kSimdBytes / sizeof(float);

DOPPIO_INLINE Floats Splat(float value) { return value - Floats{}; }

DOPPIO_INLINE Floats Load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

// Unlike memcpy, this tells the compiler that only floats change.
DOPPIO_INLINE void Store(float* to, Floats values) {
  typedef Floats Unaligned __attribute__((aligned(alignof(float))));
  *reinterpret_cast<Unaligned*>(to) = values;
}

// The first lanes of a register. The others load as 0, and their memory is not touched.
class Lanes {
 public:
  explicit Lanes(int64_t count) : count_(static_cast<int>(std::min<int64_t>(count, kLanes))) {}

#if defined(__AVX512F__)
  DOPPIO_INLINE Floats Load(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  DOPPIO_INLINE void Store(float* to, Floats values) const { _mm512_mask_storeu_ps(to, mask_, values); }
#else
  DOPPIO_INLINE Floats Load(const float* from) const {
    return count_ == kLanes ? conv::Load(from) : LoadSome(from, count_);
  }
  DOPPIO_INLINE void Store(float* to, Floats values) const {
    count_ == kLanes ? conv::Store(to, values) : StoreSome(to, values, count_);
  }
#endif

 private:
  int count_;
#if defined(__AVX512F__)
  __mmask16 mask_ = (1U << count_) - 1;
#elif defined(__AVX2__)
  static __m256i Mask(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  static Floats LoadSome(const float* from, int count) { return _mm256_maskload_ps(from, Mask(count)); }
  static void StoreSome(float* to, Floats values, int count) { _mm256_maskstore_ps(to, Mask(count), values); }
#else
  static Floats LoadSome(const float* from, int count) {
    return Floats{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
  }
  static void StoreSome(float* to, Floats values, int count) {
    to[0] = values[0];
    if (count > 1) to[1] = values[1];
    if (count > 2) to[2] = values[2];
  }
#endif
};

// Limits, in every lane. x86's max and min give their second operand if either is NaN.
struct Clamp {
  Floats low, high;

  explicit Clamp(Limits limits) : low(Splat(limits.low)), high(Splat(limits.high)) {}

  DOPPIO_INLINE Floats operator()(Floats x) const {
#if defined(__AVX512F__)
    return _mm512_min_ps(high, _mm512_max_ps(low, x));
#elif defined(__AVX2__)
    return _mm256_min_ps(high, _mm256_max_ps(low, x));
#else
    const Floats raised = x < low ? low : x;
    return raised > high ? high : raised;
#endif
  }
};

// A NaN on either side wins.
DOPPIO_INLINE Floats Larger(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_mask_max_ps(a, _mm512_cmpord_ps_mask(a, a), a, b);
#else
  const Floats larger = a > b ? a : b;
  return a != a ? a : larger;  // NOLINT(misc-redundant-expression)
#endif
}

DOPPIO_INLINE bool AllZero(Floats values) {
#if defined(__AVX512F__)
  return _mm512_cmpneq_ps_mask(values, Floats{}) == 0;
#else
  int others = 0;
  for (int lane = 0; lane < kLanes; ++lane) others |= values[lane] != 0 ? 1 : 0;
  return others == 0;
#endif
}

// Calls body(0) to body(kCount - 1), spelt out, so that arrays indexed by them can live in registers.
template <int kCount, class Body>
DOPPIO_INLINE void Unrolled(const Body& body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>)
      __attribute__((always_inline)) { (body(kIndex), ...); }(std::make_integer_sequence<int, kCount>());
}

}  // namespace doppio::math::conv
