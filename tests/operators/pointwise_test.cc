#include <cmath>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

TEST_P(OnDevice, Activations) {
  for (const int64_t count : {0, 1, 37, 50001}) {
    Array x = Normal({count}, 0, 4);
    if (count > 5)
      std::copy_n(std::array<double, 5>{NAN, INFINITY, -INFINITY, 200, -200}.begin(), 5, x.values.begin());
    const auto expect = [&](const char* type, double (*function)(double)) {
      Check(type).Input(x).Tolerance(0.5).Equals(
          [&](const Arrays& in) { return Arrays{Map(in[0], function)}; });
    };
    expect("Relu", [](double value) { return value < 0 ? 0 : value; });
    expect("Sigmoid", [](double value) { return 1 / (1 + std::exp(-value)); });
    expect("Tanh", [](double value) { return std::tanh(value); });
  }
}

TEST_P(OnDevice, ArithmeticBroadcasts) {
  std::vector<std::pair<Dims, Dims>> shapes = {{{}, {}},          {{0, 3}, {3}},    {{9000}, {9000}},
                                               {{9000}, {}},      {{3000, 3}, {3}}, {{9, 31, 49}, {31, 1}},
                                               {{300, 64}, {64}}, {{300, 1}, {67}}};
  for (int draw = 0; draw < 30; ++draw) {
    const Dims dims = RandomDims(draw % 6 + 1, 50000);
    auto& [a, b] = shapes.emplace_back(dims, dims);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (RandomInt(0, 1) == 0) (RandomInt(0, 2) == 0 ? a : b)[axis] = 1;
    }
  }
  const std::array<std::pair<const char*, std::function<double(double, double)>>, 4> operators = {
      {{"Add", std::plus<>()},
       {"Sub", std::minus<>()},
       {"Mul", std::multiplies<>()},
       {"Div", std::divides<>()}}};
  for (const auto& [a, b] : shapes) {
    const auto& op = operators[RandomInt(0, 3)];
    Check(op.first)
        .Input(Normal(a, 0, 50))
        .Input(Uniform(b, 1, 9))
        .Types({c10::kFloat, c10::kHalf, c10::kBFloat16, c10::kDouble, c10::kInt, c10::kLong})
        .Equals([&](const Arrays& in) { return Arrays{Map(in[0], in[1], op.second)}; });
  }
  Check("Add")
      .Input(Normal({2, 3}))
      .Input(Normal({4}))
      .IsRefused("the shapes [2, 3] and [4] do not broadcast");
  Check("Add").Input(Normal({2})).Input(Normal({2}), c10::kDouble).IsRefused("'in1' is float64 [2]");
}

TEST_P(OnDevice, LegacyBroadcast) {
  const Array a = Normal({2, 3, 4, 3});
  const auto times = [](const Dims& dims) {
    return [dims](const Arrays& in) { return Arrays{in[0] * in[1].As(dims)}; };
  };
  Check("Mul").Arg("broadcast", 1).Arg("axis", 1).Input(a).Input(Normal({3})).Equals(times({3, 1, 1}));
  Check("Mul").Arg("broadcast", 1).Arg("axis_str", "H").Input(a).Input(Normal({4, 1})).Equals(times({4, 1}));
  Check("Mul").Arg("broadcast", 1).Input(a).Input(Normal({4, 3})).Equals(times({4, 3}));
  Check("Mul").Arg("broadcast", 1).Arg("axis", 2).Input(a).Input(Normal({3})).IsRefused("must line up");
}

TEST_P(OnDevice, IntegerDivisionNeverTraps) {
  Check("Div")
      .Input({{3}, {7, INT32_MIN, -7}})
      .Input({{3}, {0, -1, 2}})
      .Types({c10::kInt})
      .Equals([](const Arrays&) { return Arrays{Array({3}, {0, INT32_MIN, -3})}; });
}

TEST_P(OnDevice, Sum) {
  Check("Sum").Input(Normal({70, 90})).Equals([](const Arrays& in) { return in; });
  Check("Sum")
      .Input(Normal({70, 90}))
      .Input(Normal({70, 90}))
      .Input(Normal({70, 90}))
      .Equals([](const Arrays& in) { return Arrays{in[0] + in[1] + in[2]}; });
  Check("Sum").Input(60000).Input(60000).Input(1).Input(-60000).Types({c10::kHalf}).Equals([](const Arrays&) {
    return Arrays{60001};
  });
  Check("Sum").Input(Normal({2, 3})).Input(Normal({3})).IsRefused("must have the shape of 'in0'");
}

}  // namespace
}  // namespace doppio::testing
