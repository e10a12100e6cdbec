// The sliding window that convolutions and pooling share.
#pragma once

#include <array>

#include "doppio/core/arguments.h"
#include "doppio/core/operand.h"
#include "doppio/core/schema.h"

namespace doppio {

// A window over one input. It always has three spatial axes; the leading ones that the input lacks have
// size 1.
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

  // Whether each output pixel reads just the input pixel at its own place.
  bool is_pointwise() const { return kernel_area() == 1 && output == input && Product(stride) == 1; }

  // The last `count` of three sizes.
  static Dims Last(const Sizes& sizes, int count) { return {sizes.end() - count, sizes.end()}; }

  Dims InputDims() const { return DimsOf(input, channels); }
  Dims OutputDims(int64_t output_channels) const { return DimsOf(output, output_channels); }
  Dims DimsOf(const Sizes& image, int64_t image_channels) const;

  auto operator<=>(const Window&) const = default;
};

// Libraries list the channels just before the spatial axes in either order, and take the real one from the
// strides.
Dims StridesInOrder(IntArrayRef dims, int spatial_rank, bool channels_last);

// An argument with a value for all spatial axes, or one for each: `name`, `names`, or `name_h` and so on.
struct PerAxis {
  Dims values;
  bool for_all = false;

  PerAxis(const Arguments& args, const std::string& name, std::initializer_list<const char*> suffixes,
          int64_t least);
  Dims For(const Input& x, int per_axis, std::string_view what) const;
};

class WindowArguments {
 public:
  explicit WindowArguments(const Arguments& args);

  static void DeclarePadding(OperatorSchema& schema);
  static void Declare(OperatorSchema& schema);

  bool channels_last() const { return channels_last_; }

  // The kernel's size along each of x's spatial axes; empty if the arguments do not give it.
  Dims Kernel(const Input& x) const;

  // Whether all the padding that the arguments give is smaller than the kernel.
  bool PadsLessThan(const Input& x, IntArrayRef kernel) const;

  Window Over(const Input& x, IntArrayRef kernel) const;

  // For a transposed convolution: the window that gives x as its output, from an input that is `extra` larger
  // than the smallest such.
  Window Giving(const Input& x, IntArrayRef kernel, IntArrayRef extra) const;

 private:
  enum class Padding : uint8_t { kExplicit, kValid, kSame, kCaffe };

  bool channels_last_;
  Padding padding_;
  PerAxis kernel_;
  PerAxis stride_;
  PerAxis dilation_;
  PerAxis pad_;
};

}  // namespace doppio
