// For kernels that walk a Window, a row of their output at a time.
#pragma once

#include "doppio/operators/conv/window.h"
#include "doppio/utils/indexer.h"
#include "doppio/utils/math/loops.h"

namespace doppio {

// Takes a row's number apart into an offset, and a place along each spatial axis.
class WindowRows : public Indexer<int64_t, int64_t, 1 + Window::kAxes, 2 + 2 * Window::kAxes> {
 public:
  // Adds the first `axes` spatial axes, along which the place moves by `steps`.
  void PushAxes(const Window::Sizes& sizes, const Window::Sizes& steps, int axes = Window::kAxes) {
    for (int axis = axes - 1; axis >= 0; --axis) {
      std::array<int64_t, 1 + Window::kAxes> strides{};
      strides[1 + axis] = steps[axis];
      Push(sizes[axis], strides);
    }
  }
};

// A row of an NCHW image, read at start + column * stride for each of a strip's columns.
struct StridedRow {
  FixedDivisor<int64_t> stride;
  int64_t width;

  explicit StridedRow(const Window& window) : stride(window.stride[2]), width(window.input[2]) {}

  // The first column that reads at `place` or beyond.
  DOPPIO_INLINE int64_t FirstFrom(int64_t start, int64_t place) const {
    return start >= place ? 0 : stride.Divide(place - start + stride.divisor() - 1);
  }

  // Calls body(slot, column, value) where that is inside the row. The CPU vectorises only strides that it
  // knows.
  template <class T, class Body>
  DOPPIO_INLINE void Read(math::Strip strip, const T* row, int64_t start, const Body& body) const {
    const auto read = [&, begin = FirstFrom(start, 0), end = FirstFrom(start, width)](int64_t step) {
      strip.Each(begin, end,
                 [&](int slot, int64_t column) { body(slot, column, row[start + column * step]); });
    };
#ifndef __CUDA_ARCH__
    if (stride.divisor() == 1) return read(1);
    if (stride.divisor() == 2) return read(2);
#endif
    read(stride.divisor());
  }
};

}  // namespace doppio
