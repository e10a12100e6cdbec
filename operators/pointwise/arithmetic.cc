#include "doppio/operators/pointwise/arithmetic.h"

#include "doppio/operators/pointwise/binary_op.h"

namespace doppio {
namespace {

// With a constant for each channel on one side, these are affine.
template <class Context, class Functor>
class ArithmeticOp final : public BinaryOp<Context, Functor> {
 public:
  using BinaryOp<Context, Functor>::BinaryOp;

  void State(Inputs in, Facts& facts) const override {
    BinaryOp<Context, Functor>::State(in, facts);
    if (in[0].dtype != ScalarType::Float) return;
    facts.adds = std::is_same_v<Functor, Add> && in[0].dims == in[1].dims && facts.aligned[1] == in[1].dims;
    facts.broadcasts = true;
    const int data = in[1].pointer != nullptr ? 0 : 1;
    const Input &x = in[data], &constant = in[1 - data];
    if (constant.pointer == nullptr || BroadcastDims(facts.aligned[0], facts.aligned[1]) != x.dims) return;
    Affine affine{.input = data};
    if (constant.count() != 1) {
      const Dims dims = WithRank(facts.aligned[1 - data], x.rank());
      affine.axis = static_cast<int>(std::ranges::find(dims, constant.count()) - dims.begin());
      if (x.rank() < 2 || (affine.axis != 1 && affine.axis != x.rank() - 1)) return;
    }
    if (Describe(Affine::NumbersOf(constant), affine)) facts.affine = std::move(affine);
  }

 private:
  static bool Describe(Affine::Numbers numbers, Affine& affine) {
    const bool data_is_first = affine.input == 0;
    if constexpr (std::is_same_v<Functor, Add>) {
      affine.shift = std::move(numbers);
    } else if constexpr (std::is_same_v<Functor, Sub>) {
      affine.center = std::move(numbers);
      affine.scale = {data_is_first ? 1.0 : -1.0};
    } else {
      for (double& number : numbers) number = Functor{}(1.0, number);
      affine.scale = std::move(numbers);
    }
    return data_is_first || !std::is_same_v<Functor, Div>;
  }
};

struct Power {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    return std::pow(a, b);
  }
};

struct FixedPower {
  float exponent;

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return std::pow(x, static_cast<T>(exponent));
  }
};

// The exponents that nets use most, which need no logarithm.
struct SimplePower {
  float exponent;

  static bool Serves(float exponent) { return exponent == 2 || exponent == -1 || std::abs(exponent) == 0.5F; }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    if (exponent == 2) return x * x;
    const T base = exponent == -1 ? x : std::sqrt(x);
    return exponent < 0 ? 1 / base : base;
  }
};

template <class Context>
class PowOp final : public BinaryOp<Context, Power, decltype(kFloats)> {
  using Binary = BinaryOp<Context, Power, decltype(kFloats)>;

 public:
  explicit PowOp(const Arguments& args) : Binary(args), exponent_(args.Float32("exponent", 0)) {
    Enforce(args.Has("exponent") == (args.inputs() == 1),
            "it needs the exponent either as an argument or as an input");
  }

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    return in.has(1) ? Binary::Infer(in) : TensorTypes{in[0]};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    if (in.has(1)) return Binary::Run(context, in, out);
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      const auto raise = [&](auto functor) { math::Map(context, functor, out[0].as<T>(), in[0].as<T>()); };
      SimplePower::Serves(exponent_) ? raise(SimplePower{exponent_}) : raise(FixedPower{exponent_});
    });
  }

 private:
  float exponent_;
};

struct Mod {
  static constexpr auto kTypes = kIndices;

  int64_t divisor;
  bool follows_divisor;

  static Mod From(const Arguments& args) {
    Enforce(args.Int("divisor", 0) != 0, "it needs a divisor other than 0");
    return {args.Int("divisor", 0), args.Flag("sign_follow_divisor")};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    const int64_t rest = divisor == -1 ? 0 : x % divisor;
    return static_cast<T>(follows_divisor && rest != 0 && (rest > 0) != (divisor > 0) ? rest + divisor
                                                                                      : rest);
  }
};

DOPPIO_OPERATOR(Add, ArithmeticOp<Context, Add>).Doc("A + B.").With(Broadcasting::Declare);
DOPPIO_OPERATOR(Sub, ArithmeticOp<Context, Sub>).Doc("A - B.").With(Broadcasting::Declare);
DOPPIO_OPERATOR(Mul, ArithmeticOp<Context, Mul>).Doc("A * B.").With(Broadcasting::Declare);
DOPPIO_OPERATOR(Div, ArithmeticOp<Context, Div>)
    .Doc("A / B. Integers round towards zero, and give 0 when divided by 0.")
    .With(Broadcasting::Declare);

DOPPIO_OPERATOR(Pow, PowOp<Context>)
    .Doc("A to the power of B.")
    .With(Broadcasting::Declare)
    .Inputs({"A", "[B]"})
    .Arg("exponent", "The exponent, unless it is an input.");

DOPPIO_UNARY(Mod, "The remainder of integers.")
    .Arg("divisor", "What to divide by.")
    .Arg("sign_follow_divisor", "Whether the remainder has the divisor's sign, rather than X's. Default 0.");

}  // namespace
}  // namespace doppio
