// Shapes, and arithmetic on sizes.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <string>

#include "doppio/utils/types.h"

namespace doppio {

using c10::ArrayRef;
using c10::IntArrayRef;
using c10::SmallVector;
using Dims = SmallVector<int64_t, 6>;

inline constexpr int kMaxRank = 16;

template <class Int>
DOPPIO_INLINE constexpr Int CeilDiv(Int value, std::type_identity_t<Int> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
DOPPIO_INLINE constexpr Int RoundUp(Int value, std::type_identity_t<Int> step) {
  return CeilDiv(value, step) * step;
}

// The size of the fewest equal pieces, none above `most`, that cover `size`.
constexpr int64_t EvenPiece(int64_t size, int64_t most) { return CeilDiv(size, CeilDiv(size, most)); }

// Fails on a negative size and on overflow.
int64_t Product(IntArrayRef dims);

// The strides, in elements, of a dense tensor.
Dims DenseStrides(IntArrayRef dims);

// NumPy's rule: align at the last axis, and stretch axes of size 1.
Dims BroadcastDims(IntArrayRef a, IntArrayRef b);

// `dims` with leading axes of size 1, up to `rank`.
Dims WithRank(IntArrayRef dims, size_t rank);

// "[2, 3]"
std::string DimsText(IntArrayRef dims);

}  // namespace doppio

template <>
struct fmt::formatter<c10::IntArrayRef> : doppio::DescribingFormatter<c10::IntArrayRef, doppio::DimsText> {};
template <>
struct fmt::formatter<doppio::Dims> : fmt::formatter<c10::IntArrayRef> {};
