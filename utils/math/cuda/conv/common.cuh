// What the convolution kernels share.
#pragma once

#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/gpu_conv.h"

namespace doppio::math {

inline constexpr TypeList<float, Half, BFloat16> kConvTypes;

// A two-dimensional Window, in 32 bits.
struct FlatWindow {
  // Where an output pixel's window starts.
  struct Corner {
    int image_start, top, left;
  };

  int pixels, height, width;
  FixedDivisor<int> lines, line;  // of the output
  int kernel_height, kernel_width;
  int2 stride, dilation, pad;  // x is along the width

  explicit FlatWindow(const Window& window)
      : pixels(window.batch * window.output_area()),
        height(window.input[1]),
        width(window.input[2]),
        lines(window.output[1]),
        line(window.output[2]),
        kernel_height(window.kernel[1]),
        kernel_width(window.kernel[2]),
        stride(make_int2(window.stride[2], window.stride[1])),
        dilation(make_int2(window.dilation[2], window.dilation[1])),
        pad(make_int2(window.pad_before[2], window.pad_before[1])) {}

  // Past the last pixel, the window is all padding.
  __device__ Corner CornerOf(int pixel) const {
    const auto [row, column] = line.DivMod(pixel);
    const auto [image, down] = lines.DivMod(row);
    if (pixel >= pixels) return {0, INT32_MIN, 0};
    return {image * height * width, down * stride.y - pad.y, column * stride.x - pad.x};
  }

  // The pixel of x, or -1 in the padding.
  __device__ int PixelAt(const Corner& corner, int down, int across) const {
    const unsigned row = corner.top + down * dilation.y, column = corner.left + across * dilation.x;
    return row < height && column < width ? corner.image_start + static_cast<int>(row * width + column) : -1;
  }
};

// Neighbouring elements, moved in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) ElementRun {
  T values[kCount];

  __device__ static ElementRun From(const void* elements, int64_t offset) {
    return *reinterpret_cast<const ElementRun*>(static_cast<const T*>(elements) + offset);
  }
  __device__ void To(void* elements, int64_t offset) const {
    *reinterpret_cast<ElementRun*>(static_cast<T*>(elements) + offset) = *this;
  }
};

// The widest access, up to a granule, that starts on every `channels`-th element of each pixel.
template <class Void>
int64_t AccessBytes(Pixels<Void> pixels, int64_t channels, int64_t element_bytes) {
  const int64_t bits = reinterpret_cast<intptr_t>(pixels.data) | pixels.pitch * element_bytes |
                       channels * element_bytes | kGranule;
  return bits & -bits;
}

// The weights are [filters, depth], where each row is filled up with zeros to whole slabs.
void RunTiles(CUDAContext& context, const ConvProblem& problem, ScalarType dtype, bool in_tf32,
              const int* sources, const GpuConv::Operands& operands);

// The weights are [taps, channels].
void RunDepthwise(CUDAContext& context, const Window& window, ScalarType dtype,
                  const GpuConv::Operands& operands);

}  // namespace doppio::math
