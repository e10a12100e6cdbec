// Reductions over any axes, and their gradients.
#include "doppio/utils/math/reduce.h"

#include "doppio/core/operator.h"
#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

using math::Reduction;

class ReducedAxes {
 public:
  explicit ReducedAxes(const Arguments& args)
      : axes_(args.Ints("axes")), keep_(args.Flag("keepdims", true)) {}

  static void Declare(OperatorSchema& schema) {
    schema.Arg("axes", "The axes to reduce, in any order; negative ones count from the back. Default: all.")
        .Arg("keepdims", "Whether reduced axes stay, with size 1. Default 1.");
  }

  // x's dims with 1 where reduced.
  Dims Kept(const Input& x) const { return Select(x, true); }
  TensorType Result(const Input& x) const { return {x.dtype, Select(x, keep_)}; }

  void ExpectResult(const Input& x, const Input& result) const {
    result.ExpectTypeOf(x);
    result.ExpectCount(Product(Kept(x)));
  }

  // One over the number of elements that make one result.
  double Share(const Input& x) const {
    return static_cast<double>(Product(Kept(x))) / static_cast<double>(std::max<int64_t>(x.count(), 1));
  }

 private:
  Dims Select(const Input& x, bool keep) const {
    uint32_t reduced = axes_.empty() ? ~0U : 0;
    for (const int64_t axis : axes_) reduced |= 1U << x.Axis(axis);
    Dims dims;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const bool is_reduced = (reduced >> axis & 1) != 0;
      if (!is_reduced || keep) dims.push_back(is_reduced ? 1 : x.dims[axis]);
    }
    return dims;
  }

  Dims axes_;
  bool keep_;
};

constexpr bool TakesIntegers(Reduction reduction) {
  return reduction == Reduction::kSum || reduction == Reduction::kMax || reduction == Reduction::kMin;
}
template <Reduction kReduction>
constexpr std::conditional_t<TakesIntegers(kReduction), decltype(kNumbers), decltype(kFloats)> kTypesOf{};

template <class Context, Reduction kReduction>
class ReduceOp final : public Operator<Context> {
 public:
  explicit ReduceOp(const Arguments& args) : axes_(args) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kTypesOf<kReduction>);
    return {axes_.Result(in[0])};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Reduce(context, kReduction, in[0].dims, axes_.Kept(in[0]), in[0], out[0]);
  }

 private:
  ReducedAxes axes_;
};

// dx, from dy, x and y.
struct ExtremumGradient {
  template <class T>
  DOPPIO_INLINE T operator()(T dy, T x, T y) const {
    return x == y ? dy : 0;
  }
};

constexpr float kNearZero = 1e-12F;  // Caffe2's threshold for both norms

struct L1Gradient {
  template <class T>
  DOPPIO_INLINE T operator()(T dy, T x, T /*y*/) const {
    return x > kNearZero ? dy : x < -kNearZero ? -dy : 0;
  }
};

struct L2Gradient {
  template <class T>
  DOPPIO_INLINE T operator()(T dy, T x, T y) const {
    const T scaled = dy * x / y;
    return y < kNearZero ? dy : scaled;
  }
};

template <class Context, Reduction kReduction, class Functor = void>
class ReduceGradientOp final : public Operator<Context> {
 public:
  explicit ReduceGradientOp(const Arguments& args) : axes_(args) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[1];
    x.ExpectType(kTypesOf<kReduction>);
    axes_.ExpectResult(x, in[0]);
    axes_.ExpectResult(x, in[2]);
    return {x};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &dy = in[0], &x = in[1], &y = in[2];
    const Dims kept = axes_.Kept(x);
    if constexpr (kReduction == Reduction::kSum) {
      math::Broadcast(context, kept, x.dims, dy, out[0]);
    } else {
      Dispatch(kTypesOf<kReduction>, x.dtype, [&]<class T>() {
        if constexpr (kReduction == Reduction::kMean) {
          math::Map(context, Times{axes_.Share(x)}, out[0].as<T>(), dy.as<T>(kept));
        } else {
          math::Map(context, Functor{}, out[0].as<T>(), dy.as<T>(kept), x.as<T>(), y.as<T>(kept));
        }
      });
    }
  }

 private:
  ReducedAxes axes_;
};

