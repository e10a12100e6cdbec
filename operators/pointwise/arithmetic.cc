#include "doppio/operators/pointwise/arithmetic.h"

#include "doppio/core/operator.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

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

template <class Context, class Functor>
class BinaryOp final : public Operator<Context> {
 public:
  explicit BinaryOp(const Arguments& args) : broadcasting_(args) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &a = in[0], &b = in[1];
    a.ExpectType(kNumbers);
    b.ExpectTypeOf(a);
    return {{a.dtype, BroadcastDims(a.dims, broadcasting_.AlignedB(a, b))}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &a = in[0], &b = in[1];
    const Dims aligned = broadcasting_.AlignedB(a, b);
    Dispatch(kNumbers, a.dtype,
             [&]<class T>() { math::Map(context, Functor{}, out[0].as<T>(), a.as<T>(), b.as<T>(aligned)); });
  }

 private:
  Broadcasting broadcasting_;
};

template <class Context>
class SumOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kNumbers);
    for (const Input& term : in) term.ExpectLike(in[0]);
    return {in[0]};
  }

  int64_t Prepare(Context& /*context*/, Inputs in, Outputs /*out*/) override {
    return IsHalf(in[0].dtype) && in.has(2) ? in[0].count() * sizeof(float) : 0;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Output& sum = out[0];
    if (!in.has(1)) return context.Copy(sum.pointer, in[0].pointer, sum.bytes());
    Dispatch(kNumbers, sum.dtype, [&]<class T>() {
      if (!in.has(2)) return math::Map(context, Add{}, sum.as<T>(), in[0].as<T>(), in[1].as<T>());
      // Half types are rounded only once, at the end.
      using Acc = Wide<T>;
      const Span<Acc> partial{kIsHalf<T> ? context.template scratch<Acc>(sum.count()) : sum.data<Acc>(),
                              sum.dims};
      const Span<const Acc> so_far{partial.data, sum.dims};
      math::Map(context, Add{}, partial, in[0].as<T>(), in[1].as<T>());
      for (const Input& term : in.slice(2, in.size() - 3))
        math::Map(context, Add{}, partial, so_far, term.as<T>());
      math::Map(context, Add{}, sum.as<T>(), so_far, in.back().as<T>());
    });
  }
};

DOPPIO_OPERATOR(Add, BinaryOp<Context, Add>).Doc("A + B.").With(Broadcasting::Declare);
DOPPIO_OPERATOR(Sub, BinaryOp<Context, Sub>).Doc("A - B.").With(Broadcasting::Declare);
DOPPIO_OPERATOR(Mul, BinaryOp<Context, Mul>).Doc("A * B.").With(Broadcasting::Declare);
DOPPIO_OPERATOR(Div, BinaryOp<Context, Div>)
    .Doc("A / B. Integers round towards zero, and give 0 when divided by 0.")
    .With(Broadcasting::Declare);

DOPPIO_OPERATOR(Sum, SumOp<Context>)
    .Doc("Adds tensors of one shape.")
    .Inputs({"terms..."})
    .Outputs({"sum"})
    .InPlace(0, 0)
    .InPlace(1, 0);

}  // namespace
}  // namespace doppio
