// The CPU's half of math/loops.h.
#pragma once

#include <algorithm>

#include "doppio/utils/math/cpu/map.h"

namespace doppio::math {

struct Strip {
  static constexpr int kWidth = 256;

  int64_t first;
  int count;

  template <class Body>
  DOPPIO_INLINE void Each(const Body& body) const {
#pragma omp simd
    for (int slot = 0; slot < count; ++slot) body(slot, first + slot);
  }

  // Only for the columns from `begin` up to `end`.
  template <class Body>
  DOPPIO_INLINE void Each(int64_t begin, int64_t end, const Body& body) const {
    const auto from = static_cast<int>(std::clamp<int64_t>(begin - first, 0, count));
    const auto to = static_cast<int>(std::clamp<int64_t>(end - first, 0, count));
#pragma omp simd
    for (int slot = from; slot < to; ++slot) body(slot, first + slot);
  }

  // Asks early for this strip's part of a row that has that many bits in a column.
  DOPPIO_INLINE void Prefetch(const void* row, int bits) const {
    const char* start = static_cast<const char*>(row) + first * bits / 8;
    for (int offset = 0; offset < count * bits / 8; offset += 64) __builtin_prefetch(start + offset);
    __builtin_prefetch(start + count * bits / 8 - 1);
  }
};

struct Team {
  template <class Body>
  DOPPIO_INLINE void Each(int64_t begin, int64_t end, const Body& body) const {
#pragma omp simd
    for (int64_t i = begin; i < end; ++i) body(i);
  }

  template <class Body>
  DOPPIO_INLINE void Once(const Body& body) const {
    body();
  }

  template <class Term>
  DOPPIO_INLINE auto Sum(int64_t count, const Term& term) const {
    using Value = decltype(term(0));
    constexpr int64_t kStretch = 1024;
    std::conditional_t<std::is_integral_v<Value>, Value, double> total = 0;
    for (int64_t start = 0; start < count; start += kStretch) {
      const int64_t end = std::min(start + kStretch, count);
      Value sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int64_t i = start; i < end; ++i) sum += term(i);
      total += sum;
    }
    return static_cast<Value>(total);
  }

  // Finding the largest of a stretch vectorises, so only the winning stretch is searched for its place.
  template <class Score>
  DOPPIO_INLINE auto Best(int64_t count, const Score& score) const {
    using Value = decltype(score(0));
    constexpr int64_t kStretch = 256;
    Champion<Value> best{.index = count > 0 ? 0 : INT64_MAX};
    for (int64_t start = 0; start < count; start += kStretch) {
      const int64_t end = std::min(start + kStretch, count);
      Value largest = kBottom<Value>;
      int nans = 0;
#pragma omp simd reduction(max : largest) reduction(| : nans)
      for (int64_t i = start; i < end; ++i) {
        const Value value = score(i);
        largest = value > largest ? value : largest;
        nans |= IsNan(value) ? 1 : 0;
      }
      if (nans != 0) {
        while (!IsNan(score(start))) ++start;
        return Champion<Value>{score(start), start};
      }
      if (largest > best.score) best = {largest, start};
    }
    while (best.index < count - 1 && score(best.index) != best.score) ++best.index;
    return best;
  }

  template <class Wanted, class Body>
  DOPPIO_INLINE int64_t Select(int64_t count, const Wanted& wanted, const Body& body) const {
    int64_t selected = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (wanted(i)) body(i, selected++);
    }
    return selected;
  }
};

// A loop over items, compiled for x86-64 and for AVX2. `flatten` inlines the functor into each.
template <class Loop>
struct VectorisedLoop {
  [[gnu::flatten]] static void Baseline(Loop loop, int64_t begin, int64_t end) { loop(begin, end); }
#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2,fma")]] static void Avx2(Loop loop, int64_t begin, int64_t end) {
    loop(begin, end);
  }
#else
  static constexpr auto Avx2 = Baseline;
#endif

  static void Run(CPUContext& context, int64_t count, int64_t cost, const Loop& loop) {
    const auto compiled = SimdLevel() > 0 ? Avx2 : Baseline;
    context.ParallelFor(count, cost, [&](int64_t begin, int64_t end) { compiled(loop, begin, end); });
  }
};

template <class Functor>
void ForEachStrip(CPUContext& context, int64_t rows, int64_t columns, int64_t cost, const Functor& functor) {
  if (columns == 0) return;
  const int64_t strips = CeilDiv(columns, Strip::kWidth);
  const auto loop = [functor, columns, strips](int64_t begin, int64_t end) {
    int64_t row = begin / strips;
    int64_t first = begin % strips * Strip::kWidth;
    for (int64_t item = begin; item < end; ++item) {
      functor(row, Strip{first, static_cast<int>(std::min<int64_t>(columns - first, Strip::kWidth))});
      first += Strip::kWidth;
      if (first < columns) continue;
      first = 0;
      ++row;
    }
  };
  VectorisedLoop<decltype(loop)>::Run(context, rows * strips, std::max<int64_t>(cost, 1) * (columns / strips),
                                      loop);
}

template <class Functor>
void ForEachTeam(CPUContext& context, int64_t items, int64_t cost, const Functor& functor) {
  const auto loop = [functor](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) functor(item, Team{});
  };
  VectorisedLoop<decltype(loop)>::Run(context, items, cost, loop);
}

}  // namespace doppio::math
