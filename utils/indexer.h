#pragma once

#include <array>

#include "doppio/utils/dims.h"
#include "doppio/utils/fixed_divisor.h"

namespace doppio {

// Takes a flat index apart into coordinates, and gives their dot products with kForms sets of strides.
template <class Index, class Offset, int kForms, int kCapacity = kMaxRank>
class Indexer {
 public:
  using Offsets = std::array<Offset, kForms>;

  // Adds an axis that varies more slowly than all before it.
  void Push(int64_t size, const std::array<int64_t, kForms>& strides) {
    if (size == 1) return;
    Enforce(rank_ < kCapacity, "more than {} axes remain after merging neighbours", kCapacity);
    axes_[rank_].size = FixedDivisor<Index>(static_cast<Index>(size));
    for (int form = 0; form < kForms; ++form) axes_[rank_].strides[form] = static_cast<Offset>(strides[form]);
    ++rank_;
    count_ *= static_cast<Index>(size);
  }

  DOPPIO_INLINE Index count() const { return count_; }

  DOPPIO_INLINE Offsets operator()(Index index) const {
    Offsets offsets{};
    int axis = 0;
    DOPPIO_NO_UNROLL
    for (; axis + 1 < rank_; ++axis) {
      const auto [rest, coordinate] = axes_[axis].size.DivMod(index);
      for (int form = 0; form < kForms; ++form) offsets[form] += coordinate * axes_[axis].strides[form];
      index = rest;
    }
    for (int form = 0; form < kForms; ++form) offsets[form] += index * axes_[axis].strides[form];
    return offsets;
  }

 private:
  struct Axis {
    FixedDivisor<Index> size;
    Offsets strides{};
  };

  int rank_ = 0;
  Index count_ = 1;
  std::array<Axis, kCapacity> axes_;
};

}  // namespace doppio
