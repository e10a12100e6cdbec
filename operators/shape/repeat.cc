// Operators that repeat their input.
#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

template <class Context>
class TileOp final : public Operator<Context> {
 public:
  explicit TileOp(const Arguments& args) : tiles_(args.Int("tiles", 1)), axis_(args.Int("axis", 0)) {}

  TensorTypes Infer(Inputs in) const override {
    const int64_t tiles = Scalar(in, 1, tiles_);
    Enforce(tiles >= 0, "the number of tiles is {}", tiles);
    TensorType y = in[0];
    int64_t& size = y.dims[AxisOf(in)];
    size = Product({size, tiles});
    return {y};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const int64_t outer = x.count(0, AxisOf(in));
    const int64_t inner = x.count(AxisOf(in), x.rank());
    math::Broadcast(context, {outer, 1, inner}, {outer, Scalar(in, 1, tiles_), inner}, x, out[0]);
  }

 private:
  static int64_t Scalar(Inputs in, size_t index, int64_t otherwise) {
    return in.has(index) ? in[index].Integer() : otherwise;
  }
  int AxisOf(Inputs in) const { return in[0].Axis(Scalar(in, 2, axis_)); }

  int64_t tiles_;
  int64_t axis_;
};

template <class Context>
class NumpyTileOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[1].ExpectCount(in[0].rank());
    Dims dims = in[1].Integers();
    for (int axis = 0; axis < in[0].rank(); ++axis) dims[axis] = Product({dims[axis], in[0].dims[axis]});
    return {{in[0].dtype, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Dims repeats = in[1].Integers();
    Dims x_dims;
    Dims y_dims;
    for (int axis = 0; axis < in[0].rank(); ++axis) {
      x_dims.append({1, in[0].dims[axis]});
      y_dims.append({repeats[axis], in[0].dims[axis]});
    }
    math::Broadcast(context, x_dims, y_dims, in[0], out[0]);
  }
};

template <class Context>
class ExpandOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    Dims shape = in[1].Integers();
    std::replace(shape.begin(), shape.end(), -1, 1);
    return {{in[0].dtype, BroadcastDims(in[0].dims, shape)}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Broadcast(context, in[0].dims, out[0].dims, in[0], out[0]);
  }
};

template <class Context>
class ExpandGradientOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Input &dy = in[0], &x = in[1];
    dy.ExpectType(kNumbers);
    dy.ExpectDims(BroadcastDims(x.dims, dy.dims));
    return {{dy.dtype, x.dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& dy = in[0];
    math::Reduce(context, math::Reduction::kSum, dy.dims, WithRank(out[0].dims, dy.rank()), dy, out[0]);
  }
};

DOPPIO_OPERATOR(Tile, TileOp<Context>)
    .Doc("Repeats X along one axis. The inputs override the arguments.")
    .Inputs({"X", "[tiles]", "[axis]"})
    .Outputs({"Y"})
    .Arg("tiles", "How many copies. Default 1.")
    .Arg("axis", "The axis. Default 0.")
    .HostInput(1)
    .HostInput(2);

DOPPIO_OPERATOR(NumpyTile, NumpyTileOp<Context>)
    .Doc("Repeats X along every axis, each its own number of times.")
    .Inputs({"X", "repeats"})
    .Outputs({"Y"})
    .HostInput(1);

DOPPIO_OPERATOR(Expand, ExpandOp<Context>)
    .Doc("Broadcasts X against a shape, by NumPy's rule. In the shape, -1 keeps X's size.")
    .Inputs({"X", "shape"})
    .Outputs({"Y"})
    .HostInput(1);

DOPPIO_OPERATOR(ExpandGradient, ExpandGradientOp<Context>)
    .Doc("The gradient of Expand.")
    .Inputs({"dY", "X"})
    .Outputs({"dX"});

DOPPIO_GRADIENT(Expand) { g.Add("ExpandGradient", {g.GO(0), g.I(0)}, {g.GI(0)}); }

}  // namespace
}  // namespace doppio
