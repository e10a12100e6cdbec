#include "doppio/utils/dims.h"

#include <fmt/format.h>

#include <algorithm>

namespace doppio {

int64_t Product(IntArrayRef dims) {
  // Zeros stay out of the check, so that any part of a valid shape has a valid product too.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : dims) {
    Enforce(size >= 0, "the shape {} has a negative size", dims);
    Enforce(!__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product),
            "the shape {} has more elements than can be counted", dims);
    empty |= size == 0;
  }
  return empty ? 0 : product;
}

Dims DenseStrides(IntArrayRef dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

Dims BroadcastDims(IntArrayRef a, IntArrayRef b) {
  const size_t rank = std::max(a.size(), b.size());
  Dims result = WithRank(a, rank);
  const Dims other = WithRank(b, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    Enforce(result[axis] == other[axis] || result[axis] == 1 || other[axis] == 1,
            "the shapes {} and {} do not broadcast", a, b);
    if (other[axis] != 1) result[axis] = other[axis];
  }
  return result;
}

Dims WithRank(IntArrayRef dims, size_t rank) {
  Dims result(rank - dims.size(), 1);
  result.append(dims.begin(), dims.end());
  return result;
}

std::string DimsText(IntArrayRef dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

}  // namespace doppio
