// The pointwise operators beyond plain arithmetic.
#include <cmath>
#include <map>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

using Function = std::function<double(double)>;
using Function2 = std::function<double(double, double)>;

OperatorCheck::Reference Applying(const Function& function) {
  return [function](const Arrays& in) { return Arrays{Map(in[0], function)}; };
}

double SoftplusOf(double x) { return x > 50 ? x : std::log1p(std::exp(x)); }

#define OF_X(formula) [](double x) -> double { return formula; }

TEST_P(OnDevice, FunctionsOfAnyNumber) {
  const std::map<std::string, Function> functions = {
      {"Abs", OF_X(std::abs(x))},
      {"Atan", OF_X(std::atan(x))},
      {"Cbrt", OF_X(std::cbrt(x))},
      {"Ceil", OF_X(std::ceil(x))},
      {"Cos", OF_X(std::cos(x))},
      {"Cosh", OF_X(std::cosh(x))},
      {"Cube", OF_X(std::pow(x, 3))},
      {"Elu", OF_X(x < 0 ? std::exp(x) - 1 : x)},
      {"Erf", OF_X(std::erf(x))},
      {"Exp", OF_X(std::exp(x))},
      {"Floor", OF_X(std::floor(x))},
      {"Gelu", OF_X(std::erfc(-x / std::sqrt(2)) / 2 * x)},
      {"HardSigmoid", OF_X(std::clamp(0.2F * x + 0.5, 0.0, 1.0))},
      {"LeakyRelu", OF_X(x < 0 ? 0.01F * x : x)},
      {"Mish", OF_X(std::tanh(SoftplusOf(x)) * x)},
      {"Negative", OF_X(-x)},
      {"ReluN", OF_X(std::clamp(x, 0.0, 6.0))},
      {"Selu", OF_X(1.05070102F * (x < 0 ? 1.67326319F * (std::exp(x) - 1) : x))},
      {"Sign", OF_X((x > 0) - (x < 0))},
      {"Sin", OF_X(std::sin(x))},
      {"Sinh", OF_X(std::sinh(x))},
      {"Softplus", OF_X(SoftplusOf(x))},
      {"Softsign", OF_X(x / (1 + std::abs(x)))},
      {"Sqr", OF_X(std::pow(x, 2))},
      {"Swish", OF_X(x / (1 + std::exp(-x)))},
      {"ThresholdedRelu", OF_X(x > 1 ? x : 0)},
  };
  for (const auto& [name, function] : functions)
    Check(name).Input(Uniform({3, 1001}, -7, 7)).Equals(Applying(function));
}

TEST_P(OnDevice, FunctionsOfFractions) {
  const std::map<std::string, Function> functions = {
      {"Acos", OF_X(std::acos(x))},   {"Asin", OF_X(std::asin(x))},           {"Log", OF_X(std::log(x))},
      {"Log1p", OF_X(std::log1p(x))}, {"Logit", OF_X(std::log(x / (1 - x)))}, {"Reciprocal", OF_X(1 / x)},
      {"Sqrt", OF_X(std::sqrt(x))},   {"Rsqrt", OF_X(1 / std::sqrt(x))},      {"Tan", OF_X(std::tan(x))},
  };
  for (const auto& [name, function] : functions)
    Check(name).Input(Uniform({1001}, 0.01, 0.99)).Equals(Applying(function));
}

