#include "doppio/compiler/predictor.h"

#include <malloc.h>

#include <barrier>
#include <thread>

#include "doppio/tests/compiler/net_builder.h"
#include "doppio/tests/harness/allocations.h"

namespace doppio::testing {
namespace {

constexpr int kThreads = 8;

Tensor Floats(const Array& values) { return values.ToTensor(c10::kFloat); }
SavedModel ModelOf(const NetBuilder& b) { return {.net = b.net, .parameters = b.weights}; }

int64_t BytesInUse() { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); }

void OnThreads(const std::function<void(int)>& body) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread)
    threads.emplace_back([&, thread] { start.arrive_and_wait(), body(thread); });
}

TEST_P(OnDevice, EightThreadsShareAPredictor) {
  NetBuilder b;
  const std::string inner = b.Then("Relu", {b.BatchNorm(b.Conv("x", 8, 16, 3), 16)});
  b.Op("Concat", {b.Conv(inner, 16, 8), b.Conv(inner, 16, 16, 3, 16)}, {"y"});
  std::vector<std::pair<Tensor, NamedTensors>> cases;
  Predictor plain(ModelOf(b), {.device = device(), .optimize = false});
  for (int64_t size = 1; size <= 6; ++size) {
    const Tensor x = Floats(Normal({size % 3 + 1, 8, 2 * size, 9}));
    cases.emplace_back(x, plain.Run({{"x", x}}, {"y", inner}));
  }
  Predictor predictor(ModelOf(b), {.device = device(), .threads = 1, .compile = {.most_plans = 4}});
  OnThreads([&](int thread) {
    for (int call = 0; call < 30; ++call) {
      const auto& [x, expected] = cases[(thread + call * call) % cases.size()];
      const NamedTensors got =
          call % 4 == 0 ? predictor.Run({{"x", x}}, {"y", inner}) : predictor.Run({{"x", x}});
      for (size_t index = 0; index < got.size(); ++index)
        ExpectSameNumbers(got[index].second, expected[index].second);
      if (call == 2 * thread) predictor.ReleaseMemory();
      if (call == 3 * thread) predictor.Feed("w0", Floats(Array(b.weights[0].second)));
    }
  });
}

TEST_P(OnDevice, APredictorsStateIsSharedInTurns) {
  NetBuilder b;
  b.Op("Add", {b.Weight(0), "x"}, {"w0"});
  Predictor predictor(ModelOf(b), {.device = device(), .threads = 1});
  const auto add_one = [&] { return Array(predictor.Run({{"x", Floats(1)}})[0].second).values[0]; };
  OnThreads([&](int /*thread*/) {
    for (int call = 0; call < 10; ++call) add_one();
  });
  EXPECT_EQ(add_one(), 10 * kThreads + 1);
  predictor.Feed("w0", Floats(5));
  EXPECT_EQ(add_one(), 6);
}

TEST(Predictor, ACallSeesNothingOfTheLast) {
  NetBuilder b;
  b.Op("If", {"go"}, {});
  b.Nest("then_net", [&] { b.Op("Mul", {"x", b.Weight(2)}, {"y"}); });
  Predictor predictor(ModelOf(b));
  const auto y_of = [&](bool go, NamedTensors inputs) {
    inputs.emplace_back("go", Tensor::Of<bool>({}, go));
    return Array(predictor.Run(inputs, {"y"})[0].second).values[0];
  };
  EXPECT_EQ(y_of(true, {{"x", Floats(3)}, {"w0", Floats(10)}}), 30);
  EXPECT_EQ(y_of(true, {{"x", Floats(3)}}), 6);
  EXPECT_REFUSED(y_of(false, {{"x", Floats(3)}}), "there is no blob 'y'");
  EXPECT_REFUSED(y_of(true, {}), "there is no blob 'x'");
  EXPECT_REFUSED(y_of(true, {{"X", Floats(3)}}), "no input 'X' (did you mean 'x'?)");
  predictor.Feed("w0", Floats(4));
  EXPECT_EQ(y_of(true, {{"x", Floats(3)}}), 12);
}

TEST(Predictor, NorThroughAScopeOrAnAlias) {
  NetBuilder b;
  b.Op("Do", {"go", "x", b.Then("CreateScope", {})}, {"y", "t1"}, "outer_blobs_idx=0,1,2");
  Argument& names = *b.net.mutable_op(1)->add_arg();
  names.set_name("inner_blobs");
  for (const char* name : {"go", "x", "y"}) names.add_strings(name);
  b.Nest("net", [&] {
    b.Op("If", {"go"}, {});
    b.Nest("then_net", [&] { b.Op("Copy", {"x"}, {"secret"}); });
    b.Op("Copy", {"secret"}, {"y"});
  });
  Predictor scoped(ModelOf(b));
  const auto run = [&](bool go) { scoped.Run({{"go", Tensor::Of<bool>({}, go)}, {"x", Floats(3)}}, {"y"}); };
  run(true);
  EXPECT_REFUSED(run(false), "there is no blob 'secret'");

  NetBuilder other;
  other.Then("Relu", {other.Then("Alias", {"x"})});
  Predictor aliased(ModelOf(other));
  aliased.Run({{"x", Floats(3)}});
  EXPECT_REFUSED(aliased.Run({}), "there is no blob 'x'");
}

TEST(Predictor, KeepsAStateThatWasFed) {
  NetBuilder b;
  b.Op("Add", {"sum", "x"}, {"sum"});
  Predictor predictor(ModelOf(b));
  predictor.Feed("sum", Floats(0));
  for (const double sum : {2, 4})
    EXPECT_EQ(Array(predictor.Run({{"x", Floats(2)}})[0].second).values[0], sum);
}

TEST(Predictor, KeepsOnlyTheEndOfAChainOfConstants) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has the allocator";
  NetBuilder b;
  b.Op("ConstantFill", {}, {"t"}, "shape=16384 value=1.0");
  while (b.net.op_size() < 4000) b.Op("Negative", {"t"}, {"t"});
  b.Op("Add", {"x", "t"}, {"y"});
  Predictor predictor(ModelOf(b));
  const int64_t before = BytesInUse();
  EXPECT_EQ(Array(predictor.Run({{"x", Floats(3)}})[0].second).values[0], 2);
  EXPECT_LT(BytesInUse() - before, 32 << 20);
}

TEST(Predictor, PacksItsWeightsOnceAndCanReleaseThem) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has the allocator";
  constexpr int64_t kChannels = 2048, kBytes = 4 * kChannels * kChannels;
  NetBuilder b;
  b.BatchNorm(b.Conv("x", kChannels, kChannels), kChannels);
  Predictor predictor(ModelOf(b), {.threads = 1});
  const int64_t before = BytesInUse();
  OnThreads([&](int thread) {
    predictor.Run(
        {{"x", Floats(Array({1, kChannels, 1, thread + 1}, std::vector<double>(kChannels * (thread + 1))))}});
  });
  EXPECT_NEAR(BytesInUse() - before, kBytes, kBytes / 2.0);
  predictor.ReleaseMemory();
  EXPECT_LT(BytesInUse() - before, kBytes / 8);
}

}  // namespace
}  // namespace doppio::testing
