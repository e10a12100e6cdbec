// Neighbouring elements that move in one access.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>

#include "doppio/utils/math/cuda/hardware.h"
#include "doppio/utils/types.h"

namespace doppio::math {

template <class T>
inline constexpr int kPerGranule = kGranule / sizeof(T);

template <class T, int kCount>
struct alignas(std::min<size_t>(sizeof(T) * kCount, kGranule)) Packet {
  T values[kCount];

  __device__ Wide<T> operator[](int index) const { return values[index]; }
};

// Half types stay in pairs, or the compiler spends its time taking registers apart and joining them again.
template <class T, int kCount>
  requires(kIsHalf<T> && kCount > 1)
struct alignas(sizeof(T) * kCount) Packet<T, kCount> {
  uint32_t pairs[kCount / 2];

  __device__ float operator[](int index) const {
    const uint32_t pair = pairs[index / 2];
    if constexpr (std::is_same_v<T, BFloat16>)
      return __uint_as_float(index % 2 == 0 ? pair << 16 : pair & 0xffff0000);
    return __half2float(__ushort_as_half(index % 2 == 0 ? pair : pair >> 16));
  }
};

// An unsigned type of that many bytes, for kernels that only move elements.
template <int kBytes>
using Bits =
    std::conditional_t<kBytes == 1, uint8_t,
                       std::conditional_t<kBytes == 2, uint16_t,
                                          std::conditional_t<kBytes == 4, uint32_t,
                                                             std::conditional_t<kBytes == 8, uint2, uint4>>>>;

// Calls `body.template operator()<Bits<bytes>>()`.
template <class Body>
void DispatchBits(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body.template operator()<Bits<1>>();
    case 2: return body.template operator()<Bits<2>>();
    case 4: return body.template operator()<Bits<4>>();
    case 8: return body.template operator()<Bits<8>>();
    default: return body.template operator()<Bits<16>>();
  }
}

template <int kCount, class T>
__device__ inline Packet<T, kCount> LoadPacket(const T* from) {
  // Through plain words, or the compiler may split the access along T's members.
  constexpr int kBytes = alignof(Packet<T, kCount>);
  Packet<Bits<kBytes>, sizeof(T) * kCount / kBytes> words = *reinterpret_cast<const decltype(words)*>(from);
  Packet<T, kCount> packet;
  memcpy(&packet, &words, sizeof(packet));
  return packet;
}

template <int kCount, class T>
__device__ inline void StorePacket(const Packet<T, kCount>& packet, T* to) {
  constexpr int kBytes = alignof(Packet<T, kCount>);
  Packet<Bits<kBytes>, sizeof(T) * kCount / kBytes> words;
  memcpy(&words, &packet, sizeof(packet));
  if constexpr (sizeof(words) == kGranule) {
    // Left to itself, the compiler now and then stores the words one by one.
    const uint4 all = words.values[0];
    asm volatile("st.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(all.x), "r"(all.y), "r"(all.z), "r"(all.w)
                 : "memory");
  } else {
    *reinterpret_cast<decltype(words)*>(to) = words;
  }
}

// Reads the granules that the packet touches, and shifts it out of them.
template <int kCount, class T>
__device__ inline Packet<T, kCount> LoadUnalignedPacket(const T* from) {
  constexpr int kWords = sizeof(T) * kCount / sizeof(uint32_t);
  const int shift = reinterpret_cast<uintptr_t>(from) % kGranule;
  const auto* granules = reinterpret_cast<const uint32_t*>(reinterpret_cast<const char*>(from) - shift);
  const auto most = LoadPacket<kWords>(granules);
  const auto rest = LoadPacket<4>(granules + (shift == 0 ? 0 : kWords));
  uint32_t words[kWords + 4];
#pragma unroll
  for (int i = 0; i < kWords + 4; ++i) words[i] = i < kWords ? most[i] : rest[i - kWords];
#pragma unroll
  for (int i = 0; i < kWords + 2; ++i) words[i] = shift & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < kWords + 1; ++i) words[i] = shift & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (int i = 0; i < kWords && sizeof(T) == 2; ++i)
    words[i] = __funnelshift_r(words[i], words[i + 1], 8 * shift);
  Packet<T, kCount> packet;
  memcpy(&packet, words, sizeof(packet));
  return packet;
}

template <class T, int kCount>
__device__ inline std::array<Wide<T>, kCount> Widen(const Packet<T, kCount>& packet) {
  std::array<Wide<T>, kCount> wide;
#pragma unroll
  for (int i = 0; i < kCount; ++i) wide[i] = packet[i];
  return wide;
}

template <int kCount, class T>
__device__ inline std::array<Wide<T>, kCount> LoadWide(const T* from) {
  return Widen(LoadPacket<kCount>(from));
}

template <class T, size_t kCount>
__device__ inline Packet<T, kCount> Narrow(const std::array<Wide<T>, kCount>& wide) {
  Packet<T, kCount> packet;
  if constexpr (kIsHalf<T>) {
    // The instruction that converts a pair runs several times as often as the one that converts one value.
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const float2 pair = {wide[i], wide[kCount > 1 ? i + 1 : i]};
      uint32_t bits;
      if constexpr (std::is_same_v<T, Half>) {
        const __half2 narrow = __float22half2_rn(pair);
        bits = reinterpret_cast<const uint32_t&>(narrow);
      } else {
        const __nv_bfloat162 narrow = __float22bfloat162_rn(pair);
        bits = reinterpret_cast<const uint32_t&>(narrow);
      }
      if constexpr (kCount > 1) {
        packet.pairs[i / 2] = bits;
      } else {
        packet.values[0].x = bits;
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) packet.values[i] = wide[i];
  }
  return packet;
}

template <class T, size_t kCount>
__device__ inline void StoreNarrow(const std::array<Wide<T>, kCount>& wide, T* to) {
  StorePacket(Narrow<T>(wide), to);
}

}  // namespace doppio::math
