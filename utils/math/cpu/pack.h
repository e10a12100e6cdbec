// SIMD registers of Wide values, and their way to and from memory. Half types are converted on that way.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "doppio/utils/math/cpu/simd.h"

// For the lambdas of inner loops, whose packs must stay in registers.
#define DOPPIO_FLAT __attribute__((always_inline))

namespace doppio::math {

// Unlike one that a loop fills, such an array is broken up into registers early.
template <class T, int kCount, class Element>
DOPPIO_INLINE std::array<T, kCount> ArrayOf(const Element& element) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) DOPPIO_FLAT {
    return std::array<T, kCount>{element(kIndex)...};
  }(std::make_integer_sequence<int, kCount>());
}

template <int kCount, class Body>
DOPPIO_INLINE void ForEachIndex(const Body& body) {
  ArrayOf<bool, kCount>([&](int index) DOPPIO_FLAT { return body(index), true; });
}

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));  // NOLINT(modernize-use-using)
};

// Wider packs would not be faster where memory is the limit, and would leave more lanes empty on short runs.
inline constexpr int kPackBytes = std::min(kSimdBytes, 32);

template <class T>
inline constexpr int kLanes = kPackBytes / sizeof(Wide<T>);

template <class T>
using Pack = typename VectorOf<Wide<T>, kLanes<T>>::Type;

// What a pack is in memory.
template <class T>
using PackBits = typename VectorOf<uint64_t, kLanes<T> * sizeof(T) / 8>::Type;

template <class T>
DOPPIO_INLINE Pack<T> PackOf(T value) {
  return [value]<size_t... kLane>(std::index_sequence<kLane...>) {
    return Pack<T>{(static_cast<void>(kLane), value)...};
  }(std::make_index_sequence<kLanes<T>>());
}

// The first `count` lanes of a, and the others of b.
template <class P>
DOPPIO_INLINE P Splice(P a, int count, P b) {
  using Index = std::remove_cvref_t<decltype((a == b)[0])>;  // NOLINT(misc-redundant-expression)
  constexpr auto kIndices = []<size_t... kLane>(std::index_sequence<kLane...>) {
    return Pack<Index>{kLane...};
  }(std::make_index_sequence<kLanes<Index>>());
  return kIndices < static_cast<Index>(count) ? a : b;
}

// Every lane changes places with the one `kDistance` away.
template <int kDistance, class P>
DOPPIO_INLINE P SwapLanes(P pack) {
  return [pack]<size_t... kLane>(std::index_sequence<kLane...>) {
    return __builtin_shufflevector(pack, pack, (kLane ^ kDistance)...);
  }(std::make_index_sequence<sizeof(P) / sizeof(pack[0])>());
}

// Takes kGroup lanes from a and kGroup from b in turn. None changes its place.
template <int kGroup, class P>
DOPPIO_INLINE P Alternate(P a, P b) {
  constexpr size_t kCount = sizeof(P) / sizeof(a[0]);
  return [=]<size_t... kLane>(std::index_sequence<kLane...>) {
    return __builtin_shufflevector(a, b, (kLane + kLane / kGroup % 2 * kCount)...);
  }(std::make_index_sequence<kCount>());
}

// For float16 where there are no instructions for it. It is too long to inline.
template <class To, class From>
[[gnu::noinline]] std::array<To, kLanes<float>> ConvertLanes(std::array<From, kLanes<float>> from) {
  std::array<To, kLanes<float>> to;
  std::ranges::copy(from, to.begin());
  return to;
}

template <class T>
DOPPIO_INLINE Pack<T> Decode(PackBits<T> bits) {
  if constexpr (std::is_same_v<T, Half>) {
#ifdef __AVX2__
    return _mm256_cvtph_ps(std::bit_cast<__m128i>(bits));
#else
    return std::bit_cast<Pack<T>>(ConvertLanes<float>(std::bit_cast<std::array<T, kLanes<T>>>(bits)));
#endif
  } else if constexpr (std::is_same_v<T, BFloat16>) {
#ifdef __AVX2__
    const __m256i upper_halves = _mm256_setr_epi32(0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff, 0x0908ffff,
                                                   0x0b0affff, 0x0d0cffff, 0x0f0effff);
    const __m256i twice = _mm256_broadcastsi128_si256(std::bit_cast<__m128i>(bits));
    return std::bit_cast<Pack<T>>(_mm256_shuffle_epi8(twice, upper_halves));
#else
    const auto shorts = std::bit_cast<typename VectorOf<uint16_t, kLanes<T>>::Type>(bits);
    return std::bit_cast<Pack<T>>(__builtin_convertvector(shorts, Pack<uint32_t>) << 16);
#endif
  } else {
    return std::bit_cast<Pack<T>>(bits);
  }
}