TEST_P(OnDevice, FunctionsWithArguments) {
  const Array x = Normal({700}, 0, 3);
  Check("Clip").Arg("min", -1.0).Arg("max", 0.5).Input(x).Equals(Applying(OF_X(std::clamp(x, -1.0, 0.5))));
  Check("Scale").Arg("scale", -2.5).Input(x).Equals(Applying(OF_X(-2.5 * x)));
  Check("Gelu")
      .Arg("fast_gelu", 1)
      .Input(x)
      .Equals(Applying(OF_X(x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * std::pow(x, 3)))))));
  for (const double exponent : {2.0, -1.0, 0.5, -0.5, 1.75}) {
    Check("Pow").Arg("exponent", exponent).Input(Uniform({99}, 0.1, 4)).Equals(Applying([&](double v) {
      return std::pow(v, exponent);
    }));
  }
  Check("Pow")
      .Input(Array({2, 2}, {2, 3, 4, 5}))
      .Input(Vector({2, -1}))
      .Gives({{{2, 2}, {4, 1.0 / 3, 16, 0.2}}});
  Check("Pow").Input(x).IsRefused("needs the exponent");
  const Array whole = Vector({-7, -6, 0, 7});
  Check("Mod").Arg("divisor", 3).Types({c10::kInt, c10::kLong}).Input(whole).Gives({Vector({-1, 0, 0, 1})});
  Check("Mod")
      .Arg("divisor", -3)
      .Arg("sign_follow_divisor", 1)
      .Types({c10::kInt})
      .Input(whole)
      .Gives({Vector({-1, 0, 0, -2})});
}

TEST_P(OnDevice, FunctionsAtTheExtremes) {
  const Array x = Vector({NAN, 1000, -1000});
  Check("Softplus").Input(x).Gives({Vector({NAN, 1000, 0})});
  Check("Elu").Input(x).Gives({Vector({NAN, 1000, -1})});
  Check("ReluN").Input(x).Gives({Vector({NAN, 6, 0})});
  Check("ReplaceNaN").Arg("value", 2.0).Input(x).Gives({Vector({2, 1000, -1000})});
  Check("IsNaN").Input(x).Gives({Vector({1, 0, 0})});
  Check("Max").Input(Vector({1, 2, NAN})).Input(x).Input(Vector({0, 0, 0})).Gives({Vector({NAN, 1000, NAN})});
}

TEST_P(OnDevice, Combinations) {
  for (int terms = 1; terms <= 4; ++terms) {
    const auto check = [&](const char* name, const Function2& fold, const Function& finish) {
      OperatorCheck combination = Check(name);
      for (int term = 0; term < terms; ++term) combination.Input(Normal({5, 301}, 0));
      combination.Equals([&](const Arrays& in) {
        Array result = in[0];
        for (int term = 1; term < terms; ++term) result = Map(result, in[term], fold);
        return Arrays{Map(result, finish)};
      });
    };
    check("Max", [](double a, double b) { return std::max(a, b); }, OF_X(x));
    check("Min", [](double a, double b) { return std::min(a, b); }, OF_X(x));
    check("SumRelu", std::plus<>(), OF_X(std::max(x, 0.0)));
    check("Mean", std::plus<>(), [&](double sum) { return sum / terms; });
  }
}

TEST_P(OnDevice, ComparisonsAndLogic) {
  const auto check = [&](const char* name, const std::vector<ScalarType>& types, int64_t most,
                         const Function2& function) {
    Check(name)
        .Types(types)
        .Input(Integers({37, 260}, 0, most))
        .Input(Integers({260}, 0, most))
        .Equals([&](const Arrays& in) { return Arrays{Map(in[0], in[1], function)}; });
  };
  const std::vector<ScalarType> all = {c10::kFloat, c10::kHalf, c10::kDouble,
                                       c10::kInt,   c10::kLong, c10::kBool};
  check("EQ", all, 1, std::equal_to<>());
  check("NE", all, 1, std::not_equal_to<>());
  check("LT", all, 1, std::less<>());
  check("LE", all, 1, std::less_equal<>());
  check("GT", all, 1, std::greater<>());
  check("GE", all, 1, std::greater_equal<>());
  check("And", {c10::kBool}, 1, std::bit_and<int>());
  check("Or", {c10::kBool}, 1, std::bit_or<int>());
  check("Xor", {c10::kBool}, 1, std::bit_xor<int>());
  check("BitwiseAnd", {c10::kInt, c10::kLong}, 999, std::bit_and<int>());
  check("BitwiseOr", {c10::kInt, c10::kLong}, 999, std::bit_or<int>());
  check("BitwiseXor", {c10::kInt, c10::kLong}, 999, std::bit_xor<int>());
  Check("Not").Types({c10::kBool}).Input(Integers({9001}, 0, 1)).Equals(Applying(OF_X(1 - x)));
  Check("IsMemberOf")
      .Arg("value", Dims{7, 2})
      .Types({c10::kInt})
      .Input(Vector({2, 3, 7, 9}))
      .Gives({Vector({1, 0, 1, 0})});
  Check("Bucketize")
      .Floats("boundaries", {0, 1, 1, 5})
      .Input(Vector({-1, 0, 1, 2, 9}))
      .Gives({Vector({0, 0, 1, 3, 4})});
}

