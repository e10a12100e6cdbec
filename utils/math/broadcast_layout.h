#pragma once

#include <c10/util/FunctionRef.h>

#include "doppio/utils/dims.h"

namespace doppio::math {

// How dense inputs line up with the dense output that they are broadcast to.
struct BroadcastLayout {
  struct Axis {
    int64_t size;
    SmallVector<int64_t, 6> strides;  // of each input; 0 where it is broadcast
  };

  // Innermost first, and at least one. Axes of size 1 are dropped, and neighbours merged where all inputs
  // allow.
  SmallVector<Axis, 4> axes;

  BroadcastLayout(IntArrayRef y_dims, ArrayRef<IntArrayRef> x_dims);

  int64_t elements() const;

  // Whether the input is broadcast along none of the first `rank` axes.
  bool IsDense(size_t input, size_t rank) const;

  // Covers the output with parts of at most `limit` elements, so that kernels can index with 32 bits. The
  // body gets a part's layout and its offsets in the output and the inputs.
  using PartBody = c10::function_ref<void(const BroadcastLayout&, int64_t, IntArrayRef)>;
  void ForEachPart(int64_t limit, PartBody body) const;
};

}  // namespace doppio::math
