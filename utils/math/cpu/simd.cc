#include "doppio/utils/math/cpu/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <bit>
#include <cstring>

// Compilers vectorise the bfloat16 loops by themselves. Neither they nor Eigen 3.4 use the float16
// instructions.
namespace doppio::math {

void Widen(ConstData from, int64_t count, float* to) {
  if (from.dtype == ScalarType::BFloat16) {
    const auto* bits = static_cast<const uint16_t*>(from.pointer);
    for (int64_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(uint32_t{bits[i]} << 16);
    return;
  }
  const auto* halves = static_cast<const Half*>(from.pointer);
#ifdef __F16C__
  if (count >= 8) {
    for (int64_t next = 0; next < count; next += 8) {
      const int64_t i = std::min(next, count - 8);
      _mm256_storeu_ps(to + i,
                       _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + i))));
    }
    return;
  }
#endif
  std::copy_n(halves, count, to);
}

void Narrow(const float* from, int64_t count, Data to) {
  if (to.dtype == ScalarType::BFloat16) {
    auto* bits = static_cast<uint16_t*>(to.pointer);
    for (int64_t i = 0; i < count; ++i) {
      constexpr uint32_t kNan = 0x7fc00000;
      const auto word = std::bit_cast<uint32_t>(from[i]);
      const uint32_t to_nearest_even = word + 0x7fff + (word >> 16 & 1);
      bits[i] = (std::isnan(from[i]) ? kNan : to_nearest_even) >> 16;
    }
    return;
  }
  auto* halves = static_cast<Half*>(to.pointer);
#ifdef __F16C__
  if (count >= 8) {
    for (int64_t next = 0; next < count; next += 8) {
      const int64_t i = std::min(next, count - 8);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
    return;
  }
#endif
  std::copy_n(from, count, halves);
}

void Stream(const void* from, int64_t bytes, void* to) {
  const char* source = static_cast<const char*>(from);
  char* target = static_cast<char*>(to);
  int64_t done = 0;
#ifdef __x86_64__
  done = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % 64, bytes);
  if (done > 0) std::memcpy(target, source, done);
  for (; done + 64 <= bytes; done += 64) {
    for (int64_t at = done; at < done + 64; at += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
    }
  }
#endif
  if (done < bytes) std::memcpy(target + done, source + done, bytes - done);
}

void EndStreaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace doppio::math
