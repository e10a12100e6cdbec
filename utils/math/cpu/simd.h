// What differs between the builds of the CPU's math library.
#pragma once

#include "doppio/utils/types.h"

namespace doppio::math {

#if defined(__AVX512F__)
inline constexpr int kSimdLevel = 2;
#elif defined(__AVX2__)
inline constexpr int kSimdLevel = 1;
#else
inline constexpr int kSimdLevel = 0;
#endif
inline constexpr int kSimdBytes = 16 << kSimdLevel;

// Between a half type and float.
void Widen(ConstData from, int64_t count, float* to);
void Narrow(const float* from, int64_t count, Data to);

// An output this large would only push the input out of the caches.
inline constexpr int64_t kStreamedBytes = 32 << 20;

// Copies without reading `to` into a cache first. Other threads may look only after EndStreaming.
void Stream(const void* from, int64_t bytes, void* to);
void EndStreaming();

// Starts to bring memory into the L2 cache, for walks that the hardware cannot foresee.
inline void PrefetchBytes(const void* start, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(static_cast<const char*>(start) + at, 0, 2);
}

inline ConstData Advance(ConstData data, int64_t elements) {
  return {static_cast<const char*>(data.pointer) + elements * SizeOf(data.dtype), data.dtype};
}
inline Data Advance(Data data, int64_t elements) {
  return {static_cast<char*>(data.pointer) + elements * SizeOf(data.dtype), data.dtype};
}

// Calls `body.template operator()<T>()` with an unsigned T of that many bytes.
template <class Body>
void DispatchBits(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    default: return body.template operator()<uint64_t>();
  }
}

}  // namespace doppio::math
