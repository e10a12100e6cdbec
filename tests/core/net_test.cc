// The operator contract as the plain Net keeps it, with the awkward kinds of operator.
#include "doppio/core/net.h"

#include "doppio/core/net_audit.h"
#include "doppio/core/operator.h"
#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

using Values = std::vector<double>;

Tensor Floats(const Values& values) {
  return Array({static_cast<int64_t>(values.size())}, values).ToTensor(c10::kFloat);
}
Tensor Bools(const Values& values) { return Array(Floats(values)).ToTensor(c10::kBool); }
Values ValuesOf(Workspace& workspace, const std::string& name) { return Array(workspace.Fetch(name)).values; }

// Has no CUDA kernel, since the tests are compiled for the CPU alone.
class CountElementsOp final : public Operator<CPUContext> {
 public:
  TensorTypes Infer(Inputs /*in*/) const override { return {{c10::kFloat, {1}}}; }
  void Run(CPUContext& /*context*/, Inputs in, Outputs out) const override {
    *out[0].data<float>() = static_cast<float>(in[0].count());
  }
};
DOPPIO_OPERATOR(TestCountElements, CountElementsOp).Doc("For tests.").Inputs({"X"}).Outputs({"count"});

TEST_P(OnDevice, InPlaceUpdatesReuseStorageButSpareEarlierHolders) {
  Net net(ParseNetText("op { type: 'Add' input: ['x', 'x'] output: 'x' }"), workspace(), {device()});
  const Tensor fed = workspace().To(Floats({1, 2}), device());
  workspace().Feed("x", fed);
  net.Run();
  const void* storage = workspace().Get("x").raw_data();
  net.Run();
  EXPECT_EQ(workspace().Get("x").raw_data(), storage);
  const Tensor fetched = workspace().Get("x");
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "x"), (Values{8, 16}));
  EXPECT_EQ(Array(workspace().To(fetched, kHost)).values, (Values{4, 8}));
  EXPECT_EQ(Array(workspace().To(fed, kHost)).values, (Values{1, 2}));
}

TEST_P(OnDevice, AnyOperatorMayOverwriteItsInputAndViewsStayValues) {
  workspace().Feed("x", Floats({1, 2, 3, -4}));
  workspace().RunNetOnce(ParseNetText(R"(
    op { type: 'Reshape' input: 'x' output: 'x' arg { name: 'shape' ints: [2, 2] } }
    op { type: 'Add' input: ['x', 'x'] output: 'y' }
    op { type: 'Flatten' input: 'y' output: 'view' }
    op { type: 'Relu' input: 'y' output: 'y' }
    op { type: 'Transpose' input: 'y' output: 'y' }
    op { type: 'Copy' input: 'y' output: 'z' }
    op { type: 'Sum' input: ['x', 'x', 'y'] output: 'y' })"),
                         device());
  EXPECT_EQ(ValuesOf(workspace(), "view"), (Values{2, 4, 6, -8}));
  EXPECT_EQ(ValuesOf(workspace(), "z"), (Values{2, 6, 4, 0}));
  EXPECT_EQ(ValuesOf(workspace(), "y"), (Values{4, 10, 10, -8}));
}

TEST_P(OnDevice, ShapesFollowTheData) {
  Net net(ParseNetText(R"(
    op { type: 'BooleanMask' input: ['x', 'mask'] output: ['kept', 'indices'] }
    op { type: 'BooleanMask' input: ['x', 'mask'] output: 'alone' }
    op { type: 'ReduceSum' input: 'alone' output: 'sum' }
    op { type: 'Tile' input: ['sum', 'copies'] output: 'tiled' })"),
          workspace(), {device()});
  workspace().Feed("x", Floats({1, 2, 4}));
  const auto run = [&](const Values& mask, double copies) {
    workspace().Feed("mask", Bools(mask));
    workspace().Feed("copies", workspace().To(Array(copies).ToTensor(c10::kInt), device()));
    net.Run();
    return ValuesOf(workspace(), "tiled");
  };
  EXPECT_EQ(run({0, 0, 0}, 1), Values{0});
  EXPECT_EQ(run({1, 1, 1}, 3), (Values{7, 7, 7}));
  EXPECT_EQ(run({1, 0, 1}, 2), (Values{5, 5}));
  EXPECT_EQ(ValuesOf(workspace(), "kept"), (Values{1, 4}));
  EXPECT_EQ(ValuesOf(workspace(), "indices"), (Values{0, 2}));
}

