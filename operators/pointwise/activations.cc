#include <numbers>

#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/operators/pointwise/unary_op.h"

namespace doppio {
namespace {

template <class T>
DOPPIO_INLINE T SoftplusOf(T x) {
  return Relu{}(x) + std::log1p(math::Exp(-std::abs(x)));
}

struct Rectifier : Relu {
  static void State(Facts& facts) {
    facts.affine = Affine();
    facts.limits = math::kRelu;
  }
};
DOPPIO_OPERATOR(Relu, UnaryOp<Context, Rectifier>).Doc("max(X, 0). NaN stays NaN.").With(DeclareUnary);

DOPPIO_FORMULA(Sigmoid, kFloats, math::Sigmoid(x), "1 / (1 + exp(-X)).");
DOPPIO_FORMULA(Tanh, kFloats, math::Tanh(x), "The hyperbolic tangent.");
DOPPIO_FORMULA(Swish, kFloats, x / (1 + math::Exp(-x)), "X * Sigmoid(X).");
DOPPIO_FORMULA(Softplus, kFloats, SoftplusOf(x), "log(1 + exp(X)), which does not overflow.");
DOPPIO_FORMULA(Softsign, kFloats, x / (1 + std::abs(x)), "X / (1 + |X|).");
DOPPIO_FORMULA(Mish, kFloats, math::Tanh(SoftplusOf(x)) * x, "X * Tanh(Softplus(X)).");

struct LeakyRelu {
  float alpha;

  static LeakyRelu From(const Arguments& args) { return {args.Float32("alpha", 0.01F)}; }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x < 0 ? alpha * x : x;
  }
};
DOPPIO_UNARY(LeakyRelu, "X, or alpha * X where X is negative.").Arg("alpha", "Default 0.01.");

struct ThresholdedRelu {
  float alpha;

  static ThresholdedRelu From(const Arguments& args) { return {args.Float32("alpha", 1)}; }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x <= alpha ? 0 : x;
  }
};
DOPPIO_UNARY(ThresholdedRelu, "X where it is above alpha, and else 0.").Arg("alpha", "Default 1.");

struct Elu {
  float alpha;
  float scale = 1;

  static Elu From(const Arguments& args) {
    if (args.type() == "Elu") return {args.Float32("alpha", 1)};
    return {args.Float32("alpha", 1.6732632423543772F), args.Float32("scale", 1.0507009873554805F)};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return scale * math::Blend<T>(x < 0, alpha * std::expm1(-std::abs(x)), x);
  }
};
DOPPIO_UNARY(Elu, "X, or alpha * (exp(X) - 1) where X is negative.").Arg("alpha", "Default 1.");
DOPPIO_OPERATOR(Selu, UnaryOp<Context, Elu>)
    .Doc("scale * Elu(X).")
    .With(DeclareUnary)
    .Arg("alpha", "Default 1.67326.")
    .Arg("scale", "Default 1.0507.");

// Clamps slope * x + shift.
struct Clip {
  float low;
  float high;
  float slope = 1;
  float shift = -0.0F;  // which, unlike 0, changes no value

  static Clip From(const Arguments& args) {
    if (args.type() == "ReluN") {
      Enforce(args.Float("n", 6) > 0, "n must be positive");
      return {0, args.Float32("n", 6)};
    }
    if (args.type() == "HardSigmoid") return {0, 1, args.Float32("alpha", 0.2F), args.Float32("beta", 0.5F)};
    return {args.Float32("min", math::kBottom<float>), args.Float32("max", math::kTop<float>)};
  }

  void State(Facts& facts) const {
    if (std::isnan(low) || std::isnan(high)) return;
    facts.affine = {.scale = {slope}, .shift = {shift}};
    const Clip alone{low, high};
    facts.limits = {alone(math::kBottom<float>), alone(math::kTop<float>)};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    constexpr T kLargest = std::numeric_limits<T>::max();
    const T lowered = math::Clamp<T>(slope * x + shift, -kLargest, math::Min<T>(high, kLargest));
    return lowered < low ? low : lowered;
  }
};
DOPPIO_UNARY(Clip, "Holds X between two limits.")
    .Arg("min", "Default: the lowest finite value.")
    .Arg("max", "Default: the largest finite value.");
DOPPIO_OPERATOR(ReluN, UnaryOp<Context, Clip>)
    .Doc("Holds X between 0 and n.")
    .With(DeclareUnary)
    .Arg("n", "Default 6.");
DOPPIO_OPERATOR(HardSigmoid, UnaryOp<Context, Clip>)
    .Doc("Holds alpha * X + beta between 0 and 1.")
    .With(DeclareUnary)
    .Arg("alpha", "Default 0.2.")
    .Arg("beta", "Default 0.5.");

template <bool kFast>
struct Gelu {
  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    constexpr T kRootOfHalf = std::numbers::sqrt2_v<T> / 2;
    if constexpr (kFast) {
      constexpr T kFactor = 4 * kRootOfHalf * std::numbers::inv_sqrtpi_v<T>;  // 2 sqrt(2 / pi)
      return x / (1 + math::Exp(-kFactor * (x + T(0.044715) * x * x * x)));
    } else {
      return x / 2 * (1 + std::erf(x * kRootOfHalf));
    }
  }
};

template <class Context>
class GeluOp final : public Operator<Context> {
 public:
  explicit GeluOp(const Arguments& args) : is_fast_(args.Flag("fast_gelu")), exact_(args), fast_(args) {}

  TensorTypes Infer(Inputs in) const override { return exact_.Infer(in); }
  void State(Inputs in, Facts& facts) const override { exact_.State(in, facts); }

  void Run(Context& context, Inputs in, Outputs out) const override {
    is_fast_ ? fast_.Run(context, in, out) : exact_.Run(context, in, out);
  }

 private:
  bool is_fast_;
  UnaryOp<Context, Gelu<false>> exact_;
  UnaryOp<Context, Gelu<true>> fast_;
};
DOPPIO_OPERATOR(Gelu, GeluOp<Context>)
    .Doc("X times the probability that a standard normal value is below X.")
    .With(DeclareUnary)
    .Arg("fast_gelu", "Whether to use the usual approximation by tanh. Default 0.");

}  // namespace
}  // namespace doppio
