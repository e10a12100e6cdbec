// Outputs that are large enough for the CPU to write around its caches. Odd sizes misalign the rows.
#include "doppio/tests/harness/operator_check.h"
#include "doppio/utils/math/cpu/simd.h"

namespace doppio::testing {
namespace {

constexpr int64_t kWidth = 4099;
constexpr int64_t kRows = 3600;  // enough for several rows of column sums to a thread
static_assert(kRows * kWidth * 4 >= math::kStreamedBytes);

TEST_P(OnDevice, StreamedOutputs) {
  if (GetParam().cuda) GTEST_SKIP() << "these paths are the CPU's";
  const Array x = Normal({kRows, kWidth});
  const Array row = Normal({kWidth});
  const Array images = x.As({kRows / 6, 6, kWidth});
  const auto check = [&](const std::string& type) { return Check(type).Types({c10::kFloat}); };

  check("Add").Input(x).Input(row).Equals([](const Arrays& in) { return Arrays{in[0] + in[1]}; });
  check("ChannelShuffle").Arg("group", 2).Input(images).Tolerance(0).Equals([](const Arrays& in) {
    return Arrays{Permute(in[0].As({kRows / 6, 2, 3, kWidth}), {0, 2, 1, 3}).As(in[0].dims)};
  });
  check("AffineChannel").Input(images).Input(Normal({6})).Input(Normal({6})).Equals([](const Arrays& in) {
    return Arrays{in[0] * in[1].As({6, 1}) + in[2].As({6, 1})};
  });
  check("LayerNorm")
      .Arg("epsilon", 0.25)
      .Arg("elementwise_affine", true)
      .Input(x)
      .Parameter(row)
      .Parameter(row)
      .Outputs(3)
      .Equals([](const Arrays& in) {
        const Array mean = Mean(in[0], {kRows, 1});
        const Array std = Sqrt(Variance(in[0], {kRows, 1}) + 0.25);
        return Arrays{(in[0] - mean) / std * in[1] + in[2], mean, std};
      })
      .GradientIsRight();
}

}  // namespace
}  // namespace doppio::testing
