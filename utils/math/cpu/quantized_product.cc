// With x and w as stored, and w' = w - offset as packed:
//
//   sum (x - input_zero) (w - weight_zero)  =  sum x w'  +  (offset - weight_zero) sum x  -  input_zero sum
//   (w - weight_zero)
//
// The last term is known ahead. With VNNI, w' must fit int8, so the offset is 128. Without, it is an int16
// and the offset is weight_zero, which also does away with the middle term.
#include "doppio/utils/math/quantized_product.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "doppio/utils/math/cpu/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace doppio::math {
namespace {

using Shape = QuantizedProduct::Shape;
using Rounding = QuantizedProduct::Rounding;

constexpr int kLanes = kSimdBytes / 4;
constexpr int kRows = 6;                           // pixels, and
constexpr int kVectors = kSimdLevel == 2 ? 4 : 2;  // vectors of filters, whose sums fill the registers
constexpr int kPanel = kVectors * kLanes;
constexpr int kLocated = 8 * kRows;

using Ints [[gnu::vector_size(kSimdBytes)]] = int32_t;
using Floats [[gnu::vector_size(kSimdBytes)]] = float;
using Bytes [[gnu::vector_size(kLanes)]] = uint8_t;

template <class Vector>
[[gnu::always_inline]] inline Vector Load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

[[gnu::always_inline]] inline Ints Widened(const uint8_t* from) {
#if defined(__AVX512F__)
  return Ints(_mm512_cvtepu8_epi32(Load<__m128i>(from)));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Load<int64_t>(from))));
#else
  return __builtin_convertvector(Load<Bytes>(from), Ints);
#endif
}

// Of values from 0 to 255.
[[gnu::always_inline]] inline Bytes Narrowed(Ints values) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const __m128i words =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
  return Bytes(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
#else
  return __builtin_convertvector(values, Bytes);
#endif
}

// A lane holds two int16 of each side.
struct PairDot {
  using Activation = int16_t;

  [[gnu::always_inline]] static Ints Add(Ints sums, Ints x, Ints w) {
#if defined(__AVX512F__)
    return sums + Ints(_mm512_madd_epi16(__m512i(x), __m512i(w)));
#elif defined(__AVX2__)
    return sums + Ints(_mm256_madd_epi16(__m256i(x), __m256i(w)));
#elif defined(__x86_64__)
    return sums + Ints(_mm_madd_epi16(__m128i(x), __m128i(w)));
#else
    return sums + (x & 0xffff) * (w << 16 >> 16) + (x >> 16) * (w >> 16);
#endif
  }
};

#ifdef __AVX512F__
// A lane holds four uint8 and four int8. VNNI is not part of x86-64-v4, so the compiler does not know it
// here.
struct QuadDot {
  using Activation = uint8_t;

  [[gnu::always_inline]] static Ints Add(Ints sums, Ints x, Ints w) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
    return sums;
  }
};
bool HasVnni() { return __builtin_cpu_supports("avx512vnni"); }
#else
using QuadDot = PairDot;
bool HasVnni() { return false; }
#endif

bool IsDepthwise(const Shape& shape) {
  return shape.filters == 1 && shape.depth == 1 && shape.groups >= kLanes;
}
int PerWord() { return HasVnni() ? 4 : 2; }
int64_t WordsOf(const Shape& shape) { return CeilDiv(shape.taps * shape.depth, PerWord()); }
int32_t OffsetOf(const Shape& shape) { return HasVnni() && !IsDepthwise(shape) ? 128 : shape.weight_zero; }

class Rounder {
 public:
  explicit Rounder(const Rounding& rounding)
      : scale_(rounding.scale),
        lowest_(Floats{} + static_cast<float>(rounding.lowest - rounding.zero_point)),
        highest_(Floats{} + static_cast<float>(255 - rounding.zero_point)),
        shift_(rounding.zero_point - std::bit_cast<int32_t>(kWhole)) {}

  [[gnu::always_inline]] Bytes operator()(Ints sums) const {
    Floats values = __builtin_convertvector(sums, Floats) * scale_;
    values = values > lowest_ ? values : lowest_;
    values = values < highest_ ? values : highest_;
    return Narrowed(Ints(values + kWhole) + shift_);
  }

 private:
  static constexpr float kWhole = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits

  float scale_;
  Floats lowest_;
  Floats highest_;
  int32_t shift_;
};

