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

}  // namespace
}  // namespace doppio::testing
