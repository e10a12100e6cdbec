// What the CPU's math knows of its instruction set and its caches.
#pragma once

#include <algorithm>
#include <memory_resource>

#include "doppio/utils/dims.h"
#include "doppio/utils/math/prefetch.h"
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

// For lists that a kernel makes and drops on one thread. Once warm, it asks the system for nothing.
std::pmr::memory_resource* ThreadHeap();

// Between a half type and float.
void Widen(ConstData from, int64_t count, float* to);
void Narrow(const float* from, int64_t count, Data to);

// Writes values of `to`'s Wide type. Packs may overhang them.
void WriteWide(const void* from, int64_t count, Data to, bool bypasses_caches);

inline constexpr int64_t kCacheLine = 64;

// An output this large would only push the inputs out of the caches.
inline constexpr int64_t kStreamedBytes = 32 << 20;

// Whether to write around the caches. In place, the output's lines are in them already.
inline bool BypassesCaches(const void* output, int64_t bytes, ArrayRef<const void*> inputs = {}) {
  return bytes >= kStreamedBytes && std::ranges::count(inputs, output) == 0;
}

// A smaller input is likely to be in a cache already.
inline constexpr int64_t kPrefetchedBytes = 8 << 20;

inline ConstData Advance(ConstData data, int64_t elements) {
  return {static_cast<const char*>(data.pointer) + elements * SizeOf(data.dtype), data.dtype};
}
inline Data Advance(Data data, int64_t elements) {
  return {static_cast<char*>(data.pointer) + elements * SizeOf(data.dtype), data.dtype};
}

}  // namespace doppio::math