// A few pixels: the activations of each as one row of words, what they add to every sum, and their outputs.
struct Tile {
  std::array<const void*, kRows> rows;
  std::array<int32_t, kRows> extras;
  uint8_t* const* outputs;
  int count;
};

// A panel of weights is [word, vector].
template <class Dot, int kWidth>
[[gnu::noinline]] void MultiplyPanel(const Tile& tile, int64_t words, const int32_t* panel,
                                     const int32_t* starts, Rounder rounder, int64_t channel, int filters) {
  Ints sums[kRows][kWidth];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    for (int v = 0; v < kWidth; ++v) sums[row][v] = Load<Ints>(starts + v * kLanes) + tile.extras[row];
  }
  for (int64_t word = 0; word < words; ++word, panel += kWidth * kLanes) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Ints x = Ints{} + Load<int32_t>(static_cast<const char*>(tile.rows[row]) + 4 * word);
      for (int v = 0; v < kWidth; ++v)
        sums[row][v] = Dot::Add(sums[row][v], x, Load<Ints>(panel + v * kLanes));
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    if (row >= tile.count) return;
    for (int v = 0; v < kWidth; ++v) {
      const Bytes bytes = rounder(sums[row][v]);
      uint8_t* to = tile.outputs[row] + channel + v * kLanes;
      if (v + 1 < kWidth || filters == kWidth * kLanes) {
        std::memcpy(to, &bytes, kLanes);
      } else {
        std::memcpy(to, &bytes, filters - v * kLanes);
      }
    }
  }
}

// What one thread needs.
struct Worker {
  const Shape& shape;
  const int32_t* weights;
  const int32_t* starts;
  Rounder rounder;
  int32_t* buffer;

  template <class Dot>
  Tile Gather(const uint8_t* const* taps, uint8_t* const* outputs, int count, int64_t group) const {
    using Activation = typename Dot::Activation;
    const int32_t per_activation = OffsetOf(shape) - shape.weight_zero;
    const int64_t depth = shape.depth, size = shape.taps * depth, words = WordsOf(shape);
    Tile tile{.outputs = outputs, .count = count};
    for (int row = 0; row < count; ++row, taps += shape.taps) {
      auto* values = reinterpret_cast<Activation*>(buffer + row * words);
      const Activation* in_place = nullptr;
      if constexpr (sizeof(Activation) == 1)
        in_place = shape.taps == 1 && depth % 4 == 0 ? taps[0] + group * depth : nullptr;
      for (int64_t tap = 0; in_place == nullptr && tap < shape.taps; ++tap)
        std::copy_n(taps[tap] + group * depth, depth,
                    values + tap * depth);  // the last word's rest meets zero weights
      const Activation* packed = in_place != nullptr ? in_place : values;
      tile.rows[row] = packed;
      tile.extras[row] = per_activation == 0 ? 0 : per_activation * std::accumulate(packed, packed + size, 0);
    }
    std::fill(tile.rows.begin() + count, tile.rows.end(), tile.rows[0]);
    return tile;
  }

  template <class Dot>
  void Multiply(const uint8_t* const* taps, uint8_t* const* outputs, int count) const {
    static constexpr auto kKernels = []<int... kFewer>(std::integer_sequence<int, kFewer...>) {
      return std::array{MultiplyPanel<Dot, kFewer + 1>...};
    }(std::make_integer_sequence<int, kVectors>());
    const int64_t words = WordsOf(shape), padded = RoundUp(shape.filters, kLanes);
    for (int64_t group = 0; group < shape.groups; ++group) {
      for (int first = 0; first < count; first += kRows) {
        const Tile tile =
            Gather<Dot>(taps + first * shape.taps, outputs + first, std::min(count - first, kRows), group);
        for (int64_t filter = 0; filter < shape.filters; filter += kPanel) {
          const auto filters = static_cast<int>(std::min<int64_t>(shape.filters - filter, kPanel));
          const int64_t at = group * padded + filter;
          kKernels[(filters - 1) / kLanes](tile, words, weights + at * words, starts + at, rounder,
                                           group * shape.filters + filter, filters);
        }
      }
    }
  }

