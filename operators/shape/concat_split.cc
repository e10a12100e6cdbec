#include <algorithm>
#include <numeric>

#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

struct JoinedAxis {
  int64_t axis;
  bool is_new;  // the parts lack it

  explicit JoinedAxis(const Arguments& args)
      : axis(args.Has("axis")      ? args.Int("axis", 0)
             : args.ChannelsLast() ? 3
                                   : 1),
        is_new(args.Has("axis") && args.Flag("add_axis")) {}

  // Returns the axis.
  int State(const Input& x, Facts& facts) const {
    facts.per_example = x.Axis(axis) > 0;
    facts.takes_pitch = x.Axis(axis) == x.rank() - 1;
    return x.Axis(axis);
  }

  static void Declare(OperatorSchema& schema) {
    schema.Arg("axis", "The axis along which the parts lie.")
        .Arg("add_axis",
             "Whether the parts lack that axis. It takes effect only together with axis. Default 0.")
        .Arg("order", "Without axis: NCHW (default) means axis 1, and NHWC axis 3.");
  }
};

// Calls copy(rows, their bytes, a part, its pitch, its place in the whole, the whole's pitch), unless the
// part is in its place already.
template <class Whole, class Parts, class Copy>
void ForEachPart(const Whole& whole, int axis, const Parts& parts, const Copy& copy) {
  if (whole.count() == 0) return;
  const int64_t rows = whole.count(0, axis);
  const auto pitch_of = [&](const auto& operand) {
    return operand.pitch != 0 ? operand.pitch * SizeOf(whole.dtype) : operand.bytes() / rows;
  };
  auto* place = whole.template data<char>();
  for (const auto& part : parts) {
    const int64_t bytes = part.bytes() / rows;
    if (part.pointer != place) copy(rows, bytes, part.pointer, pitch_of(part), place, pitch_of(whole));
    place += bytes;
  }
}

template <class Context>
class ConcatOp final : public Operator<Context> {
 public:
  explicit ConcatOp(const Arguments& args) : joined_(args) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& model = Model(in);
    const int axis = AxisOf(model);
    TensorType whole = model;
    if (joined_.is_new) whole.dims.insert(whole.dims.begin() + axis, 0);
    whole.dims[axis] = 0;
    for (const Input& part : in) {
      part.ExpectTypeOf(model);
      if (IsSkipped(part, model)) continue;
      part.ExpectRank(model.rank(), model.rank());
      Dims expected = model.dims;
      if (!joined_.is_new) expected[axis] = part.dims[axis];
      part.ExpectDims(expected);
      Enforce(!__builtin_add_overflow(whole.dims[axis], SizeAlong(part, model), &whole.dims[axis]),
              "the result is too large");
    }
    return {whole, {ScalarType::Int, {static_cast<int64_t>(in.size())}}};
  }

  void State(Inputs in, Facts& facts) const override {
    facts.has_optional_outputs = true;
    if (joined_.is_new || std::ranges::any_of(in, [](const Input& part) { return part.count() == 0; }))
      return;
    facts.joined_axis = joined_.State(in[0], facts);
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& model = Model(in);
    ForEachPart(
        out[0], AxisOf(model), in,
        [&](int64_t rows, int64_t bytes, const void* part, int64_t part_pitch, void* place, int64_t pitch) {
          math::CopyMatrix(context, rows, bytes, part, part_pitch, place, pitch);
        });
    for (size_t index = 0; out.has(1) && index < in.size(); ++index) {
      out[1].data<int32_t>()[index] = static_cast<int32_t>(SizeAlong(in[index], model));
    }
  }

 private:
  int AxisOf(const Input& part) const {
    if (!joined_.is_new) return part.Axis(joined_.axis);
    if (joined_.axis == part.rank() || joined_.axis == -1) return part.rank();
    return part.Axis(joined_.axis < 0 ? joined_.axis + 1 : joined_.axis);
  }

  // The part that the others must match.
  static const Input& Model(Inputs in) {
    const auto* found =
        std::find_if(in.begin(), in.end(), [](const Input& part) { return part.count() > 0; });
    return found != in.end() ? *found : in[0];
  }

  // As in Caffe2, an empty part may have any shape.
  bool IsSkipped(const Input& part, const Input& model) const {
    return !joined_.is_new && part.count() == 0 && model.count() > 0;
  }

  int64_t SizeAlong(const Input& part, const Input& model) const {
    return joined_.is_new ? 1 : IsSkipped(part, model) ? 0 : part.dims[AxisOf(model)];
  }

  JoinedAxis joined_;
};

template <class Context>
class SplitOp final : public Operator<Context> {
 public:
  explicit SplitOp(const Arguments& args)
      : joined_(args), sizes_(args.Ints("split")), parts_(args.outputs()) {
    Enforce(sizes_.empty() || args.inputs() == 1,
            "it takes the sizes as an argument or as an input, not as both");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    const int axis = x.Axis(joined_.axis);
    Dims sizes = in.has(1) ? in[1].Integers() : sizes_;
    if (sizes.empty()) sizes.assign(parts_, x.dims[axis] / parts_);
    Enforce(sizes.size() == parts_, "it has {} outputs, but the sizes are {}", parts_, sizes);
    if (joined_.is_new) sizes.assign(parts_, 1);
    const auto possible = [&](int64_t size) { return size >= 0 && size <= x.dims[axis]; };
    if (!std::all_of(sizes.begin(), sizes.end(), possible) ||
        std::reduce(sizes.begin(), sizes.end()) != x.dims[axis]) {
      x.Refuse(fmt::format("split into {} along axis {}", sizes, axis));
    }
    TensorTypes types(parts_, x);
    for (int part = 0; part < parts_; ++part) {
      Dims& dims = types[part].dims;
      dims[axis] = sizes[part];
      if (joined_.is_new) dims.erase(dims.begin() + axis);
    }
    return types;
  }

  void State(Inputs in, Facts& facts) const override {
    if (!joined_.is_new && in[0].count() > 0) facts.split_axis = joined_.State(in[0], facts);
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    ForEachPart(
        in[0], in[0].Axis(joined_.axis), out,
        [&](int64_t rows, int64_t bytes, void* part, int64_t part_pitch, const void* place, int64_t pitch) {
          math::CopyMatrix(context, rows, bytes, place, pitch, part, part_pitch);
        });
  }

 private:
  JoinedAxis joined_;
  Dims sizes_;
  int parts_;
};

DOPPIO_OPERATOR(Concat, ConcatOp<Context>)
    .Doc("Joins tensors along one axis.")
    .Inputs({"parts..."})
    .Outputs({"Y", "[sizes]"})
    .With(JoinedAxis::Declare)
    .Ignores({"split", "use_scaling_lengths"})
    .HostOutput(1);
DOPPIO_SYNONYM(DepthConcat, Concat);

DOPPIO_OPERATOR(Split, SplitOp<Context>)
    .Doc("Cuts X into parts along one axis.")
    .Inputs({"X", "[sizes]"})
    .Outputs({"parts..."})
    .With(JoinedAxis::Declare)
    .Arg("split", "The parts' sizes, unless they are an input. Default: equal.")
    .HostInput(1);
DOPPIO_SYNONYM(DepthSplit, Split);

}  // namespace
}  // namespace doppio
