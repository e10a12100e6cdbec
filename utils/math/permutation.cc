#include "doppio/utils/math/permutation.h"

#include <algorithm>
#include <numeric>

namespace doppio::math {

Permutation::Permutation(IntArrayRef x_dims, IntArrayRef order, int64_t bytes, int64_t widest)
    : element_bytes(bytes) {
  const Dims strides = DenseStrides(x_dims);
  for (size_t index = order.size(); index-- > 0;) {
    const int64_t size = x_dims[order[index]];
    const int64_t stride = strides[order[index]];
    if (size == 1) continue;
    if (!axes.empty() && stride == axes.back().size * axes.back().x_stride) {
      axes.back().size *= size;
    } else {
      axes.push_back({size, stride, elements()});
    }
  }
  if (axes.empty() || !keeps_last_axis()) return;
  const int64_t merged = std::gcd(axes[0].size, widest / bytes);
  element_bytes *= merged;
  axes[0].size /= merged;
  for (size_t index = 1; index < axes.size(); ++index) {
    axes[index].x_stride /= merged;
    axes[index].y_stride /= merged;
  }
  if (axes[0].size == 1) axes.erase(axes.begin());
}

SmallVector<int, 6> Permutation::InputOrder() const {
  SmallVector<int, 6> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return axes[a].x_stride < axes[b].x_stride; });
  return order;
}

}  // namespace doppio::math
