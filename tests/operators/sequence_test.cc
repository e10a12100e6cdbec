#include <cmath>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST_P(OnDevice, GatedUnits) {
  constexpr int kSize = 270;
  const Dims dims = {1, 3, kSize};
  const Array lengths = Vector({5, 2, 3}), step = Vector({2});
  for (const bool drops : {false, true}) {
    const auto unless_ended = [&](const Array& before, const std::function<double(const Dims&)>& next) {
      return Array::Generate(dims, [&](const Dims& i) {
        return i[1] != 1 ? next(i) : drops ? 0 : before.at(i);
      });
    };
    Check("LSTMUnit")
        .Arg("drop_states", drops)
        .Arg("forget_bias", 0.5)
        .Input(Normal(dims))
        .Input(Normal(dims))
        .Input(Normal({1, 3, 4 * kSize}))
        .Input(lengths, c10::kInt)
        .Input(step, c10::kInt)
        .Outputs(2)
        .Equals([&](const Arrays& in) {
          const auto gate = [&](const Dims& i, int which) { return in[2](0, i[1], which * kSize + i[2]); };
          const auto cell = [&](const Dims& i) {
            return Sigmoid(gate(i, 1) + 0.5) * in[1].at(i) + Sigmoid(gate(i, 0)) * std::tanh(gate(i, 3));
          };
          return Arrays{
              unless_ended(in[0], [&](const Dims& i) { return Sigmoid(gate(i, 2)) * std::tanh(cell(i)); }),
              unless_ended(in[1], cell)};
        });
    Check("GRUUnit")
        .Arg("drop_states", drops)
        .Input(Normal(dims))
        .Input(Normal({1, 3, 3 * kSize}))
        .Input(lengths, c10::kInt)
        .Input(step, c10::kInt)
        .Equals([&](const Arrays& in) {
          return Arrays{unless_ended(in[0], [&](const Dims& i) {
            return std::lerp(std::tanh(in[1](0, i[1], 2 * kSize + i[2])), in[0].at(i),
                             Sigmoid(in[1](0, i[1], kSize + i[2])));
          })};
        });
  }
  Check("Glu").Arg("dim", 1).Input(Normal({2, 6, 99})).Equals([](const Arrays& in) {
    return Arrays{Array::Generate(
        {2, 3, 99}, [&](const Dims& i) { return in[0].at(i) * Sigmoid(in[0](i[0], i[1] + 3, i[2])); })};
  });
}

TEST_P(OnDevice, SequenceMask) {
  const Array given = Vector({0, 299, 7});
  const std::vector<std::pair<const char*, std::function<bool(int64_t, int64_t)>>> modes = {
      {"sequence", [&](int64_t row, int64_t column) { return column >= given(row); }},
      {"window", [&](int64_t row, int64_t column) { return std::abs(column - given(row)) > 2; }},
      {"upper", std::less<>()},
      {"lower", std::greater<>()},
      {"upperdiag", std::less_equal<>()},
      {"lowerdiag", std::greater_equal<>()}};
  for (const auto& mode : modes) {
    Check("SequenceMask")
        .Arg("mode", mode.first)
        .Arg("batch", 0)
        .Arg("axis", 2)
        .Arg("radius", 2)
        .Input(Normal({2, 3, 300}))
        .Input(given, c10::kInt)
        .Equals([&](const Arrays& in) {
          return Arrays{Array::Generate(
              in[0].dims, [&](const Dims& i) { return mode.second(i[1], i[2]) ? -INFINITY : in[0].at(i); })};
        });
  }
  Check("SequenceMask")
      .Arg("mode", "window")
      .Arg("radius", INT64_MAX)
      .Input(Array({1, 2}, {1, 2}))
      .Input(Vector({1}), c10::kInt)
      .Gives({{{1, 2}, {1, 2}}});
  Check("SequenceMask")
      .Arg("mode", "sequence")
      .Arg("repeat_from_axis", 2)
      .Arg("fill_val", 9.0)
      .Input(Array({1, 2, 2}, {1, 2, 3, 4}))
      .Input(Vector({1}), c10::kInt)
      .Gives({{{1, 2, 2}, {1, 2, 9, 9}}});
}

TEST_P(OnDevice, CTCGreedyDecoder) {
  const Array best({5, 2}, {1, 2, 1, 2, 0, 1, 1, 1, 2, 2});
  const Array scores =
      Array::Generate({5, 2, 3}, [&](const Dims& i) { return best(i[0], i[1]) == i[2] ? 1 : 0; });
  const auto check = [&](double length) -> OperatorCheck {
    return Check("CTCGreedyDecoder")
        .Types({c10::kFloat})
        .Input(scores)
        .Input(Vector({5, length}), c10::kInt)
        .Outputs(2);
  };
  check(3).Gives({Vector({3, 2}), Vector({1, 1, 2, 2, 1})});
  check(0).Arg("merge_repeated", 0).Gives({Vector({4, 0}), Vector({1, 1, 1, 2})});
  check(6).IsRefused("holds 6");
}

TEST_P(OnDevice, CTCBeamSearchDecoder) {
  const std::string net =
      R"(op { type: 'CTCBeamSearchDecoder' input: 'p' output: ['lengths', 'labels', 'chances']
                                  arg { name: 'num_candidates' i: 2 } })";
  // The likeliest path is two blanks, but three paths spell the label.
  workspace().Feed("p", Array({2, 1, 2}, {0.625, 0.375, 0.625, 0.375}).ToTensor(c10::kFloat));
  RunNet(net);
  EXPECT_EQ(Fetched("lengths"), (std::vector<double>{1, 0}));
  EXPECT_EQ(Fetched("labels"), (std::vector<double>{1}));
  EXPECT_EQ(Fetched("chances"), (std::vector<double>{39.0 / 64, 25.0 / 64}));

  // So long that every probability is below what a double holds.
  workspace().Feed("p", Array::Generate({900, 1, 3}, [](const Dims& i) {
                          return i[2] == 1 + i[0] % 2 ? 0.1 : 0.0001;
                        }).ToTensor(c10::kFloat));
  RunNet(net);
  EXPECT_EQ(Fetched("lengths")[0], 900);
}

}  // namespace
}  // namespace doppio::testing
