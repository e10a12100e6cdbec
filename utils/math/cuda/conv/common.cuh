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
    int64_t pixel;  // of x, if the corner were not padding
    int top, left;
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

  __device__ Corner CornerOf(int pixel) const {
    const auto [row, column] = line.DivMod(pixel);
    const auto [image, down] = lines.DivMod(row);
    const int top = down * stride.y - pad.y, left = column * stride.x - pad.x;
    return {(int64_t{image} * height + top) * width + left, top, left};
  }

  // At these distances from a corner.
  __device__ bool IsInside(const Corner& corner, int down, int across) const {
    return static_cast<unsigned>(corner.top + down) < height &&
           static_cast<unsigned>(corner.left + across) < width;
  }
};

// Limits, in two instructions.
__device__ inline float Limited(float x, Limits limits) { return Min(Max(x, limits.low), limits.high); }

// Neighbouring elements, moved in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) ElementRun {
  T values[kCount];

  template <class Number>
  __device__ static ElementRun Of(const Number& number_at) {
    ElementRun run;
#pragma unroll
    for (int i = 0; i < kCount; ++i) run.values[i] = number_at(i);
    return run;
  }
  __device__ float operator[](int index) const { return values[index]; }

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

// The weights are [slabs, filters, depth], filled up with zeros, and followed by a tile's rows more.
void RunTiles(CUDAContext& context, const ConvProblem& problem, ScalarType dtype, bool in_tf32,
              const int* sources, const GpuConv::Operands& operands);

// The weights are [taps, channels].
void RunDepthwise(CUDAContext& context, const Window& window, ScalarType dtype,
                  const GpuConv::Operands& operands);

}  // namespace doppio::math