template <class Context>
class MomentsOp final : public Operator<Context> {
 public:
  explicit MomentsOp(const Arguments& args) : axes_(args) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    return {axes_.Result(in[0]), axes_.Result(in[0])};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Moments(context, in[0].dims, axes_.Kept(in[0]), in[0], out[0], out[1]);
  }

 private:
  ReducedAxes axes_;
};

struct MomentsGradient {
  double share;

  template <class T>
  DOPPIO_INLINE T operator()(T dmean, T dvariance, T x, T mean) const {
    return (dmean + 2 * (x - mean) * dvariance) * static_cast<T>(share);
  }
};

template <class Context>
class MomentsGradientOp final : public Operator<Context> {
 public:
  explicit MomentsGradientOp(const Arguments& args) : axes_(args) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[2];
    x.ExpectType(kFloats);
    for (const int index : {0, 1, 3}) axes_.ExpectResult(x, in[index]);
    return {x};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[2];
    const Dims kept = axes_.Kept(x);
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::Map(context, MomentsGradient{axes_.Share(x)}, out[0].as<T>(), in[0].as<T>(kept),
                in[1].as<T>(kept), x.as<T>(), in[3].as<T>(kept));
    });
  }

 private:
  ReducedAxes axes_;
};

#define DOPPIO_REDUCTION(Name, GradientFunctor, doc)                                                      \
  DOPPIO_OPERATOR(Reduce##Name, ReduceOp<Context, Reduction::k##Name>)                                    \
      .Doc(doc)                                                                                           \
      .Inputs({"X"})                                                                                      \
      .Outputs({"Y"})                                                                                     \
      .With(ReducedAxes::Declare);                                                                        \
  DOPPIO_OPERATOR(Reduce##Name##Gradient, ReduceGradientOp<Context, Reduction::k##Name, GradientFunctor>) \
      .Doc("The gradient of Reduce" #Name ".")                                                            \
      .Inputs({"dY", "X", "Y"})                                                                           \
      .Outputs({"dX"})                                                                                    \
      .With(ReducedAxes::Declare);                                                                        \
  DOPPIO_GRADIENT(Reduce##Name) { g.Add("Reduce" #Name "Gradient", {g.GO(0), g.I(0), g.O(0)}, {g.GI(0)}); }

DOPPIO_REDUCTION(Sum, void, "Sums over some axes.")
DOPPIO_REDUCTION(Mean, void, "Averages over some axes.")
DOPPIO_REDUCTION(Max, ExtremumGradient,
                 "The largest value over some axes. NaN wins, and ties all get the gradient.")
DOPPIO_REDUCTION(Min, ExtremumGradient,
                 "The smallest value over some axes. NaN wins, and ties all get the gradient.")
DOPPIO_REDUCTION(L1, L1Gradient, "The sum of absolute values over some axes.")
DOPPIO_REDUCTION(L2, L2Gradient, "The root of the sum of squares over some axes.")

DOPPIO_OPERATOR(Moments, MomentsOp<Context>)
    .Doc(
        "The mean and the biased variance over some axes. The variance is accurate however large the mean "
        "is.")
    .Inputs({"X"})
    .Outputs({"mean", "variance"})
    .With(ReducedAxes::Declare);

DOPPIO_OPERATOR(MomentsGradient, MomentsGradientOp<Context>)
    .Doc("The gradient of Moments.")
    .Inputs({"dmean", "dvariance", "X", "mean"})
    .Outputs({"dX"})
    .With(ReducedAxes::Declare);

DOPPIO_GRADIENT(Moments) { g.Add("MomentsGradient", {g.GO(0), g.GO(1), g.I(0), g.O(0)}, {g.GI(0)}); }

}  // namespace
}  // namespace doppio