  // The weights are [tap, channel], each in the low half of a word. The last vector overlaps the one before.
  template <int kTaps>
  void Depthwise(const uint8_t* const* taps, uint8_t* const* outputs, int count) const {
    const int64_t channels = shape.groups, tap_count = kTaps > 0 ? kTaps : shape.taps;
    const Rounder round = rounder;
    for (int pixel = 0; pixel < count; ++pixel, taps += tap_count) {
      for (int64_t next = 0; next < channels; next += kLanes) {
        const int64_t channel = std::min(next, channels - kLanes);
        Ints sums = Load<Ints>(starts + channel);
        for (int64_t tap = 0; tap < tap_count; ++tap)
          sums = PairDot::Add(sums, Widened(taps[tap] + channel),
                              Load<Ints>(weights + tap * channels + channel));
        const Bytes bytes = round(sums);
        std::memcpy(outputs[pixel] + channel, &bytes, kLanes);
      }
    }
  }
};

}  // namespace

QuantizedProduct::QuantizedProduct(const Shape& shape, WeightAt weight, const int32_t* bias)
    : shape_(shape), padding_(shape.groups * shape.depth + 1, shape.input_zero) {
  const bool depthwise = IsDepthwise(shape);
  const int64_t padded = depthwise ? 1 : RoundUp(shape.filters, kLanes),
                words = depthwise ? shape.taps : WordsOf(shape);
  const int64_t bytes = Product({shape.groups, padded, words, sizeof(int32_t)});
  weights_ = AllocateOnHost(bytes);
  auto* packed = static_cast<int32_t*>(std::memset(weights_.get(), 0, bytes));
  starts_.resize(shape.groups * padded);
  const int per_word = depthwise ? 1 : PerWord(), bits = depthwise ? 16 : 32 / per_word;
  const int32_t offset = OffsetOf(shape);
  for (int64_t output = 0; output < shape.groups * shape.filters; ++output) {
    const int64_t group = output / shape.filters, filter = output % shape.filters, in_panel = filter % kPanel;
    const int64_t pitch = depthwise ? shape.groups : std::min<int64_t>(padded - (filter - in_panel), kPanel);
    int32_t* word = packed + (depthwise ? group : (group * padded + filter - in_panel) * words + in_panel);
    int32_t sum = 0;
    for (int64_t tap = 0, part = 0; tap < shape.taps; ++tap) {
      for (int64_t channel = 0; channel < shape.depth; ++channel) {
        const int32_t value = weight(output, tap, channel);
        sum += value - shape.weight_zero;
        *word |= ((value - offset) & ((1 << bits) - 1)) << part * bits;
        if (++part == per_word) part = 0, word += pitch;
      }
    }
    starts_[group * padded + filter] = (bias != nullptr ? bias[output] : 0) - shape.input_zero * sum;
  }
}

int64_t QuantizedProduct::ThreadBytes() const {
  return RoundUp<int64_t>(kLocated * shape_.taps * sizeof(void*) + kRows * WordsOf(shape_) * sizeof(int32_t),
                          kCacheLine);
}

void QuantizedProduct::Run(CPUContext& context, int64_t pixels, Locate locate,
                           const Rounding& rounding) const {
  constexpr int64_t kProductsPerElementCost = 16;
  char* scratch = context.scratch<char>(ScratchBytes(context));
  const int64_t parts = std::min<int64_t>(CeilDiv(pixels, kRows), context.threads());
  const int64_t cost =
      shape_.groups * shape_.filters * (1 + shape_.taps * shape_.depth / kProductsPerElementCost);
  context.ParallelFor(parts, pixels / std::max<int64_t>(parts, 1) * cost, [&](int64_t begin, int64_t end) {
    auto* taps = reinterpret_cast<const uint8_t**>(scratch + begin * ThreadBytes());
    const Worker worker{shape_, static_cast<const int32_t*>(weights_.get()), starts_.data(),
                        Rounder(rounding), reinterpret_cast<int32_t*>(taps + kLocated * shape_.taps)};
    auto work = &Worker::Multiply<PairDot>;
    if (HasVnni()) work = &Worker::Multiply<QuadDot>;
    if (IsDepthwise(shape_)) work = shape_.taps == 9 ? &Worker::Depthwise<9> : &Worker::Depthwise<0>;
    uint8_t* outputs[kLocated];
    for (int64_t first = pixels * begin / parts, last = pixels * end / parts; first < last;
         first += kLocated) {
      const auto count = static_cast<int>(std::min<int64_t>(last - first, kLocated));
      locate(first, count, taps, outputs);
      std::replace(taps, taps + count * shape_.taps, static_cast<const uint8_t*>(nullptr), padding_.data());
      (worker.*work)(taps, outputs, count);
    }
  });
}

}  // namespace doppio::math
