// Each pass fires, keeps the numbers, and can be switched off.
#include "doppio/tests/compiler/net_builder.h"

namespace doppio::testing {
namespace {

const Dims kImages = {2, 8, 6, 5};

// Expects that many changes, and so many operators left. Without the pass there are no changes.
void ExpectPass(Workspace& workspace, Device device, const NetBuilder& b, const Blobs& outputs,
                const char* pass, int changes, int operators, const Array& x = Normal(kImages)) {
  for (const bool runs : {true, false}) {
    CompileOptions options;
    if (!runs) options.skipped_passes = {pass};
    Twins twins(workspace, device, b, {{"x"}, outputs}, options);
    twins.Feed("x", x);
    CompileReport report = twins.Run();
    EXPECT_EQ(report.changes(pass), runs ? changes : 0);
    EXPECT_TRUE(!runs || report.operators == operators) << report.operators << " operators are left";
  }
}

constexpr int kTransposes = 2;  // before and after the convolutions

TEST_P(OnDevice, ConstantsAndShapesAreFolded) {
  NetBuilder b;
  const std::string weights = b.Then("Transpose", {b.Then("Sqr", {b.Weight(Normal({5, 6}))})});
  const std::string shape = b.Then("Shape", {"x"}, "axes=0,1,3,2");
  const std::string y = b.Then("Reshape", {b.Then("Div", {weights, "x"}), shape});
  ExpectPass(workspace(), device(), b, {y}, "constants", 3, 1);
}

TEST_P(OnDevice, DeadCodeIsDropped) {
  NetBuilder b;
  b.Then("Exp", {b.Then("Tanh", {"x"})});
  b.Op("LRN", {"x"}, {"y", "scale"}, "size=3 alpha=0.1 beta=0.75");
  ExpectPass(workspace(), device(), b, {"y"}, "dead-code", 3, 1);
}

TEST_P(OnDevice, AffineOperatorsFoldIntoWeights) {
  NetBuilder b;
  const auto vector = [&] { return b.Weight(Uniform({8}, 0.5, 2)); };
  std::string y = b.BatchNorm(b.Conv("x", 8, 8, 3), 8);
  y = b.Then("Div", {y, vector()}, "broadcast=1 axis=1");
  y = b.Then("Sub", {b.Weight(Normal({8, 1, 1})), y});
  y = b.Then("AffineChannel", {b.Then("Scale", {y}, "scale=0.5"), vector(), vector()});
  y = b.Then("CWiseLinear", {y, vector(), vector()}, "bias_first=1 relu=1");
  ExpectPass(workspace(), device(), b, {y}, "affine", 6, 1 + kTransposes);

  NetBuilder dense;
  y = dense.BatchNorm(
      dense.Then("FC", {"x", dense.Weight(Normal({7, 240}, 0, 0.1)), dense.Weight(Normal({7}))}), 7);
  ExpectPass(workspace(), device(), dense, {y}, "affine", 1, 1);
}

TEST_P(OnDevice, MergedAffineOperatorsKeepALargeMean) {
  NetBuilder b;
  const std::string one = b.Weight(Uniform({8}, 1, 2)), mean = b.Weight(Uniform({8}, 1e6, 1e6));
  const std::string y = b.Then("Mul", {b.Then("SpatialBN", {"x", one, one, mean, one}, "is_test=1"), one},
                               "broadcast=1 axis=1");
  ExpectPass(workspace(), device(), b, {y}, "affine", 1, 1, Normal(kImages, 1e6));
}

TEST_P(OnDevice, SoDoThoseWhoseSecondHasTheLargeMean) {
  NetBuilder b;
  const std::string one = b.Weight(Vector({1, 1})),
                    halved = b.Then("Mul", {"x", b.Weight(Vector({0.5, 0.5}))});
  const std::string y =
      b.Then("SpatialBN", {halved, one, one, b.Weight(Vector({1e6, 1e6})), b.Weight(Vector({0.01, 0.01}))},
             "is_test=1");
  ExpectPass(workspace(), device(), b, {y}, "affine", 1, 1, {{1, 2}, {2e6, 2e6 + 0.25}});
}

TEST_P(OnDevice, WildAffineOperatorsAreLeftAlone) {
  NetBuilder b;
  const std::string y = b.Then("Mul", {b.Conv("x", 8, 2), b.Weight(Vector({INFINITY, 2}).As({2, 1, 1}))});
  ExpectPass(workspace(), device(), b, {y}, "affine", 0, 2 + kTransposes);
}

TEST_P(OnDevice, EpiloguesAreFused) {
  NetBuilder b;
  std::string y = b.Then("Clip", {b.Conv("x", 8, 8, 3)}, "min=-0.5 max=1.5");
  y = b.Then("Relu", {b.Then("Sum", {b.Conv(y, 8, 8), y})});
  y = b.Then("Relu", {b.Then("GroupNorm", {y, b.Weight(Normal({8})), b.Weight(Normal({8}))}, "group=2")});
  y = b.Then("Relu", {b.Then("Add", {y, b.Then("Negative", {b.Then("Sqr", {y})})})});
  y = b.Then("Relu", {b.Then("LayerNorm", {y})});
  Array x = Normal(kImages);
  x.values[0] = NAN;
  ExpectPass(workspace(), device(), b, {y}, "epilogues", 6, 7 + kTransposes, x);

  NetBuilder dense;
  const std::string product =
      dense.Then("FC", {"x", dense.Weight(Normal({5, 5})), dense.Weight(Normal({5}))}, "axis=3");
  ExpectPass(workspace(), device(), dense, {dense.Then("Relu", {dense.Then("Add", {"x", product})})},
             "epilogues", 2, 1);
}

TEST_P(OnDevice, WhatIsFetchedIsNotFusedAway) {
  NetBuilder b;
  const std::string sums = b.Conv("x", 8, 8);
  ExpectPass(workspace(), device(), b, {sums, b.Then("Relu", {sums})}, "epilogues", 0, 5);
}

TEST_P(OnDevice, AShuffleFoldsIntoTheWeightsAfterIt) {
  NetBuilder b;
  const std::string y =
      b.Conv(b.Conv(b.Then("ChannelShuffle", {b.Conv("x", 8, 12)}, "group=3"), 12, 12, 3, 12), 12, 5, 3);
  ExpectPass(workspace(), device(), b, {y}, "shuffles", 2, 3 + kTransposes);
}

TEST_P(OnDevice, PartsOfOneExampleAreViews) {
  NetBuilder b;
  b.Op("Split", {b.Then("Tanh", {"x"})}, {"left", "right"}, "split=2,6");
  const std::string y = b.Then("Concat", {b.Then("Exp", {"right"}), b.Then("Sqr", {"left"})});
  ExpectPass(workspace(), device(), b, {y}, "views", 4, 3, Normal({1, 8, 6, 5}));
  ExpectPass(workspace(), device(), b, {y}, "views", 0, 5, Normal({1, 8, 3, 3}));  // which would be unaligned
}

TEST_P(OnDevice, AnInputThatDiesIsOverwritten) {
  NetBuilder b;
  const std::string kept = b.Then("Tanh", {"x"});
  const std::string y = b.Then("Exp", {b.Then("Mul", {b.Then("Sqr", {b.Then("Sin", {kept})}), kept})});
  ExpectPass(workspace(), device(), b, {y}, "reuse", 2, 5);
}

TEST_P(OnDevice, ChannelsStayLastBetweenConvolutions) {
  NetBuilder b;
  std::string y = b.Then("MaxPool", {b.Conv("x", 8, 6, 3)}, "kernel=2");
  y = b.Then("Mul", {y, b.Weight(Normal({5, 4}))}, "broadcast=1");
  y = b.Then("Concat", {y, b.Then("PRelu", {y, b.Weight(Normal({6}))})}, "axis=2");
  y = b.Then("NCHW2NHWC", {b.Conv(y, 6, 3)});
  ExpectPass(workspace(), device(), b, {y}, "layout", 7, 7);
}

TEST_P(OnDevice, AGroupedConvolutionGathersShuffledChannels) {
  NetBuilder b;
  const std::string y = b.Conv(b.Then("ChannelShuffle", {b.Conv("x", 8, 30)}, "group=5"), 30, 9, 1, 3);
  ExpectPass(workspace(), device(), b, {y}, "shuffles", 1, 4);
}

TEST_P(OnDevice, ADenseBlockIsOnlyConvolutions) {
  NetBuilder b;
  std::string all = b.Conv("x", 8, 10);
  for (int64_t channels = 10; channels < 25; channels += 5)
    all = b.Then("Concat", {all, b.Conv(b.Then("Relu", {b.BatchNorm(all, channels)}), channels, 5)});
  ExpectPass(workspace(), device(), b, {all}, "prologues", 3, 6);
  ExpectPass(workspace(), device(), b, {all}, "views", 6, 6);
}

TEST_P(OnDevice, LowerPrecisionsStayClose) {
  NetBuilder b;
  std::string y = b.Then("MaxPool", {b.Then("Relu", {b.Conv("x", 8, 24, 3)})}, "kernel=2");
  y = b.Then("Concat", {y, b.Conv(b.Then("Relu", {b.BatchNorm(y, 24)}), 24, 16)});
  y = b.Then("GroupNorm", {b.Conv(y, 40, 40, 3, 40), b.Weight(Normal({40})), b.Weight(Normal({40}))},
             "group=2");
  y = b.Then("Tanh", {b.Then("FC", {y, b.Weight(Normal({9, 800}, 0, 0.02)), b.Weight(Normal({9}, 0))})});
  for (const auto& [name, tensor] : b.weights) workspace().Feed(name, tensor);
  workspace().Feed("x", Normal(kImages).ToTensor(c10::kFloat));
  workspace().RunNetOnce(b.net, device());
  const Array exact(workspace().Fetch(y));
  for (const auto& [precision, unit] :
       {std::pair(Precision::kTf32, 0x1p-11), {Precision::kFp16, 0x1p-11}, {Precision::kBf16, 0x1p-8}}) {
    CompiledNet net(b.net, workspace(), {{"x"}}, {device()}, {.precision = precision});
    net.Run();
    EXPECT_EQ(workspace().Get(y).dtype(), c10::kFloat);
    const Array error = Array(workspace().Fetch(y)) - exact;
    const double relative =
        std::sqrt(Sum(error * error, {1, 1}).values[0] / Sum(exact * exact, {1, 1}).values[0]);
    EXPECT_LT(relative, 6 * unit);
    EXPECT_EQ(relative > unit / 20, !device().is_cpu() || precision != Precision::kTf32);
  }
}

class OnTheCpu : public ::testing::Test {
 protected:
  OnTheCpu() { SeedRandom(1); }

