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
  *reinterpret_cast<decltype(words)*>(to) = words;
}

template <class T, int kCount>
__device__ inline std::array<Wide<T>, kCount> Widen(const Packet<T, kCount>& packet) {
  std::array<Wide<T>, kCount> wide;
#pragma unroll
  for (int i = 0; i < kCount; ++i) wide[i] = packet.values[i];
  return wide;
}

template <int kCount, class T>
__device__ inline std::array<Wide<T>, kCount> LoadWide(const T* from) {
  return Widen(LoadPacket<kCount>(from));
}

template <class T, size_t kCount>
__device__ inline void StoreNarrow(const std::array<Wide<T>, kCount>& wide, T* to) {
  Packet<T, kCount> packet;
  if constexpr (kIsHalf<T>) {
    // The instruction that converts a pair runs several times as often as the one that converts one value.
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const float2 pair = {wide[i], wide[kCount > 1 ? i + 1 : i]};
      if constexpr (std::is_same_v<T, Half>) {
        const __half2 narrow = __float22half2_rn(pair);
        memcpy(&packet.values[i].x, &narrow, kCount > 1 ? 4 : 2);
      } else {
        const __nv_bfloat162 narrow = __float22bfloat162_rn(pair);
        memcpy(&packet.values[i].x, &narrow, kCount > 1 ? 4 : 2);
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) packet.values[i] = wide[i];
  }
  StorePacket(packet, to);
}

// One of a program's column parameters, at kPlaces places `step` apart with kCount columns each. All the
// loads stand in one branch, so they go out together.
template <class T, int kCount, int kPlaces, class Program>
__device__ inline auto LoadColumnParameter(const Program& program, int index, int64_t column, int step = 0) {
  std::array<std::array<typename Program::Acc, kCount>, kPlaces> values;
  if (const auto& parameter = program.column_parameters[index]) {
    parameter.template LoadAs<T>([&](const auto* from) {
#pragma unroll
      for (int place = 0; place < kPlaces; ++place)
        values[place] = LoadWide<kCount>(from + column + place * step);
    });
  } else {
#pragma unroll
    for (int i = 0; i < kPlaces * kCount; ++i)
      values[i / kCount][i % kCount] = Program::AbsentParameter(index);
  }
  return values;
}

}  // namespace doppio::math
