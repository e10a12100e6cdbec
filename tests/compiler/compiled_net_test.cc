#include "doppio/compiler/arena.h"
#include "doppio/tests/compiler/net_builder.h"
#include "doppio/tests/harness/allocations.h"

namespace doppio::testing {
namespace {

Tensor Floats(const Array& values) { return values.ToTensor(c10::kFloat); }

// A few residual blocks, and a classifier.
NetBuilder SmallResNet() {
  NetBuilder b;
  std::string y = b.Conv("x", 3, 16, 3);
  for (int block = 0; block < 3; ++block) {
    const std::string inner = b.Then("Relu", {b.BatchNorm(b.Conv(y, 16, 32, 3), 32)});
    y = b.Then("Relu", {b.Then("Sum", {y, b.BatchNorm(b.Conv(inner, 32, 16), 16)})});
  }
  y = b.Then("AveragePool",
             {
                 b.Then("MaxPool", {y}, "kernel=2"),
             },
             "global_pooling=1");
  b.Op("Softmax", {b.Then("FC", {y, b.Weight(Normal({5, 16})), b.Weight(Normal({5}))})}, {"y"});
  return b;
}

TEST_P(OnDevice, AnyBlobCanBeAskedFor) {
  const NetBuilder b = SmallResNet();
  for (const OperatorDef& op : b.net.op()) {
    Twins twins(workspace(), device(), b, {{"x"}, {op.output(0)}});
    twins.Feed("x", Normal({2, 3, 7, 6}));
    twins.Run();
  }
}

TEST_P(OnDevice, ABlobThatWasNotKeptIsNeverStale) {
  Twins twins(workspace(), device(), SmallResNet(), {{"x"}, {"y"}});
  twins.Feed("t2", Vector({1}));
  twins.Feed("x", Normal({1, 3, 4, 4}));
  twins.Run();
  EXPECT_REFUSED(twins.workspace().Fetch("t2"), "did not keep the blob 't2'");
}

TEST_P(OnDevice, PlansAreCachedUpToALimit) {
  Twins twins(workspace(), device(), SmallResNet(), {{"x"}, {"y"}}, {.most_plans = 2});
  const auto plans_after = [&](int64_t side) {
    twins.Feed("x", Normal({1, 3, side, side}));
    return twins.Run().plans;
  };
  for (const auto [side, plans] :
       std::vector<std::array<int, 2>>{{4, 1}, {5, 2}, {4, 2}, {6, 3}, {4, 3}, {5, 4}})
    EXPECT_EQ(plans_after(side), plans);
  twins.Feed("w0", Normal({16, 3, 3, 3}));
  EXPECT_EQ(plans_after(5), 5);
}

TEST_P(OnDevice, AFetchedTensorNeverChanges) {
  Twins twins(workspace(), device(), SmallResNet(), {{"x"}, {"y"}});
  std::vector<std::pair<Tensor, std::vector<double>>> fetched;
  for (int run = 0; run < 4; ++run) {
    twins.Feed("x", Normal({1, 3, 4, 4}));
    twins.Run();
    fetched.emplace_back(twins.workspace().Get("y"), Array(twins.workspace().Fetch("y")).values);
  }
  for (const auto& [tensor, values] : fetched) EXPECT_EQ(Array(workspace().To(tensor, kHost)).values, values);
}

TEST_P(OnDevice, ErrorsNameTheOperatorAndLeaveTheNetUsable) {
  NetBuilder b;
  b.Op("Gather", {b.Op("Relu", {"x"}, {"rows"}), "at"}, {"y"});
  CompiledNet net(b.net, workspace(), {{"x", "at"}}, {device()});
  EXPECT_REFUSED(net.Run(), "operator 0, Relu (x -> rows): there is no blob 'x'");
  workspace().Feed("x", Floats(Vector({-1, 2})));
  workspace().Feed("at", Floats(Vector({1})));
  EXPECT_REFUSED(net.Run(), "operator 1, Gather (rows, at -> y): 'at' is float32");
  for (const int32_t at : {1, 2, 1}) {
    workspace().Feed("at", Tensor::Of<int32_t>({1}, at));
    if (at == 2) {
      EXPECT_REFUSED(net.Run(), "operator 1, Gather (rows, at -> y): 'at' holds 2");
      EXPECT_REFUSED(Fetched("y"), "'y'");
    } else {
      net.Run();
      EXPECT_EQ(Fetched("y"), std::vector<double>{2});
    }
  }
  EXPECT_REFUSED(CompiledNet(b.net, workspace(), {}, {}, {.skipped_passes = {"layuot"}}),
                 "did you mean 'layout'");
}

TEST_P(OnDevice, ReplaysSeeNewDataAndBadIndices) {
  NetBuilder b = SmallResNet();
  b.Op("Exp", {b.Then("Gather", {"y", b.Then("Cast", {"at"}, "to=2")})}, {"picked"});
  Twins twins(workspace(), device(), b, {{"x", "at"}, {"y", "picked"}}, {}, /*replays=*/true);
  for (int run = 0; run < 12; ++run) {
    twins.Feed("x", Normal({2, 3, 7, 6}));
    twins.Feed("at", Vector({run == 9 ? 2.0 : run % 2}));
    if (run == 9) {
      EXPECT_REFUSED(twins.compiled().Run(), "Gather");
    } else {
      EXPECT_EQ(twins.Run().changes("replay") > 0, device().is_cuda());
    }
  }
}

TEST_P(OnDevice, NestedNetsAreCompiled) {
  struct Types : Observer {
    Blobs seen;
    void Begin(const Activity& activity) override { seen.push_back(activity.type); }
    void End(const Activity& /*activity*/) override {}
  } types;
  NetBuilder b;
  b.Op("If", {b.Weight(1, c10::kBool)}, {});
  b.Nest("then_net", [&] {
    b.Op("Relu", {b.Then("FC", {"x", b.Weight(Normal({3, 4})), b.Weight(Normal({3}))})}, {"y"});
  });
  Twins twins(workspace(), device(), b, {{"x"}, {"y"}});
  twins.Feed("x", Normal({2, 4}));
  twins.workspace().set_observer(&types);
  twins.Run();
  EXPECT_EQ(types.seen, (Blobs{"If", "FusedFC"}));
}

TEST_P(OnDevice, AnExportedNetHoldsForOtherSizes) {
  NetBuilder b = SmallResNet();
  b.Op("Add", {b.Conv("t1", 16, 16), b.Then("ReduceMean", {"t1"}, "axes=0")},
       {"t1"});  // which broadcasts later
  b.Op("Reshape", {b.Then("Flatten", {"t1"}), b.Then("Shape", {"t1"})}, {"x"});
  Twins twins(workspace(), device(), b, {{"x"}, {"y", "x"}}, {.folds_shapes = false});
  twins.Feed("x", Normal({1, 3, 4, 4}));
  twins.Run();
  const CompiledNet::Optimised optimised = twins.compiled().Export();
  EXPECT_LT(optimised.net.op_size(), b.net.op_size() - 5);
  for (const auto& [name, tensor] : optimised.constants) workspace().Feed(name, tensor);
  for (const auto& [name, tensor] : b.weights) workspace().Feed(name, tensor);
  const Array x = Normal({3, 3, 9, 5});
  twins.Feed("x", x);
  twins.Run();
  workspace().Feed("x", Floats(x));
  workspace().RunNetOnce(optimised.net, device());
  for (const char* name : {"x", "y"})
    ExpectSameNumbers(workspace().Fetch(name), twins.workspace().Fetch(name));
}

TEST(CompiledNet, ASteadyRunAllocatesNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has the allocator";
  NetBuilder b = SmallResNet();
  b.Op("Add", {b.Then("Tanh", {"state"}), b.Weight(1)}, {"state"});
  Workspace workspace(2);
  for (const auto& [name, tensor] : b.weights) workspace.Feed(name, tensor);
  workspace.Feed("state", Floats(Normal({3})));
  CompiledNet net(b.net, workspace, {{"x"}, {"y"}});
  for (const int64_t batch : {1, 9}) {
    const Tensor x = Floats(Normal({batch, 3, 48, 48}));
    Tensor y;
    const auto run_thrice = [&] {
      for (int run = 0; run < 3; ++run) {
        workspace.Feed("x", x);
        net.Run();
        y = workspace.Fetch("y");
      }
    };
    EXPECT_GT(AllocationsOf(run_thrice), 0);
    EXPECT_EQ(AllocationsOf(run_thrice), 0);
  }
}

TEST(Arena, IsTightAndKeepsTheLivingApart) {
  SeedRandom(1);
  for (int draw = 0; draw < 50; ++draw) {
    std::vector<compiler::Lifetime> lifetimes;
    for (int step = 0; step < 100; ++step) {
      const auto steps = static_cast<int>(RandomInt(1, RandomInt(0, 4) == 0 ? 12 : 2));
      lifetimes.push_back({step, step + steps, 64 * RandomInt(1, 1000)});
    }
    const compiler::ArenaSize size = compiler::PackArena(lifetimes);
    EXPECT_LE(size.bytes, 1.15 * size.live_bytes);
    for (const compiler::Lifetime& a : lifetimes) {
      EXPECT_LE(a.offset + a.bytes, size.bytes);
      for (const compiler::Lifetime& b : lifetimes)
        EXPECT_TRUE(&a >= &b || a.last < b.first || a.offset + a.bytes <= b.offset ||
                    b.offset + b.bytes <= a.offset);
    }
  }
}

}  // namespace
}  // namespace doppio::testing
