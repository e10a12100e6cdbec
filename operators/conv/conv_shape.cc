#include "doppio/operators/conv/conv_shape.h"

namespace doppio {

void ConvArguments::Declare(OperatorSchema& schema) {
  schema.Inputs({"X", "W", "[b]"})
      .Outputs({"Y"})
      .With(WindowArguments::Declare)
      .Arg("group", "The number of groups that channels and filters are split into. Default 1.")
      .Ignores({"no_gradient_to_input"});
}

IntArrayRef ConvArguments::Kernel(Inputs in) const {
  const Input &x = in[0], &weights = in[1];
  weights.ExpectRank(3, 2 + Window::kAxes);
  x.ExpectRank(weights.rank(), weights.rank());
  const bool channels_last = window_.channels_last();
  const IntArrayRef kernel = IntArrayRef(weights.dims).slice(channels_last ? 1 : 2, weights.rank() - 2);
  if (const Dims given = window_.Kernel(x); !given.empty() && !kernel.equals(given))
    weights.Refuse(fmt::format("match the kernel {} in {} order", given, channels_last ? "NHWC" : "NCHW"));
  if (weights.dims[0] % groups_ != 0)
    weights.Refuse(fmt::format("have filters that split into {} groups", groups_));
  return kernel;
}

ConvShape ConvArguments::ShapeOf(Inputs in) const {
  const Input &x = in[0], &weights = in[1];
  const Window window = window_.Over(x, Kernel(in));
  const int64_t channels = Product({window.channels_last ? weights.dims.back() : weights.dims[1], groups_});
  if (window.channels != channels) {
    x.Refuse(fmt::format("have the {} channels that {} takes, on axis {}", channels, Quoted{weights.name},
                         window.channels_last ? x.rank() - 1 : 1));
  }
  if (in.has(2)) in[2].ExpectCount(weights.dims[0]);
  return {x.dtype, window, weights.dims[0], groups_};
}

void TransposedConvArguments::Declare(OperatorSchema& schema) {
  schema.With(ConvArguments::Declare)
      .Arg("adj", "How much larger the output is along every spatial axis, at most the stride. Default 0.")
      .Arg("adjs", "The same, for each axis.")
      .Arg("adj_h", "The same, for the height.")
      .Arg("adj_w", "The same, for the width.");
}

ConvShape TransposedConvArguments::ShapeOf(Inputs in) const {
  const Input &x = in[0], &weights = in[1];
  const IntArrayRef kernel = Kernel(in);
  Window window = window_.Giving(x, kernel, extra_.For(x, 1, "adjs"));
  const int axis = window.channels_last ? x.rank() - 1 : 1;
  window.channels = Product({weights.dims[axis], groups_});
  if (x.dims[axis] != weights.dims[0])
    x.Refuse(fmt::format("have the {} channels that {} takes, on axis {}", weights.dims[0],
                         Quoted{weights.name}, axis));
  if (in.has(2)) in[2].ExpectCount(window.channels);
  return {x.dtype, window, weights.dims[0], groups_};
}

}  // namespace doppio
