#pragma once

#include <array>

#include "doppio/utils/dims.h"
#include "doppio/utils/fixed_divisor.h"

namespace doppio {

// Takes a flat index apart into coordinates, and gives their dot products with kForms sets of strides.
//
// It never forms a remainder. The index is first taken to lie all on the innermost axis, and each quotient
// then adds what carrying into the next axis changes. Sums on the way may wrap around; the results do not.
template <class Index, class Offset, int kForms, int kCapacity = kMaxRank>
class Indexer {
 public:
  using Offsets = std::array<Offset, kForms>;

  // Adds an axis that varies more slowly than all before it.
  void Push(int64_t size, const std::array<int64_t, kForms>& strides) {
    if (size == 1) return;
    Enforce(carries_ + 1 < kCapacity, "more than {} axes remain after merging neighbours", kCapacity);
    Words steps;
    for (int form = 0; form < kForms; ++form) steps[form] = static_cast<Word>(strides[form]);
    if (count_ == 1) {
      innermost_ = steps;
    } else {
      Carry& carry = outer_[carries_++];
      Words below = innermost_;  // the strides of the axis before
      Index inside = count_;     // and its size
      for (const Carry* earlier = outer_.data(); earlier != &carry; ++earlier) {
        for (int form = 0; form < kForms; ++form)
          below[form] = below[form] * earlier->size.divisor() + earlier->change[form];
        inside /= earlier->size.divisor();
      }
      carry.size = FixedDivisor<Index>(inside);
      for (int form = 0; form < kForms; ++form) carry.change[form] = steps[form] - below[form] * inside;
    }
    count_ *= static_cast<Index>(size);
  }

  DOPPIO_INLINE Index count() const { return count_; }

  DOPPIO_INLINE Offsets operator()(Index index) const {
    Words sums;
    for (int form = 0; form < kForms; ++form) sums[form] = Unsigned(index) * innermost_[form];
    const auto add = [&](const Carry& carry) {
      index = carry.size.Divide(index);
      for (int form = 0; form < kForms; ++form) sums[form] += Unsigned(index) * carry.change[form];
    };
    if (carries_ > 0) {
      add(outer_[0]);  // apart, since a GPU reads its parameters for free only at fixed places
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (int axis = 1; axis < carries_; ++axis) add(outer_[axis]);
    }
    Offsets offsets;
    for (int form = 0; form < kForms; ++form) offsets[form] = static_cast<Offset>(sums[form]);
    return offsets;
  }

 private:
  using Word = std::make_unsigned_t<Offset>;
  using Words = std::array<Word, kForms>;
  struct Carry {
    FixedDivisor<Index> size;  // of the axis that it comes from
    Words change{};
  };

  DOPPIO_INLINE static auto Unsigned(Index index) { return static_cast<std::make_unsigned_t<Index>>(index); }

  int carries_ = 0;
  Index count_ = 1;
  Words innermost_{};
  std::array<Carry, kCapacity - 1> outer_;
};

}  // namespace doppio
