#pragma once

#include "doppio/operators/conv/window.h"

namespace doppio {

// That of a transposed convolution is the shape of the convolution that goes the other way.
struct ConvShape {
  ScalarType dtype;
  Window window;
  int64_t filters;
  int64_t groups;

  // Whether there is anything to multiply, with padding that a library would take.
  bool is_ordinary() const {
    const auto& pads = window.pad_before;
    return window.batch * window.channels * window.input_area() * filters > 0 && pads[0] >= 0 &&
           pads[1] >= 0 && pads[2] >= 0;
  }

  double MultiplyAdds() const {
    const int64_t depth = window.channels / groups * window.kernel_area();
    return static_cast<double>(Product(window.OutputDims(filters))) * static_cast<double>(depth);
  }

  auto operator<=>(const ConvShape&) const = default;
};

// These check the shapes of X, W and b, and leave their types to the operator.
class ConvArguments {
 public:
  explicit ConvArguments(const Arguments& args) : window_(args), groups_(args.Positive("group", 1)) {}

  static void Declare(OperatorSchema& schema);

  bool channels_last() const { return window_.channels_last(); }
  ConvShape ShapeOf(Inputs in) const;

 protected:
  // From the weights, which must agree with the arguments.
  IntArrayRef Kernel(Inputs in) const;

  WindowArguments window_;
  int64_t groups_;
};

class TransposedConvArguments : private ConvArguments {
 public:
  explicit TransposedConvArguments(const Arguments& args)
      : ConvArguments(args), extra_(args, "adj", {"_h", "_w"}, 0) {}

  static void Declare(OperatorSchema& schema);

  ConvShape ShapeOf(Inputs in) const;

 private:
  PerAxis extra_;
};

}  // namespace doppio
