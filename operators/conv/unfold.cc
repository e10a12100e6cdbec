#include "doppio/operators/conv/unfold.h"

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_rows.h"

namespace doppio {
namespace {

// A row runs along the output's width in NCHW, and along a group's channels in NHWC.
template <class Bits>
struct UnfoldRow {
  WindowRows rows;  // to the channel in x, and the place
  Window window;
  StridedRow strided;
  int64_t length;
  const Bits* x;
  Bits* matrix;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const auto place = rows(row);
    const auto& [depth, height, width] = window.input;
    const int64_t d = place[1] - window.pad_before[0];
    const int64_t h = place[2] - window.pad_before[1];
    const int64_t w = place[3] - window.pad_before[2];
    const auto zero = [to = matrix + row * length](int /*slot*/, int64_t column) { to[column] = 0; };
    const auto copy = [to = matrix + row * length](int /*slot*/, int64_t column, Bits value) {
      to[column] = value;
    };
    if (d < 0 || d >= depth || h < 0 || h >= height) return strip.Each(zero);
    if (window.channels_last) {
      if (w < 0 || w >= width) return strip.Each(zero);
      const Bits* pixel = x + place[0] + ((d * height + h) * width + w) * window.channels;
      return strip.Each([&](int slot, int64_t column) { copy(slot, column, pixel[column]); });
    }
    strip.Each(0, strided.FirstFrom(w, 0), zero);
    strided.Read(strip, x + place[0] + (d * height + h) * width, w, copy);
    strip.Each(strided.FirstFrom(w, width), length, zero);
  }
};

// A row runs along a group's channels in NHWC. In NCHW it is every stride-th pixel of an image's row, as the
// same parts of the kernel reach all of those.
template <class T>
struct FoldRow {
  WindowRows rows;  // to the image and channel, or image and group, and the place
  Window window;
  std::array<FixedDivisor<int64_t>, Window::kAxes> strides;
  FixedDivisor<int64_t> parts;  // of an image: its channels or groups
  int64_t kernel_area, output_area, input_area, group_size;
  const T *matrices, *bias;
  T* images;

  // Calls body(k, output) for the places in the kernel along one axis that lie on `place` in some window.
  template <class Body>
  DOPPIO_INLINE void ForEachTap(int axis, int64_t place, bool checks, const Body& body) const {
    const int64_t stride = window.stride[axis], dilation = window.dilation[axis];
    const int64_t margin = window.kernel[axis] * dilation - std::min<int64_t>(window.pad_before[axis], 0);
    const auto divide = [&](int64_t k) {
      return strides[axis].DivMod(place + window.pad_before[axis] - k * dilation + margin * stride);
    };
    // Without dilation, every stride-th place from the first does.
    auto at = divide(0);
    const bool in_steps = dilation == 1;
    for (int64_t k = in_steps ? at.remainder : 0; k < window.kernel[axis]; k += in_steps ? stride : 1) {
      if (!in_steps) at = divide(k);
      if (!in_steps && at.remainder != 0) continue;
      const int64_t output = at.quotient-- - margin;
      if (!checks || (output >= 0 && output < window.output[axis])) body(k, output);
    }
  }

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const auto place = rows(row);
    const int64_t image = parts.Divide(place[0]), part = place[0] - image * parts.divisor();
    const bool channels_last = window.channels_last;
    Wide<T> sums[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t /*column*/) { sums[slot] = 0; });
    ForEachTap(0, place[1], true, [&](int64_t kd, int64_t d) {
      ForEachTap(1, place[2], true, [&](int64_t kh, int64_t h) {
        ForEachTap(2, place[3], channels_last, [&](int64_t kw, int64_t w) {
          const int64_t tap = (kd * window.kernel[1] + kh) * window.kernel[2] + kw;
          const int64_t output = (d * window.output[1] + h) * window.output[2] + w;
          const T* from =
              matrices +
              (channels_last
                   ? (((image * output_area + output) * parts.divisor() + part) * kernel_area + tap) *
                         group_size
                   : (place[0] * kernel_area + tap) * output_area + output);
          strip.Each(channels_last ? 0 : -w, channels_last ? group_size : window.output[2] - w,
                     [&](int slot, int64_t column) { sums[slot] += static_cast<Wide<T>>(from[column]); });
        });
      });
    });
    const int64_t pixel = (place[1] * window.input[1] + place[2]) * window.input[2] + place[3];
    if (channels_last) {
      const int64_t channel = part * group_size;
      T* to = images + (image * input_area + pixel) * window.channels + channel;
      if (bias != nullptr)
        strip.Each([&](int slot, int64_t i) { sums[slot] += static_cast<Wide<T>>(bias[channel + i]); });
      return strip.Each([&](int slot, int64_t i) { to[i] = sums[slot]; });
    }
    const Wide<T> shift = bias != nullptr ? bias[part] : T{};
    T* to = images + place[0] * input_area + pixel;
    strip.Each(0, strides[2].Divide(window.input[2] - place[3] + window.stride[2] - 1),
               [&](int slot, int64_t i) { to[i * window.stride[2]] = sums[slot] + shift; });
  }
};

}  // namespace

