#pragma once

#include "doppio/core/operator.h"

namespace doppio {

// The shape of a fill's output: an argument, or the first input's shape or elements.
class FilledShape {
 public:
  explicit FilledShape(const Arguments& args)
      : shape_(args.Ints("shape")),
        extra_(args.Ints("extra_shape")),
        from_values_(args.Flag("input_as_shape")) {
    Enforce(shape_.empty() || args.inputs() == 0,
            "it takes its shape from an argument or from an input, not from both");
    Enforce(args.inputs() > 0 || (extra_.empty() && !from_values_),
            "extra_shape and input_as_shape need an input");
  }

  static void Declare(OperatorSchema& schema) {
    schema.Outputs({"Y"})
        .Arg("shape", "Y's shape, if there is no input. Default: a scalar.")
        .Arg("input_as_shape", "Whether the input holds the shape, rather than having it. Default 0.")
        .Arg("extra_shape", "Axes to append to the shape that the input gives.")
        .Arg("dtype",
             "Y's type, as a TensorProto.DataType. The fills that have a type in their name keep that.")
        .HostInput(0, "input_as_shape");
  }

  Dims Of(Inputs in) const {
    Dims dims = !in.has(0) ? shape_ : from_values_ ? in[0].Integers() : in[0].dims;
    dims.append(extra_);
    return dims;
  }

 private:
  Dims shape_;
  Dims extra_;
  bool from_values_;
};

}  // namespace doppio