TEST_P(OnDevice, IfBranchesReadAndWriteOuterBlobs) {
  Net net(ParseNetText(R"(op { type: 'If' input: 'go'
    arg { name: 'then_net' n { op { type: 'Mul' input: ['x', 'x'] output: 'x' } } }
    arg { name: 'else_net' n { op { type: 'Add' input: ['x', 'y'] output: 'x' } } } })"),
          workspace(), {device()});
  workspace().Feed("x", Floats({3}));
  workspace().Feed("go", Bools({1}));
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "x"), Values{9});
  workspace().Feed("go", Bools({0}));
  EXPECT_REFUSED(net.Run(),
                 "operator 0, If (go -> ): else_net: operator 0, Add (x, y -> x): there is no blob 'y'");
  workspace().Feed("y", Floats({1}));
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "x"), Values{10});
}

TEST_P(OnDevice, PackedWeightsFollowTheirBlob) {
  Net net(ParseNetText("op { type: 'Conv' input: ['x', 'w'] output: 'y' }"), workspace(), {device()});
  Net twice(ParseNetText("op { type: 'Add' input: ['w', 'w'] output: 'w' }"), workspace(), {device()});
  workspace().Feed("x", Array({1, 1, 1, 2}, {1, 2}).ToTensor(c10::kFloat));
  Tensor weights = Array({1, 1, 1, 1}, {3}).ToTensor(c10::kFloat);
  workspace().Feed("w", weights);
  net.Run();
  *weights.mutable_data<float>() = 5;
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "y"), (Values{3, 6}));
  workspace().Feed("w", std::move(weights));
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "y"), (Values{5, 10}));
  twice.Run();
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "y"), (Values{10, 20}));
}

TEST_P(OnDevice, AFailedOperatorLeavesTheNetUsable) {
  Net net(ParseNetText("op { type: 'ReversePackedSegs' input: ['x', 'n'] output: 'x' }"), workspace(),
          {device()});
  workspace().Feed("x", Array({2, 1, 1}, {1, 2}).ToTensor(c10::kFloat));
  for (const Array& lengths : {Array({1}, {3}), Array({2}, {1, 1})}) {
    workspace().Feed("n", lengths.ToTensor(c10::kInt));
    EXPECT_REFUSED(net.Run(), "operator 0, ReversePackedSegs (x, n -> x): 'n'");
    EXPECT_REFUSED(net.Run(), "'n'");
  }
  workspace().Feed("n", Array({1}, {2}).ToTensor(c10::kInt));
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "x"), (Values{2, 1}));
}

TEST_P(OnDevice, SavedDevicesHoldAndOperatorsWithoutAKernelRunOnTheHost) {
  Net net(ParseNetText(fmt::format(R"(device_option {{ device_type: {} cuda_gpu_id: 0 }}
    op {{ type: 'Relu' input: 'x' output: 'a' }}
    op {{ type: 'TestCountElements' input: 'a' output: 'b' }}
    op {{ type: 'Add' input: ['a', 'b'] output: 'c' }}
    op {{ type: 'Relu' input: 'c' output: 'd' device_option {{}} }})",
                                   device().is_cuda() ? 1 : 0)),
          workspace());
  workspace().Feed("x", Floats({-1, 2}));
  net.Run();
  EXPECT_EQ(ValuesOf(workspace(), "d"), (Values{2, 4}));
  EXPECT_EQ(workspace().Get("c").device(), device());
  EXPECT_EQ(workspace().Get("d").device(), kHost);
  EXPECT_EQ(net.activity(1).fell_back_to_host, device().is_cuda());
}

