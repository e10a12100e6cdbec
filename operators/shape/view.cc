// Operators whose output has the bytes of their input. Executors let the two share storage.
#include <algorithm>

#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

template <class Context>
class ViewOp : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override { return {in[0]}; }

  void Run(Context& context, Inputs in, Outputs out) const override {
    context.Copy(out[0].pointer, in[0].pointer, in[0].bytes());
  }
};

template <class Context>
class ReshapeOp final : public ViewOp<Context> {
 public:
  explicit ReshapeOp(const Arguments& args) : shape_(args.Ints("shape")) {
    Enforce(args.Has("shape") != (args.inputs() == 2),
            "it needs the new shape either as an argument or as an input");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    const Dims wanted = in.has(1) ? in[1].Integers() : shape_;
    Dims dims = wanted;
    // In an empty tensor a 0 is a size like any other, as in Caffe2.
    for (int axis = 0; x.count() > 0 && axis < std::min<int>(dims.size(), x.rank()); ++axis) {
      if (dims[axis] == 0) dims[axis] = x.dims[axis];
    }
    if (auto* open = std::find(dims.begin(), dims.end(), -1); open != dims.end()) {
      *open = 1;
      Enforce(std::count(dims.begin(), dims.end(), -1) == 0, "the shape {} has more than one -1", wanted);
      *open = x.count() / std::max<int64_t>(Product(dims), 1);
    }
    if (Product(dims) != x.count()) x.Refuse(fmt::format("fit the shape {}", wanted));
    return {{x.dtype, dims}, {in.has(1) ? in[1].dtype : ScalarType::Long, {x.rank()}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    ViewOp<Context>::Run(context, in, out);
    if (!out.has(1)) return;
    Dispatch(kIndices, out[1].dtype,
             [&]<class T>() { std::copy(in[0].dims.begin(), in[0].dims.end(), out[1].data<T>()); });
  }

 private:
  Dims shape_;
};

template <class Context>
class FlattenOp final : public ViewOp<Context> {
 public:
  explicit FlattenOp(const Arguments& args) : axis_(args.Int("axis", 1)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    const int axis = axis_ == x.rank() ? x.rank() : x.Axis(axis_);
    return {{x.dtype, {x.count(0, axis), x.count(axis, x.rank())}}};
  }

 private:
  int64_t axis_;
};

template <class Context>
class DropoutOp final : public ViewOp<Context> {
 public:
  explicit DropoutOp(const Arguments& args) {
    Enforce(args.Flag("is_test") || args.Float("ratio", 0.5) == 0,
            "it runs only with is_test set, or a ratio of 0");
  }

  TensorTypes Infer(Inputs in) const override { return {in[0], {ScalarType::Bool, in[0].dims}}; }

  void Run(Context& context, Inputs in, Outputs out) const override {
    ViewOp<Context>::Run(context, in, out);
    if (out.has(1)) math::Fill(context, out[1].count(), true, out[1].data<bool>());
  }
};

DOPPIO_OPERATOR(Copy, ViewOp<Context>).Doc("Y = X.").Inputs({"X"}).Outputs({"Y"}).View();

DOPPIO_OPERATOR(StopGradient, ViewOp<Context>)
    .Doc("Y = X, and no gradient flows back.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .View();

DOPPIO_OPERATOR(Reshape, ReshapeOp<Context>)
    .Doc("Gives X another shape. In that, 0 keeps the size of X's axis, and one -1 takes what is left.")
    .Inputs({"X", "[shape]"})
    .Outputs({"Y", "[old_shape]"})
    .Arg("shape", "The new shape, unless it is an input.")
    .View()
    .HostInput(1)
    .HostOutput(1);

DOPPIO_OPERATOR(Flatten, FlattenOp<Context>)
    .Doc("Makes X a matrix.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Arg("axis", "The axes before this one make the rows. Default 1.")
    .View();

DOPPIO_OPERATOR(Dropout, DropoutOp<Context>)
    .Doc("At test time, Y = X and the mask is all true. Random dropout is refused.")
    .Inputs({"X"})
    .Outputs({"Y", "[mask]"})
    .Arg("is_test", "Whether this is test time. Default 0.")
    .Arg("ratio", "The share of elements that training drops. Default 0.5.")
    .View();

}  // namespace
}  // namespace doppio
