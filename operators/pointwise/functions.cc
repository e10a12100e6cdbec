// The functions of one number that are not activations.
#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/operators/pointwise/unary_op.h"

namespace doppio {
namespace {

DOPPIO_FORMULA(Abs, kNumbers, std::abs(x), "|X|.");
DOPPIO_FORMULA(Negative, kNumbers, -x, "-X.");
DOPPIO_FORMULA(Sign, kNumbers, x > 0 ? 1 : x < 0 ? -1 : 0, "1, 0 or -1. NaN gives 0.");
DOPPIO_FORMULA(Sqr, kNumbers, (x) * (x), "The square.");
DOPPIO_FORMULA(Cube, kNumbers, (x) * (x) * (x), "The cube.");
DOPPIO_FORMULA(Sqrt, kFloats, std::sqrt(x), "The square root.");
DOPPIO_FORMULA(Rsqrt, kFloats, math::Rsqrt(x), "1 / sqrt(X).");
DOPPIO_FORMULA(Cbrt, kFloats, std::cbrt(x), "The cube root.");
DOPPIO_FORMULA(Reciprocal, kFloats, 1 / x, "1 / X.");
DOPPIO_FORMULA(Ceil, kFloats, std::ceil(x), "Rounds up.");
DOPPIO_FORMULA(Floor, kFloats, std::floor(x), "Rounds down.");
DOPPIO_FORMULA(Exp, kFloats, math::Exp(x), "The exponential.");
DOPPIO_FORMULA(Log, kFloats, std::log(x), "The natural logarithm.");
DOPPIO_FORMULA(Log1p, kFloats, std::log1p(x), "log(1 + X).");
DOPPIO_FORMULA(Erf, kFloats, std::erf(x), "The error function.");
DOPPIO_FORMULA(Sin, kFloats, std::sin(x), "The sine.");
DOPPIO_FORMULA(Cos, kFloats, std::cos(x), "The cosine.");
DOPPIO_FORMULA(Tan, kFloats, std::tan(x), "The tangent.");
DOPPIO_FORMULA(Asin, kFloats, std::asin(x), "The inverse sine.");
DOPPIO_FORMULA(Acos, kFloats, std::acos(x), "The inverse cosine.");
DOPPIO_FORMULA(Atan, kFloats, std::atan(x), "The inverse tangent.");
DOPPIO_FORMULA(Sinh, kFloats, std::sinh(x), "The hyperbolic sine.");
DOPPIO_FORMULA(Cosh, kFloats, std::cosh(x), "The hyperbolic cosine.");

struct Scale : Times {
  static Scale From(const Arguments& args) { return {{args.Float("scale", 1)}}; }

  void State(Facts& facts) const { facts.affine = {.scale = {factor}}; }
};
DOPPIO_UNARY(Scale, "scale * X.").Arg("scale", "Default 1.");

struct Logit {
  float margin;

  static Logit From(const Arguments& args) {
    const float margin = args.Float32("eps", 1e-6F);
    Enforce(margin > 0 && margin < 0.5, "eps is {}, but must be between 0 and 0.5", margin);
    return {margin};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    const T p = math::Max<T>(math::Min<T>(x, T{1} - margin), margin);
    return std::log(p / (1 - p));
  }
};
DOPPIO_UNARY(Logit, "log(X / (1 - X)).").Arg("eps", "X is first held this far from 0 and 1. Default 1e-6.");

struct ReplaceNaN {
  float value;

  static ReplaceNaN From(const Arguments& args) { return {args.Float32("value", 0)}; }

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return std::isnan(x) ? value : x;
  }
};
DOPPIO_UNARY(ReplaceNaN, "Puts a value in the place of each NaN.").Arg("value", "Default 0.");

}  // namespace
}  // namespace doppio
