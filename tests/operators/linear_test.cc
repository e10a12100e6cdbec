#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

Array Times(const Array& a, const Array& b) {
  const Dims dims = {a.dims[0], b.dims[1]};
  return Sum(a.As({dims[0], a.dims[1], 1}) * b, {dims[0], 1, dims[1]}).As(dims);
}

const std::vector<Dims> kProducts = {{1, 1, 1},    {1, 300, 257}, {67, 1, 31}, {64, 40, 96},
                                     {131, 17, 5}, {0, 3, 2},     {3, 2, 0}};

TEST_P(OnDevice, FullyConnected) {
  for (const Dims& sizes : kProducts) {
    const int64_t m = sizes[0], n = sizes[1], k = sizes[2];
    Check("FC")
        .Arg("axis", 2)
        .Input(Normal({m, 1, k, 1}))
        .Input(Normal({n, k}))
        .Input(Normal({n}))
        .Equals([&](const Arrays& in) {
          return Arrays{(Times(in[0].As({m, k}), Permute(in[1], {1, 0})) + in[2]).As({m, 1, n})};
        });
    Check("FCTransposed")
        .Input(Normal({m, k}))
        .Input(Normal({k, n}))
        .Input(Normal({n}))
        .Equals([](const Arrays& in) { return Arrays{Times(in[0], in[1]) + in[2]}; });
  }
  Check("FC")
      .Input(Normal({2, 3}))
      .Input(Normal({4, 5}))
      .Input(Normal({4}))
      .IsRefused("'in0' is float32 [2, 3], but must give 5 values");
}

TEST_P(OnDevice, MatMul) {
  for (const Dims& sizes : kProducts) {
    for (int flips = 0; flips < 4; ++flips) {
      const auto flip = [](const Array& x, int bit) { return bit != 0 ? Permute(x, {1, 0}) : x; };
      Check("MatMul")
          .Arg("trans_a", flips & 1)
          .Arg("trans_b", flips / 2)
          .Input(flip(Normal({sizes[0], sizes[2]}), flips & 1))
          .Input(flip(Normal({sizes[2], sizes[1]}), flips / 2))
          .Equals([&](const Arrays& in) {
            return Arrays{Times(flip(in[0], flips & 1), flip(in[1], flips / 2))};
          });
    }
  }
}

TEST_P(OnDevice, BatchMatMul) {
  const std::vector<std::pair<Dims, Dims>> batches = {
      {{2, 3}, {2, 3}}, {{2, 1}, {1, 3}}, {{2, 3}, {1, 1}}, {{1, 1}, {2, 3}}};
  for (const auto& [of_a, of_b] : batches) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      const Dims swap = {0, 1, 3, 2}, keep = {0, 1, 2, 3};
      const Dims a_axes = transposed % 2 == 1 ? swap : keep, b_axes = transposed / 2 == 1 ? swap : keep;
      Check("BatchMatMul")
          .Arg("broadcast", 1)
          .Arg("trans_a", transposed % 2)
          .Arg("trans_b", transposed / 2)
          .Input(Permute(Normal({of_a[0], of_a[1], 5, 33}), a_axes))
          .Input(Permute(Normal({of_b[0], of_b[1], 33, 18}), b_axes))
          .Equals([&](const Arrays& in) {
            Array a = Permute(in[0], a_axes), b = Permute(in[1], b_axes);
            a.dims.push_back(1);
            b.dims.insert(b.dims.begin() + 2, 1);
            return Arrays{Sum(a * b, {2, 3, 5, 1, 18}).As({2, 3, 5, 18})};
          });
    }
  }
  const Array matrices({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}), vector = Vector({1, 10});
  Check("BatchMatMul").Input(matrices).Input(vector).Gives({{{2, 2}, {21, 43, 65, 87}}});
  Check("BatchMatMul").Input(vector).Input(matrices).Gives({{{2, 2}, {31, 42, 75, 86}}});
  Check("BatchMatMul").Input(vector).Input(vector).Gives({Vector({101})});
  Check("BatchMatMul").Input(matrices).Input(Normal({1, 2, 2})).IsRefused("or broadcast be set");
}

}  // namespace
}  // namespace doppio::testing
