// The arguments that describe a Window.
#pragma once

#include "doppio/core/arguments.h"
#include "doppio/core/operand.h"
#include "doppio/core/schema.h"
#include "doppio/utils/window.h"

namespace doppio {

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
