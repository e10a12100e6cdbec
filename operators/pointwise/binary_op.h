#pragma once

#include "doppio/operators/pointwise/unary_op.h"

namespace doppio {

// NumPy's rule, or with `broadcast` Caffe2's older one, in which B lines up with a run of A's axes.
class Broadcasting {
 public:
  explicit Broadcasting(const Arguments& args)
      : legacy_(args.Flag("broadcast")), axis_(args.Int("axis", -1)) {
    const std::string letter = args.String("axis_str", "");
    if (!legacy_ || letter.empty()) return;
    const size_t axis = std::string_view(args.ChannelsLast() ? "NHWC" : "NCHW").find(letter);
    Enforce(axis_ == -1, "it takes axis or axis_str, not both");
    Enforce(letter.size() == 1 && axis != std::string_view::npos, "axis_str must be N, C, H or W, not {}",
            Quoted{letter});
    axis_ = static_cast<int64_t>(axis);
  }

  static void Declare(OperatorSchema& schema) {
    schema.Inputs({"A", "B"})
        .Outputs({"C"})
        .Arg("broadcast",
             "Whether B lines up with a run of A's axes. Default 0: both broadcast by NumPy's rule.")
        .Arg("axis", "With broadcast, where that run starts. Default: so that it ends with A's last axis.")
        .Arg("axis_str", "The same as a letter of the order.")
        .Order()
        .Ignores({"use_grad_hack"})
        .InPlace(0, 0)
        .InPlace(1, 0);
  }

  // The dims with which B broadcasts by NumPy's rule.
  Dims AlignedB(const Input& a, const Input& b) const {
    if (!legacy_) return b.dims;
    if (b.count() == 1) return {};
    const int64_t start = axis_ == -1 ? a.rank() - b.rank() : axis_;
    Dims aligned(a.rank(), 1);
    for (int axis = 0; axis < b.rank(); ++axis) {
      if (b.dims[axis] == 1) continue;
      if (start < 0 || start >= a.rank() - axis || a.dims[start + axis] != b.dims[axis]) {
        b.Refuse(fmt::format("line up with {} of {} from axis {}", a.dims, Quoted{a.name}, start));
      }
      aligned[start + axis] = b.dims[axis];
    }
    return aligned;
  }

 private:
  bool legacy_;
  int64_t axis_;
};

// C = functor(A, B), for inputs of one type.
template <class Context, class Functor, class Types = decltype(kNumbers)>
class BinaryOp : public Operator<Context> {
  template <class T>
  using Result = StoredResult<T, std::invoke_result_t<Functor, Wide<T>, Wide<T>>>;

 public:
  explicit BinaryOp(const Arguments& args) : broadcasting_(args) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &a = in[0], &b = in[1];
    a.ExpectType(Types());
    b.ExpectTypeOf(a);
    TensorType c{a.dtype, BroadcastDims(a.dims, broadcasting_.AlignedB(a, b))};
    Dispatch(Types(), a.dtype, [&]<class T>() { c.dtype = kTypeOf<Result<T>>; });
    return {c};
  }

  void State(Inputs in, Facts& facts) const override {
    facts.aligned = {in[0].dims};
    if (in.has(1)) facts.aligned.push_back(broadcasting_.AlignedB(in[0], in[1]));
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &a = in[0], &b = in[1];
    const Dims aligned = broadcasting_.AlignedB(a, b);
    Dispatch(Types(), a.dtype, [&]<class T>() {
      math::Map(context, Functor{}, out[0].as<Result<T>>(), a.as<T>(), b.as<T>(aligned));
    });
  }

 private:
  Broadcasting broadcasting_;
};

}  // namespace doppio