TEST_P(OnDevice, Choices) {
  const auto choose = [](const Arrays& in) {
    const Array condition = in[0].dims.size() == 1 ? in[0].As({in[0].dims[0], 1}) : in[0];
    return Arrays{condition * in[1] + (1 - condition) * in[2]};
  };
  const Array a = Normal({9, 1000}), b = Normal({9, 1000});
  Check("Where").Input(Integers(a.dims, 0, 1), c10::kBool).Input(a).Input(b).Equals(choose);
  Check("Where")
      .Arg("broadcast_on_rows", 1)
      .Input(Integers({9}, 0, 1), c10::kBool)
      .Input(a)
      .Input(b)
      .Equals(choose);
  Check("Conditional").Input(Integers({9}, 0, 1), c10::kBool).Input(a).Input(b).Equals(choose);
}

TEST_P(OnDevice, Casts) {
  const std::vector<ScalarType> all = {c10::kFloat, c10::kHalf,  c10::kBFloat16, c10::kDouble, c10::kInt,
                                       c10::kLong,  c10::kShort, c10::kChar,     c10::kByte};
  for (const char* to : {"float", "float16", "double", "int32", "int64", "int16", "int8", "uint16", "uint8"})
    Check("Cast").Arg("to", to).Types(all).Input(Integers({700}, 0, 100)).Equals(Applying(OF_X(x)));
  const Array wild = Vector({-2.75, 0, 0.25, NAN, 1e20, -1e20});
  Check("Cast")
      .Arg("to", "int32")
      .Input(wild, c10::kFloat)
      .Gives({Vector({-2, 0, 0, 0, INT32_MAX, INT32_MIN})});
  Check("Cast").Arg("to", "bool").Input(wild, c10::kFloat).Gives({Vector({1, 0, 1, 1, 1, 1})});
  Check("FloatToHalf")
      .Arg("clip", 1)
      .Input(wild, c10::kFloat)
      .Gives({Vector({-2.75, 0, 0.25, NAN, 65504, -65504})});
  Check("HalfToFloat").Input(wild, c10::kHalf).Equals(Applying(OF_X(x)));
}

TEST_P(OnDevice, PointwiseWithParameters) {
  const Array x = Normal({2, 5, 6, 5}, 0), first = Uniform({5}, 0.5, 2), second = Uniform({5}, 0.5, 2);
  for (const bool last : {false, true}) {
    Check("PRelu").Arg("order", last ? "NHWC" : "NCHW").Input(x).Input(first).Equals([&](const Arrays& in) {
      return Arrays{Map(in[0], last ? in[1] : in[1].As({5, 1, 1}),
                        [](double v, double slope) { return v < 0 ? v * slope : v; })};
    });
  }
  Check("NormalizePlanarYUV").Input(x).Input(first).Input(second).Equals([](const Arrays& in) {
    return Arrays{(in[0] - in[1].As({5, 1, 1})) / in[2].As({5, 1, 1})};
  });
  Check("ElementwiseLinear").Arg("axis", 3).Input(x).Input(first).Input(second).Equals([](const Arrays& in) {
    return Arrays{in[0] * in[1] + in[2]};
  });
  Check("BatchBoxCox")
      .Input(Array({1, 2}, {3, 3}))
      .Input(Vector({0, 2}))
      .Input(Vector({1, 2}))
      .Gives({{{1, 2}, {std::log(4), 12}}});
  Check("PRelu").Input(x).Input(Normal({4})).IsRefused("must have 5 elements");
}

}  // namespace
}  // namespace doppio::testing