template <class T>
DOPPIO_INLINE PackBits<T> Encode(Pack<T> pack) {
  if constexpr (std::is_same_v<T, Half>) {
#ifdef __AVX2__
    return std::bit_cast<PackBits<T>>(_mm256_cvtps_ph(pack, _MM_FROUND_TO_NEAREST_INT));
#else
    return std::bit_cast<PackBits<T>>(ConvertLanes<T>(std::bit_cast<std::array<float, kLanes<T>>>(pack)));
#endif
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto words = std::bit_cast<Pack<uint32_t>>(pack);
    const auto nans = std::bit_cast<Pack<uint32_t>>(pack != pack);  // NOLINT(misc-redundant-expression)
    const auto ties_down = std::bit_cast<Pack<uint32_t>>((words & 0x1ffff) == 0x8000);
    const Pack<uint32_t> to_nearest_even = (words + 0x8000 + ties_down) | nans;
#ifdef __AVX2__
    const __m256i upper_halves = _mm256_set1_epi64x(0x0f0e0b0a07060302);
    const __m256i twice = _mm256_shuffle_epi8(std::bit_cast<__m256i>(to_nearest_even), upper_halves);
    return std::bit_cast<PackBits<T>>(_mm256_castsi256_si128(_mm256_permute4x64_epi64(twice, 0b1000)));
#else
    using Shorts = typename VectorOf<uint16_t, kLanes<T>>::Type;
    return std::bit_cast<PackBits<T>>(__builtin_convertvector(to_nearest_even >> 16, Shorts));
#endif
  } else {
    return std::bit_cast<PackBits<T>>(pack);
  }
}

template <class Value>
DOPPIO_INLINE Value LoadUnaligned(const void* from) {
  Value value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class T>
DOPPIO_INLINE Pack<T> LoadPack(const T* from) {
  return Decode<T>(LoadUnaligned<PackBits<T>>(from));
}

template <class T>
DOPPIO_INLINE void StorePack(T* to, Pack<T> pack) {
  const PackBits<T> bits = Encode<T>(pack);
  std::memcpy(static_cast<void*>(to), &bits, sizeof(bits));
}

// A copy of a run that packs may overhang, for runs at the ends of a tensor.
template <class T>
[[gnu::noinline]] const T* WithMargins(const T* run, int64_t count, void* buffer) {
  std::memset(buffer, 0, (count + 2 * kLanes<T>)*sizeof(T));
  return static_cast<T*>(
      std::memcpy(static_cast<char*>(buffer) + kLanes<T> * sizeof(T), run, count * sizeof(T)));
}

// Writes around the caches, to a multiple of the bits' size. Other threads may look only after EndStreaming.
template <class Bits>
DOPPIO_INLINE void StreamBits(void* to, Bits bits) {
#ifdef __x86_64__
  if constexpr (sizeof(Bits) == 8) {
    _mm_stream_si64(static_cast<long long*>(to), std::bit_cast<long long>(bits));
  } else if constexpr (sizeof(Bits) == 16) {
    _mm_stream_si128(static_cast<__m128i*>(to), std::bit_cast<__m128i>(bits));
  } else {
    _mm256_stream_si256(static_cast<__m256i*>(to), std::bit_cast<__m256i>(bits));
  }
#else
  std::memcpy(to, &bits, sizeof(bits));
#endif
}

inline void EndStreaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

template <class T>
using Quad = std::array<Pack<T>, 4>;

// Where each lane reads.
template <class T>
using LanePointers = std::array<const T*, kLanes<T>>;

// Pack k gets from[lane][first + k], for each k below `count`.
template <class T>
[[gnu::noinline]] Quad<T> Gather(const LanePointers<T>& from, int64_t first, int count) {
  Quad<T> packs{};
  for (int k = 0; k < count; ++k) {
    for (int lane = 0; lane < kLanes<T>; ++lane) packs[k][lane] = from[lane][first + k];
  }
  return packs;
}

// The same, but it may read all four. Whole loads and a transposition beat a gather several times over.
template <class T>
DOPPIO_INLINE Quad<T> GatherQuad(const LanePointers<T>& from, int64_t first, int count) {
#ifdef __AVX2__
  if constexpr (kLanes<T> == 8) {
    const auto two_lanes = [&](int lane) DOPPIO_FLAT {
      const T* low = from[lane] + first;
      const T* high = from[lane + 4] + first;
      if constexpr (std::is_same_v<T, Half>) {
        return Decode<T>(PackBits<T>{LoadUnaligned<uint64_t>(low), LoadUnaligned<uint64_t>(high)});
      } else if constexpr (std::is_same_v<T, BFloat16>) {
        const __m256i both = _mm256_blend_epi32(_mm256_set1_epi64x(LoadUnaligned<int64_t>(low)),
                                                _mm256_set1_epi64x(LoadUnaligned<int64_t>(high)), 0xf0);
        return std::bit_cast<Pack<T>>(_mm256_unpacklo_epi16(__m256i{}, both));
      } else {
        return std::bit_cast<Pack<T>>(
            _mm256_set_m128(LoadUnaligned<__m128>(high), LoadUnaligned<__m128>(low)));
      }
    };
    const auto zip = [](Pack<T> a, Pack<T> b) {
      return std::pair(__builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13),
                       __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15));
    };
    const auto [even_front, even_back] = zip(two_lanes(0), two_lanes(2));
    const auto [odd_front, odd_back] = zip(two_lanes(1), two_lanes(3));
    const auto [a, b] = zip(even_front, odd_front);
    const auto [c, d] = zip(even_back, odd_back);
    return {a, b, c, d};
  }
#endif
  return Gather(from, first, count);
}

}  // namespace doppio::math
