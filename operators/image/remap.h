// Copies pixels to new places, axis by axis: padding, cropping and resizing to the nearest.
#pragma once

#include "doppio/operators/conv/window_rows.h"

namespace doppio {

// The images are [outer, three spatial axes, inner].
struct RemapShape {
  int64_t outer;
  Window::Sizes from{1, 1, 1};
  Window::Sizes to{1, 1, 1};
  int64_t inner;

  RemapShape(IntArrayRef x_dims, IntArrayRef y_dims, bool channels_last)
      : outer(channels_last ? x_dims[0] : x_dims[0] * x_dims[1]), inner(channels_last ? x_dims.back() : 1) {
    const auto rank = static_cast<int>(x_dims.size()) - 2;
    std::copy_n(x_dims.begin() + (channels_last ? 1 : 2), rank, from.end() - rank);
    std::copy_n(y_dims.begin() + (channels_last ? 1 : 2), rank, to.end() - rank);
  }

  // A row of y runs along the inner axis or, where there is none, along the width.
  DOPPIO_INLINE int64_t row_length() const { return inner == 1 ? to[2] : inner; }

  WindowRows Rows() const {
    WindowRows rows;
    rows.PushAxes(to, {1, 1, 1}, Window::kAxes - (inner == 1 ? 1 : 0));
    rows.Push(outer, {1});
    return rows;
  }
};

// rule.Source(axis, place) is where a place of y comes from in x, or negative for the fill.
// rule.CopyRow(strip, from, to, fill) does the same for a row along the last spatial axis, as fast as it can.
template <class Bits, class Rule>
struct RemapRow {
  WindowRows rows;
  RemapShape shape;
  Rule rule;
  Bits fill;
  const Bits* x;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const auto place = rows(row);
    const bool along_width = shape.inner == 1;
    Bits* to = y + row * shape.row_length();
    int64_t pixel = place[0];
    for (int axis = 0; axis < Window::kAxes; ++axis) {
      const int64_t source = along_width && axis == 2 ? 0 : rule.Source(axis, place[1 + axis]);
      if (source < 0) return strip.Each([&](int /*slot*/, int64_t i) { to[i] = fill; });
      pixel = pixel * shape.from[axis] + source;
    }
    const Bits* from = x + pixel * shape.inner;
    if (along_width) return rule.CopyRow(strip, from, to, fill);
    strip.Each([&](int /*slot*/, int64_t i) { to[i] = from[i]; });
  }
};

template <class Context, class Rule>
void Remap(Context& context, const RemapShape& shape, const Rule& rule, uint64_t fill, ConstData x, Data y) {
  if (shape.outer == 0 || Product(shape.to) == 0) return;
  const WindowRows rows = shape.Rows();
  DispatchUnsigned(SizeOf(x.dtype), [&]<class Bits>() {
    math::ForEachStrip(
        context, rows.count(), shape.row_length(), 1,
        RemapRow<Bits, Rule>{rows, shape, rule, static_cast<Bits>(fill), static_cast<const Bits*>(x.pointer),
                             static_cast<Bits*>(y.pointer)});
  });
}

}  // namespace doppio
