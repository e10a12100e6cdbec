#pragma once

#include <array>

#include "doppio/utils/dims.h"

namespace doppio::math {

// An axis with a stride in each of two arrays.
struct PairedAxis {
  int64_t extent;
  int64_t first_stride;
  int64_t second_stride;
};
using PairedAxes = SmallVector<PairedAxis, 8>;

// Calls body(first offset, second offset) for every point of a box, the first axis fastest. No extent is 0.
template <class Body>
[[gnu::always_inline]] inline void ForEachPoint(ArrayRef<PairedAxis> axes, const Body& body) {
  const PairedAxis inner = axes.empty() ? PairedAxis{1, 0, 0} : axes[0];
  std::array<int64_t, kMaxRank> counts;
  for (size_t axis = 1; axis < axes.size(); ++axis) counts[axis] = 0;
  int64_t first = 0;
  int64_t second = 0;
  while (true) {
    for (int64_t i = 0; i < inner.extent; ++i)
      body(first + i * inner.first_stride, second + i * inner.second_stride);
    size_t axis = 1;
    for (; axis < axes.size() && counts[axis] + 1 == axes[axis].extent; ++axis) {
      first -= counts[axis] * axes[axis].first_stride;
      second -= counts[axis] * axes[axis].second_stride;
      counts[axis] = 0;
    }
    if (axis >= axes.size()) return;
    ++counts[axis];
    first += axes[axis].first_stride;
    second += axes[axis].second_stride;
  }
}

}  // namespace doppio::math