  Workspace workspace_{3};
  NetBuilder b_;
};

TEST_F(OnTheCpu, ABatchRunsInPieces) {
  const std::string inner = b_.Conv("x", 3, 24, 3);
  const std::string y = b_.Then("MaxPool", {b_.Conv(b_.Then("Tanh", {inner}), 24, 7)}, "kernel=3 stride=2");
  for (const Dims& dims : {Dims{7, 3, 61, 59}, Dims{2, 3, 64, 64}, Dims{11, 3, 33, 33}}) {
    Twins twins(workspace_, kHost, b_, {{"x"}, {y, inner}});
    twins.Feed("x", Normal(dims));
    EXPECT_GE(twins.Run().changes("batches"), 5);
  }
}

TEST_F(OnTheCpu, WeightsThatAreFedAreNoBatch) {
  const std::string y =
      b_.Then("Sigmoid", {b_.Then("ConvTranspose", {b_.Then("Relu", {"x"}), "w"}, "kernel=3")});
  Twins twins(workspace_, kHost, b_, {{"x", "w"}, {y}});
  twins.Feed("x", Normal({8, 8, 64, 64}));
  twins.Feed("w", Normal({8, 8, 3, 3}, 0, 0.1));
  EXPECT_EQ(twins.Run().changes("batches"), 0);
}

TEST_F(OnTheCpu, PointwiseOperatorsAreChained) {
  const std::string shifted = b_.Then("Add", {"x", b_.Weight(Normal({37}))}, "broadcast=1");
  const std::string gated = b_.Then("Mul", {shifted, b_.Then("Sigmoid", {shifted})});
  const std::string y = b_.Then("Cast", {b_.Then("GT", {"x", b_.Weight(0.5)}, "broadcast=1")}, "to=2");
  ExpectPass(workspace_, kHost, b_, {gated, y}, "chains", 5, 5, Normal({1, 2001, 37}));
}

}  // namespace
}  // namespace doppio::testing
