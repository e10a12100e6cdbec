// The slice programs that only reduce. Each lists the `results` that Store writes, so that an engine can
// point them at a buffer.
#pragma once

#include "doppio/utils/math/slice_program.h"

namespace doppio::math {

// The sum of |x| to the power 1 or 2, or with kPower 0 of x itself, times `scale`; for power 2, its root.
template <class Acc, int kPower>
struct SumProgram : SliceProgram<Acc, 1> {
  Vector<Acc> result;
  Acc scale = 1;

  auto results() { return std::array{&result}; }

  DOPPIO_INLINE std::array<Acc, 1> Term(std::array<Acc, 0> /*cell*/, Acc /*pivot*/,
                                        std::array<Acc, 1> x) const {
    if constexpr (kPower == 1) return {std::abs(x[0])};
    return {kPower == 2 ? x[0] * x[0] : x[0]};
  }

  DOPPIO_INLINE void Store(int64_t slice, std::array<Acc, 1> sum) const {
    if constexpr (kPower == 2) sum[0] = std::sqrt(sum[0]);
    result.Set(slice, sum[0] * scale);
  }
};

template <class Acc, bool kLargest>
struct ExtremumProgram : SliceProgram<Acc, 1> {
  using State = std::array<Acc, 1>;
  static constexpr Acc kIdentity = kLargest ? kBottom<Acc> : kTop<Acc>;

  Vector<Acc> result;

  auto results() { return std::array{&result}; }

  DOPPIO_INLINE State Term(std::array<Acc, 0> /*cell*/, Acc /*pivot*/, State x) const { return x; }
  DOPPIO_INLINE static Acc Combine(Acc a, Acc b) { return kLargest ? Max(a, b) : Min(a, b); }
  DOPPIO_INLINE static State Empty() { return {kIdentity}; }
  DOPPIO_INLINE static State Merge(State a, State b) { return {Combine(a[0], b[0])}; }
  DOPPIO_INLINE void Store(int64_t slice, State extremum) const { result.Set(slice, extremum[0]); }
};

// Two sums at once: with one input, of x and of its square; with two, of each.
template <class Acc, int kInputs>
struct TwoSumsProgram : SliceProgram<Acc, 2, kInputs> {
  Vector<Acc> first;
  Vector<Acc> second;
  Acc scale = 1;

  auto results() { return std::array{&first, &second}; }

  DOPPIO_INLINE std::array<Acc, 2> Term(std::array<Acc, 0> /*cell*/, Acc /*pivot*/,
                                        std::array<Acc, kInputs> x) const {
    return {x[0], kInputs == 1 ? x[0] * x[0] : x[kInputs - 1]};
  }

  DOPPIO_INLINE void Store(int64_t slice, std::array<Acc, 2> sums) const {
    first.Set(slice, sums[0] * scale);
    second.Set(slice, sums[1] * scale);
  }
};

// Mean and variance without cancellation. A stretch is summed around a value from within it, so a large mean
// drops out, and it is short, which bounds the harm of an untypical one. Stretches merge by Chan's formula.
template <class Acc, int kValues = 1, int kCellWords = 0>
struct MomentsReducer : SliceProgram<Acc, 2, kValues, kCellWords> {
  using State = std::array<Acc, 3>;  // count, mean, and the sum of squared distances from the mean
  static constexpr int kInputs = 1;
  static constexpr Pivot kPivot = Pivot::kTypical;

  DOPPIO_INLINE std::array<Acc, 2> Term(const std::array<Acc, kCellWords>& /*cell*/, Acc pivot,
                                        const std::array<Acc, kValues>& x) const {
    const Acc distance = x[0] - pivot;
    return {distance, distance * distance};
  }

  DOPPIO_INLINE static State Close(std::array<Acc, 2> sums, Acc pivot, Acc count) {
    const Acc shift = sums[0] * Reciprocal(count);
    return {count, pivot + shift, Max(sums[1] - sums[0] * shift, Acc{0})};
  }

  DOPPIO_INLINE static State Empty() { return {}; }

  DOPPIO_INLINE static State Merge(const State& a, const State& b) {
    const Acc count = a[0] + b[0];
    const Acc gap = b[1] - a[1];
    const Acc step = a[0] == 0 ? gap : gap * (b[0] * Reciprocal(count));
    const Acc middle = a[1] / 2 + b[1] / 2;  // finite if both means are; if not, their gap says nothing
    const Acc mean = IsFinite(middle) ? a[1] + step : middle;
    return {count, mean, a[2] + b[2] + gap * (step * a[0])};
  }

  DOPPIO_INLINE static Acc Mean(const State& state) { return state[1]; }
  DOPPIO_INLINE static Acc Variance(const State& state) {
    return state[0] == 0 ? 0 : state[2] * Reciprocal(state[0]);
  }
};

template <class Acc>
struct MomentsProgram : MomentsReducer<Acc> {
  Vector<Acc> mean;
  Vector<Acc> variance;

  auto results() { return std::array{&mean, &variance}; }

  DOPPIO_INLINE void Store(int64_t slice, const std::array<Acc, 3>& state) const {
    mean.Set(slice, this->Mean(state));
    variance.Set(slice, this->Variance(state));
  }
};

}  // namespace doppio::math
