#include "doppio/utils/math/slice_layout.h"

namespace doppio::math {

SliceLayout SliceLayout::OfReduction(IntArrayRef x_dims, IntArrayRef y_dims) {
  Enforce(x_dims.size() == y_dims.size(), "{} cannot be reduced to {}", x_dims, y_dims);
  SliceLayout layout;
  for (size_t axis = x_dims.size(); axis-- > 0;) {
    const bool kept = y_dims[axis] == x_dims[axis];
    Enforce(kept || y_dims[axis] == 1, "{} cannot be reduced to {}", x_dims, y_dims);
    layout.Push(x_dims[axis], kept ? Role::kKept : Role::kReduced);
  }
  return layout;
}

void SliceLayout::Push(int64_t size, Role role) {
  if (size == 1) return;
  if (!axes.empty() && axes.back().role == role) {
    axes.back().size *= size;
  } else {
    axes.push_back({size, elements(), role});
  }
  (role == Role::kKept ? slices : slice_size) *= size;
  if (role == Role::kChannel) channels *= size;
}

SliceLayout NormShape::Layout() const {
  using Role = SliceLayout::Role;
  SliceLayout layout;
  layout.Push(inner, Role::kReduced);
  layout.Push(channels, is_rows() ? Role::kReduced : Role::kChannel);
  layout.Push(groups, Role::kKept);
  layout.Push(rows, Role::kReduced);
  layout.Push(batch, Role::kKept);
  return layout;
}

}  // namespace doppio::math
