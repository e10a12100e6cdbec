// Tensors of more than 2^31 elements. These tests need 16 GB on the host, so they run only when asked:
//   doppio_tests --gtest_also_run_disabled_tests --gtest_filter='*Huge*'
#include <cmath>

#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

constexpr int64_t kChannels = 6;
constexpr int64_t kArea = 180'000'681;
constexpr int64_t kRow = 59 * 7;
constexpr int64_t kCount = 2 * kChannels * kArea;
static_assert(kCount > INT32_MAX && kArea % kRow == 0);

// Each channel of each image has its own mean, and a variance of 4.
double MeanOf(int64_t image, int64_t channel) { return static_cast<double>(10 * image + channel); }
double ValueAt(int64_t image, int64_t channel, int64_t place) {
  return MeanOf(image, channel) + static_cast<double>(place % 7 - 3);
}

TEST_P(OnDevice, DISABLED_HugeTensors) {
  if (GetParam().cuda && GetParam().multiprocessors <= kFewMultiprocessors)
    GTEST_SKIP() << "one GPU target is enough";
  const auto run = [&](Workspace& in, const std::string& op) {
    in.RunNetOnce(ParseNetText("op {" + op + "}"), device());
  };
  const Array period =
      Array::Generate({2, kChannels, 7}, [](const Dims& at) { return ValueAt(at[0], at[1], at[2]); });
  workspace().Feed("x", period.ToTensor(c10::kHalf));
  workspace().Feed("ones", Array({kChannels}, std::vector<double>(kChannels, 1)).ToTensor(c10::kFloat));
  run(workspace(),
      fmt::format(
          "type: 'Tile' input: 'x' output: 'x' arg {{ name: 'axis' i: 2 }} arg {{ name: 'tiles' i: {} }}",
          kArea / 7));

  // Looks at both ends of y, and at a spread of places between.
  const auto expect = [&](const std::string& op, const std::function<double(int64_t)>& expected) {
    const std::unique_ptr<Workspace> scope = workspace().NewChild();
    run(*scope, op);
    const Tensor y = scope->Fetch("y");
    const int64_t count = y.count();
    for (int64_t step = 0; step < std::min<int64_t>(count, 20000); ++step) {
      for (const int64_t index : {step, count - 1 - step, RandomInt(0, count - 1)}) {
        ASSERT_NEAR(y.data<Half>()[index], expected(index), 1e-2) << op << " at " << index;
      }
    }
  };
  const auto image = [](int64_t index) { return index / (kChannels * kArea); };
  const auto channel = [](int64_t index) { return index / kArea % kChannels; };
  const auto value = [&](int64_t index) { return ValueAt(image(index), channel(index), index); };

  expect("type: 'ReduceMean' input: 'x' output: 'y'", [](int64_t) { return 7.5; });
  expect("type: 'ReduceMax' input: 'x' output: 'y' arg { name: 'axes' i: 1 }",
         [](int64_t i) { return ValueAt(i / kArea, kChannels - 1, i); });
  expect("type: 'Moments' input: 'x' output: ['mean', 'y'] arg { name: 'axes' ints: [0, 2] }",
         [](int64_t) { return 29; });
  expect("type: 'InstanceNorm' input: ['x', 'ones', 'ones'] output: 'y'",
         [&](int64_t i) { return (value(i) - MeanOf(image(i), channel(i))) / 2 + 1; });
  expect("type: 'LayerNorm' input: 'x' output: 'y' arg { name: 'axis' i: 0 }",
         [&](int64_t i) { return (value(i) - 7.5) / std::sqrt(29 + 35.0 / 12); });
  expect("type: 'CWiseLinear' input: ['x', 'ones', 'ones'] output: 'y'",
         [&](int64_t i) { return value(i) + 1; });
  expect("type: 'NCHW2NHWC' input: 'x' output: 'y'",
         [&](int64_t i) { return ValueAt(image(i), i % kChannels, i / kChannels); });
  expect("type: 'ChannelShuffle' input: 'x' output: 'y' arg { name: 'group' i: 2 }",
         [&](int64_t i) { return ValueAt(image(i), channel(i) % 2 * 3 + channel(i) / 2, i); });
  expect("type: 'CWiseLinearGradient' input: ['x', 'x', 'ones', 'ones'] output: ['y', 'da', 'db']", value);

  run(workspace(),
      fmt::format("type: 'Reshape' input: 'x' output: ['rows', 'old'] arg {{ name: 'shape' ints: [-1, {}] }}",
                  kRow));
  expect("type: 'LayerNorm' input: 'rows' output: 'y'",
         [&](int64_t i) { return (value(i) - MeanOf(image(i), channel(i))) / 2; });
  expect("type: 'Transpose' input: 'rows' output: 'y'",
         [&](int64_t i) { return value(i % (kCount / kRow) * kRow + i / (kCount / kRow)); });
}

}  // namespace
}  // namespace doppio::testing