template <class Context>
void Unfold(Context& context, const Window& window, int64_t groups, ConstData images, Data matrices) {
  if (window.batch == 0 || window.channels == 0) return;
  WindowRows rows;
  const int64_t length = window.channels_last ? window.channels / groups : window.output[2];
  if (window.channels_last) {
    rows.PushAxes(window.kernel, window.dilation);
    rows.Push(groups, {length});
    rows.PushAxes(window.output, window.stride);
    rows.Push(window.batch, {window.input_area() * window.channels});
  } else {
    rows.PushAxes(window.output, window.stride, Window::kAxes - 1);
    rows.PushAxes(window.kernel, window.dilation);
    rows.Push(window.batch * window.channels, {window.input_area()});
  }
  DispatchUnsigned(SizeOf(images.dtype), [&]<class Bits>() {
    math::ForEachStrip(
        context, rows.count(), length, 1,
        UnfoldRow<Bits>{rows, window, StridedRow(window), length, static_cast<const Bits*>(images.pointer),
                        static_cast<Bits*>(matrices.pointer)});
  });
}
DOPPIO_INSTANTIATE(Unfold);

template <class Context>
void Fold(Context& context, const Window& window, int64_t groups, ConstData matrices, const void* bias,
          Data images) {
  if (window.batch == 0 || window.channels == 0 || window.input_area() == 0) return;
  const int64_t parts = window.channels_last ? groups : window.channels;
  WindowRows rows;
  if (window.channels_last) {
    rows.Push(groups, {1});
    rows.PushAxes(window.input, {1, 1, 1});
    rows.Push(window.batch, {groups});
  } else {
    rows.PushAxes({window.input[0], window.input[1], std::min(window.stride[2], window.input[2])}, {1, 1, 1});
    rows.Push(window.batch * window.channels, {1});
  }
  const int64_t length =
      window.channels_last ? window.channels / groups : CeilDiv(window.input[2], window.stride[2]);
  const auto stride = [&](int axis) { return FixedDivisor<int64_t>(window.stride[axis]); };
  Dispatch(kFloats, images.dtype, [&]<class T>() {
    math::ForEachStrip(context, rows.count(), length, window.kernel_area() / Product(window.stride),
                       FoldRow<T>{rows,
                                  window,
                                  {stride(0), stride(1), stride(2)},
                                  FixedDivisor<int64_t>(parts),
                                  window.kernel_area(),
                                  window.output_area(),
                                  window.input_area(),
                                  window.channels / groups,
                                  static_cast<const T*>(matrices.pointer),
                                  static_cast<const T*>(bias),
                                  static_cast<T*>(images.pointer)});
  });
}
DOPPIO_INSTANTIATE(Fold);

}  // namespace doppio