TEST(Net, AForcedDeviceOverridesSavedOnes) {
  const NetDef def = ParseNetText("op { type: 'ConstantFill' output: 'x' device_option { device_type: 6 } }");
  Workspace workspace;
  EXPECT_REFUSED(workspace.RunNetOnce(def), "saved for device type 6");
  workspace.RunNetOnce(def, kHost);
  EXPECT_EQ(ValuesOf(workspace, "x"), Values{0});
}

TEST(Net, ChecksDefinitionsAgainstSchemas) {
  Workspace workspace;
  const auto build = [&](const char* text) { Net(ParseNetText(text), workspace); };
  EXPECT_REFUSED(build("op { type: 'relu' }"), "there is no operator 'relu' (did you mean 'Relu'?)");
  EXPECT_REFUSED(build("op { type: 'FC' input: 'x' output: 'y' }"), "it has 1 input, but takes (X, W, b)");
  EXPECT_REFUSED(build("op { type: 'Softmax' input: 'x' output: 'y' arg { name: 'axis' s: '1' } }"),
                 "'axis' must be an integer");
  ::testing::internal::CaptureStderr();
  build(
      "op { type: 'ReduceSum' input: 'x' output: 'y' arg { name: 'keepdim' i: 0 } arg { name: 'use_cudnn' i: "
      "1 } }");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(),
            "doppio: warning: ReduceSum has no argument 'keepdim', so it has no effect (did you mean "
            "'keepdims'?)\n");
}

TEST(Workspace, AChildWritesThroughToItsParentsBlobsAndKeepsNewOnes) {
  Workspace parent;
  parent.Feed("shared", Floats({1}));
  const std::unique_ptr<Workspace> child = parent.NewChild();
  child->RunNetOnce(
      ParseNetText("op { type: 'Add' input: ['shared', 'shared'] output: 'own' } op { type: 'Copy' input: "
                   "'own' output: 'shared' }"));
  EXPECT_EQ(ValuesOf(parent, "shared"), Values{2});
  EXPECT_EQ(parent.BlobNames(), std::vector<std::string>{"shared"});
  EXPECT_EQ(child->BlobNames(), (std::vector<std::string>{"own", "shared"}));
  parent.FindOrCreateBlob("note").Set(std::string("text"));
  EXPECT_EQ(*child->FindBlob("note")->Get<std::string>(), "text");
  EXPECT_REFUSED(child->Get("note"), "'note' is not a tensor");
}

TEST(NetAudit, FindsEverythingAtOnceInNestedNetsToo) {
  NetAudit audit;
  audit.Provide("go");
  const NetDef net = ParseNetText(R"(external_input: 'unread'
    op { type: 'Sigmod' input: 'a' output: 'b' arg { name: 'step' n { op { type: 'NeverRuns' } } } }
    op { type: 'If' input: 'go' arg { name: 'then_net' n { op { type: 'Frobnicate' input: ['b', 'c'] output: ['d', 'e'] } } }
      arg { name: 'else_net' n { op { type: 'Relu' input: 'e' output: 'f' } } } }
    op { type: 'Frobnicate' input: ['a', 'd'] })");
  EXPECT_EQ(audit.Follow(net).Describe(),
            "doppio does not have the operators 'Sigmod' (did you mean 'Sigmoid'?), 'Frobnicate', and "
            "nothing provides the inputs 'a', 'c', 'e'");
}

TEST(Gradient, SaysWhatIsMissing) {
  const auto build = [](const char* text) { GradientBuilder(ParseNetText(text).op(0), {"y_grad"}).Build(); };
  EXPECT_REFUSED(build("op { type: 'ChannelStats' input: 'x' output: ['y', 'z'] }"),
                 "ChannelStats has no gradient");
  EXPECT_REFUSED(build("op { type: 'InstanceNorm' input: ['y', 's', 'b'] output: 'y' }"),
                 "'y', which it overwrites");
  EXPECT_REFUSED(build("op { type: 'LayerNorm' input: 'x' output: 'y' }"), "needs its output 1");
}

}  // namespace
}  // namespace doppio::testing
