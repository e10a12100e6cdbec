#pragma once

#include <array>

#include "doppio/utils/dims.h"

namespace doppio {

// The window that a convolution or a pool slides over one input. It always has three spatial axes; the
// leading ones that the input lacks have size 1.
struct Window {
  static constexpr int kAxes = 3;
  using Sizes = std::array<int64_t, kAxes>;

  bool channels_last = false;
  int rank = 0;  // the input's spatial axes
  int64_t batch = 0;
  int64_t channels = 0;
  Sizes input{1, 1, 1};
  Sizes output{1, 1, 1};
  Sizes kernel{1, 1, 1};
  Sizes stride{1, 1, 1};
  Sizes dilation{1, 1, 1};
  Sizes pad_before{};  // can be negative under SAME padding, as in Caffe2
  Sizes pad_after{};   // equal to pad_before wherever that gives the same output

  int64_t input_area() const { return Product(input); }
  int64_t output_area() const { return Product(output); }
  int64_t kernel_area() const { return Product(kernel); }

  // Whether each output pixel reads a single one, which is never padding.
  bool reads_one_pixel() const {
    for (int axis = 0; axis < kAxes; ++axis) {
      if (kernel[axis] != 1 || pad_before[axis] != 0 || (output[axis] - 1) * stride[axis] >= input[axis])
        return false;
    }
    return true;
  }

  // Whether each output pixel reads just the input pixel at its own place.
  bool is_pointwise() const { return kernel_area() == 1 && output == input && Product(stride) == 1; }

  // The last `count` of three sizes.
  static Dims Last(const Sizes& sizes, int count) { return {sizes.end() - count, sizes.end()}; }

  Dims InputDims() const { return DimsOf(input, channels); }
  Dims OutputDims(int64_t output_channels) const { return DimsOf(output, output_channels); }
  Dims DimsOf(const Sizes& image, int64_t image_channels) const {
    Dims dims = Last(image, rank);
    dims.insert(channels_last ? dims.end() : dims.begin(), image_channels);
    dims.insert(dims.begin(), batch);
    return dims;
  }

  auto operator<=>(const Window&) const = default;
};

}  // namespace doppio
