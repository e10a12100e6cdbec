// Two ways to run an operator's own loops, for work that Map and ForEach fit badly. As in functors.h, a
// functor is written once for both back ends. `cost` is about how many elements one column or item touches.
//
//   ForEachStrip(context, rows, columns, cost, f)    calls f(row, strip), for strips that cover each row
//
// A strip is up to Strip::kWidth columns: neighbours that vectorise on the CPU, and a thread's share on the
// GPU. So f works out once what its row needs, and keeps a running value for each column:
//
//   float sums[Strip::kWidth];
//   strip.Each([&](int slot, int64_t column) { sums[slot] += x[column]; });
//
//   ForEachTeam(context, items, cost, f)             calls f(item, team) on every member of one team
//
// A team is a CPU thread, or a warp or block of the GPU. All its members take the same path through f:
//
//   team.Each(begin, end, body)    shares out body(i), and then waits for all members
//   team.Once(body)                one member calls body(), after all have arrived and before any goes on
//   team.Sum(count, term)          the sum of term(i), in a fixed order
//   team.Best(count, score)        the first i with the largest score(i), and that score; NaN is largest
//   team.Select(count, wanted, body)
//                                  shares out body(i, place) for each wanted(i), numbered in order; gives
//                                  their number
#pragma once

#include "doppio/utils/math/functors.h"

namespace doppio::math {

template <class T>
DOPPIO_INLINE bool IsNan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

template <class Score>
struct Champion {
  Score score = kBottom<Score>;
  int64_t index = INT64_MAX;  // if there was nothing to choose from

  DOPPIO_INLINE bool Beats(const Champion& other) const {
    if (IsNan(score) != IsNan(other.score)) return IsNan(score);
    return IsNan(score) || score == other.score ? index < other.index : score > other.score;
  }
};

}  // namespace doppio::math

#ifdef DOPPIO_BACKEND_CUDA
#include "doppio/utils/math/cuda/loops.cuh"
#else
#include "doppio/utils/math/cpu/loops.h"
#endif
