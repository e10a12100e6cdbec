#pragma once

#include "doppio/utils/dims.h"

namespace doppio::math {

// A transposition in its simplest form: axes of size 1 dropped, and neighbours that stay together merged.
struct Permutation {
  struct Axis {
    int64_t size;
    int64_t x_stride;
    int64_t y_stride;
  };

  SmallVector<Axis, 6> axes;  // in y's order, innermost first
  int64_t element_bytes;

  // If the last axis does not move, as much of it as makes a power of two up to `widest` bytes becomes the
  // element.
  Permutation(IntArrayRef x_dims, IntArrayRef order, int64_t bytes, int64_t widest);

  int64_t elements() const { return axes.empty() ? 1 : axes.back().size * axes.back().y_stride; }
  bool keeps_last_axis() const { return axes[0].x_stride == 1; }

  // Indices into `axes`, in x's order, innermost first.
  SmallVector<int, 6> InputOrder() const;
};

}  // namespace doppio::math
