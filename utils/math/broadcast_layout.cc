#include "doppio/utils/math/broadcast_layout.h"

#include <algorithm>

namespace doppio::math {

BroadcastLayout::BroadcastLayout(IntArrayRef y_dims, ArrayRef<IntArrayRef> x_dims) {
  SmallVector<int64_t, 6> next(x_dims.size(), 1);
  for (size_t back = 1; back <= y_dims.size(); ++back) {
    Axis axis{y_dims[y_dims.size() - back], {}};
    bool merges = !axes.empty();
    for (size_t input = 0; input < x_dims.size(); ++input) {
      const IntArrayRef dims = x_dims[input];
      const int64_t size = back <= dims.size() ? dims[dims.size() - back] : 1;
      Enforce(size == 1 || size == axis.size, "{} does not broadcast to {}", dims, y_dims);
      axis.strides.push_back(size == 1 ? 0 : next[input]);
      next[input] *= size;
      merges = merges && (size == 1) == (axes.back().strides[input] == 0);
    }
    if (merges) {
      axes.back().size *= axis.size;
    } else if (axis.size != 1) {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, SmallVector<int64_t, 6>(x_dims.size(), 1)});
}

int64_t BroadcastLayout::elements() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

bool BroadcastLayout::IsDense(size_t input, size_t rank) const {
  return std::all_of(axes.begin(), axes.begin() + rank,
                     [&](const Axis& axis) { return axis.strides[input] != 0; });
}

void BroadcastLayout::ForEachPart(int64_t limit, PartBody body) const {
  const int64_t count = elements();
  const Axis& outer = axes.back();
  Dims offsets(outer.strides.size(), 0);
  if (count <= limit) {
    if (count > 0) body(*this, 0, offsets);
    return;
  }
  constexpr int64_t kKeepsAlignment = 16;
  const int64_t inner = count / outer.size;
  int64_t step = std::max<int64_t>(limit / inner, 1);
  if (step > kKeepsAlignment) step -= step % kKeepsAlignment;
  for (int64_t start = 0; start < outer.size; start += step) {
    BroadcastLayout part = *this;
    part.axes.back().size = std::min(step, outer.size - start);
    if (inner > limit) part.axes.pop_back();
    part.ForEachPart(limit, [&](const BroadcastLayout& piece, int64_t y_offset, IntArrayRef x_offsets) {
      for (size_t input = 0; input < offsets.size(); ++input) {
        offsets[input] = x_offsets[input] + start * outer.strides[input];
      }
      body(piece, y_offset + start * inner, offsets);
    });
  }
}

}  // namespace doppio::math
