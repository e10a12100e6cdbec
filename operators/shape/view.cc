// Operators whose output has the bytes of their input. Executors let the two share storage.
#include <algorithm>

#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

template <class Context>
class ViewOp : public Operator<Context> {
 public:
  void State(Inputs /*in*/, Facts& facts) const override { facts.has_optional_outputs = true; }

  void Run(Context& context, Inputs in, Outputs out) const override {
    context.Copy(out[0].pointer, in[0].pointer, in[0].bytes());
  }
};

template <class Context>
class IdentityOp : public ViewOp<Context> {
 public:
  TensorTypes Infer(Inputs in) const override { return {in[0]}; }

  void State(Inputs /*in*/, Facts& facts) const override {
    facts.has_optional_outputs = facts.is_identity = true;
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

// A Rule is made from the arguments, and gives the new shape from the inputs.
template <class Context, class Rule>
class ReshapingOp final : public ViewOp<Context> {
 public:
  explicit ReshapingOp(const Arguments& args) : rule_(args) {}

  TensorTypes Infer(Inputs in) const override { return {{in[0].dtype, rule_(in)}}; }

 private:
  Rule rule_;
};

struct Flatten {
  int64_t axis;

  explicit Flatten(const Arguments& args) : axis(args.Int("axis", 1)) {}

  Dims operator()(Inputs in) const {
    const Input& x = in[0];
    const int split = axis == x.rank() ? x.rank() : x.Axis(axis);
    return {x.count(0, split), x.count(split, x.rank())};
  }
};

struct FlattenToVec {
  explicit FlattenToVec(const Arguments& /*args*/) {}

  Dims operator()(Inputs in) const { return {in[0].count()}; }
};

struct ResizeLike {
  explicit ResizeLike(const Arguments& /*args*/) {}

  Dims operator()(Inputs in) const {
    in[0].ExpectCount(in[1].count());
    return in[1].dims;
  }
};

struct MergeDim {
  explicit MergeDim(const Arguments& /*args*/) {}

  Dims operator()(Inputs in) const {
    in[0].ExpectRank(2);
    Dims dims(in[0].dims.begin() + 1, in[0].dims.end());
    dims[0] = in[0].count(0, 2);
    return dims;
  }
};

struct PrependDim {
  int64_t size;

  explicit PrependDim(const Arguments& args) : size(args.Positive("dim_size", 0)) {}

  Dims operator()(Inputs in) const {
    in[0].ExpectRank(1);
    Dims dims = in[0].dims;
    if (dims[0] % size != 0) in[0].Refuse(fmt::format("have a first axis that divides by {}", size));
    dims[0] /= size;
    dims.insert(dims.begin(), size);
    return dims;
  }
};

// Sorted, and each once.
Dims ListedAxes(const Arguments& args) {
  Dims axes = args.Ints("dims");
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  Enforce(!axes.empty() && axes[0] >= 0, "dims must list some axes, and no negative one");
  return axes;
}

struct ExpandDims {
  Dims axes;

  explicit ExpandDims(const Arguments& args) : axes(ListedAxes(args)) {}

  Dims operator()(Inputs in) const {
    Dims dims = in[0].dims;
    for (const int64_t axis : axes) {
      if (axis > dims.size()) in[0].Refuse(fmt::format("have enough axes for new ones at {}", axes));
      dims.insert(dims.begin() + axis, 1);
    }
    return dims;
  }
};

struct Squeeze {
  Dims axes;

  explicit Squeeze(const Arguments& args) : axes(ListedAxes(args)) {}

  Dims operator()(Inputs in) const {
    Dims dims = in[0].dims;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (dims[in[0].Axis(*axis)] != 1) in[0].Refuse(fmt::format("have size 1 along axis {}", *axis));
      dims.erase(dims.begin() + *axis);
    }
    return dims;
  }
};

template <class Context>
class DropoutOp final : public IdentityOp<Context> {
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

DOPPIO_OPERATOR(Copy, IdentityOp<Context>).Doc("Y = X.").Inputs({"X"}).Outputs({"Y"}).View();

// Blobs move between devices whenever an operator needs them, so these have nothing more to do.
DOPPIO_SYNONYM(CopyCPUToGPU, Copy);
DOPPIO_SYNONYM(CopyGPUToCPU, Copy);
DOPPIO_SYNONYM(CopyFromCPUInput, Copy);
DOPPIO_SYNONYM(CopyOnDeviceLike, Copy).Inputs({"X", "like"});
DOPPIO_SYNONYM(EnsureCPUOutput, Copy);
DOPPIO_SYNONYM(EnsureDense, Copy);

DOPPIO_OPERATOR(StopGradient, IdentityOp<Context>)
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

#define DOPPIO_RESHAPING(Name, doc) \
  DOPPIO_OPERATOR(Name, ReshapingOp<Context, Name>).Doc(doc).Inputs({"X"}).Outputs({"Y"}).View()

DOPPIO_RESHAPING(Flatten, "Makes X a matrix.")
    .Arg("axis", "The axes before this one make the rows. Default 1.");
DOPPIO_RESHAPING(FlattenToVec, "Makes X a vector.");
DOPPIO_RESHAPING(ResizeLike, "Gives X the shape of another tensor.").Inputs({"X", "like"}).Ignores({"axis"});
DOPPIO_RESHAPING(MergeDim, "Merges the first two axes.");
DOPPIO_RESHAPING(PrependDim, "Splits the first axis in two.")
    .Arg("dim_size", "The size of the new first axis.");
DOPPIO_RESHAPING(ExpandDims, "Adds axes of size 1.").Arg("dims", "Their places in Y.");
DOPPIO_RESHAPING(Squeeze, "Drops axes of size 1.").Arg("dims", "Their places in X.");

DOPPIO_OPERATOR(Dropout, DropoutOp<Context>)
    .Doc("At test time, Y = X and the mask is all true. Random dropout is refused.")
    .Inputs({"X"})
    .Outputs({"Y", "[mask]"})
    .Arg("is_test", "Whether this is test time. Default 0.")
    .Arg("ratio", "The share of elements that training drops. Default 0.5.")
    .View();

}  // namespace
}  // namespace doppio
