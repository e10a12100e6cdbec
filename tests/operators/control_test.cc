// Nested nets, and other operators on the workspace itself.
#include "doppio/core/net_audit.h"
#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

using Numbers = std::vector<double>;

Tensor Floats(const Array& values) { return values.ToTensor(c10::kFloat); }

TEST_P(OnDevice, WhileRunsUntilItsConditionFails) {
  workspace().Feed("x", Floats(Vector({1})));
  workspace().Feed("limit", Floats(Vector({100})));
  const std::string loop = R"(op { type: 'While' input: 'small'
    arg { name: 'cond_net' n { op { type: 'LT' input: ['x', 'limit'] output: 'small' } } }
    arg { name: 'loop_net' n { op { type: 'Scale' input: 'x' output: 'x' arg { name: 'scale' f: 3 } } } } })";
  for (int run = 0; run < 2; ++run) {
    RunNet(loop);
    EXPECT_EQ(Fetched("x"), Numbers{243});
  }
  const NetDef reads_the_test = ParseNetText(R"(op { type: 'While' input: 'goes'
    arg { name: 'cond_net' n { op { type: 'Not' input: 'done' output: 'goes' } op { type: 'Sqr' input: 'x' output: 'y' } } }
    arg { name: 'loop_net' n { op { type: 'Copy' input: 'y' output: 'x' } } } })");
  EXPECT_EQ(NetAudit().Follow(reads_the_test).missing_blobs, (std::vector<std::string>{"goes", "done", "x"}));
  workspace().Feed("limit", Floats(Vector({1, 2})));
  EXPECT_REFUSED(RunNet(loop), "'small' is bool [2], but must have 1 element");
}

TEST_P(OnDevice, DoSeesOnlyItsBindings) {
  workspace().Feed("x", Floats(Vector({3})));
  workspace().Feed("temporary", Floats(Vector({7})));
  const auto net = [](const char* source) {
    return fmt::format(R"(op {{ type: 'CreateScope' output: 'scope' }}
      op {{ type: 'Do' input: ['x', 'scope'] output: ['y', 'scope']
        arg {{ name: 'inner_blobs' strings: ['out', 'in'] }} arg {{ name: 'outer_blobs_idx' ints: [1, 0] }}
        arg {{ name: 'net' n {{ op {{ type: 'Sqr' input: '{}' output: 'temporary' }}
                               op {{ type: 'Add' input: ['temporary', 'in'] output: 'out' }} }} }} }})",
                       source);
  };
  RunNet(net("in"));
  EXPECT_EQ(Fetched("y"), Numbers{12});
  EXPECT_EQ(Fetched("temporary"), Numbers{7});
  EXPECT_EQ(NetAudit().Follow(ParseNetText(net("in"))).missing_blobs, std::vector<std::string>{"x"});
  EXPECT_REFUSED(RunNet(net("x")), "net: operator 0, Sqr (x -> temporary): there is no blob 'x'");
}

TEST_P(OnDevice, OnnxWhileCarriesAndScans) {
  const std::string loop =
      R"(op { type: 'ONNXWhile' input: ['trips', 'start', 'a0', 'b0'] output: ['a1', 'b1', 'sums']
    arg { name: 'has_trip_count' i: 1 } arg { name: 'has_cond' i: 1 }
    arg { name: 'body' n { external_input: ['i', 'went', 'a', 'b'] external_output: ['goes', 'sum', 'a', 'sum']
      op { type: 'Add' input: ['a', 'b'] output: 'sum' } op { type: 'LT' input: ['i', 'last'] output: 'goes' } } } })";
  workspace().Feed("start", Tensor::Of<bool>({}, true));
  workspace().Feed("last", Tensor::Of<int64_t>({}, 3));
  workspace().Feed("a0", Floats(Vector({1, 10})));
  workspace().Feed("b0", Floats(Vector({0, 0})));
  workspace().Feed("a", Floats(Vector({7})));  // which the body's own hides
  const auto run = [&](int64_t trips) {
    workspace().Feed("trips", Tensor::Of<int64_t>({}, trips));
    RunNet(loop);
    return Fetched("sums");
  };
  EXPECT_EQ(run(99), (Numbers{1, 10, 2, 20, 3, 30, 5, 50}));
  EXPECT_EQ(workspace().Get("sums").dims(), (Dims{4, 2}));
  EXPECT_EQ(Fetched("b1"), (Numbers{3, 30}));
  EXPECT_EQ(run(2), (Numbers{1, 10, 2, 20}));
  EXPECT_EQ(run(0), Numbers{});
  EXPECT_EQ(Fetched("a1"), (Numbers{1, 10}));
  EXPECT_EQ(workspace().FindBlob("sum"), nullptr);
  EXPECT_EQ(Fetched("a"), Numbers{7});
  NetAudit audit;
  audit.Follow(ParseNetText(loop));
  EXPECT_FALSE(audit.Provides("sum"));
}

// state = state + input * (step + 1), with the step net given in `form`.
std::string Recurrence(const char* form, int written_offset = 1) {
  const char* step =
      R"(op { type: "Cast" input: "timestep" output: "t" } op { type: "Mul" input: ["x_t", "t"] output: "more" }
    op { type: "Sum" input: ["before", "more", "x_t"] output: "after" })";
  std::string one_line = step;
  std::ranges::replace(one_line, '\n', ' ');
  return fmt::format(
      R"(op {{ type: 'RecurrentNetwork' input: ['x', 'start'] output: ['all', 'last', 'workspaces']
    arg {{ name: 'recurrent_states' strings: 'states' }} arg {{ name: 'initial_recurrent_state_ids' ints: 1 }}
    arg {{ name: 'link_internal' strings: ['before', 'after', 'x_t'] }} arg {{ name: 'link_offset' ints: [0, {}, 0] }}
    arg {{ name: 'link_external' strings: ['states', 'states', 'x'] }}
    arg {{ name: 'alias_src' strings: ['states', 'states'] }} arg {{ name: 'alias_dst' strings: ['all', 'last'] }}
    arg {{ name: 'alias_offset' ints: [1, -1] }} arg {{ name: 'step_net' {} }} }})",
      written_offset, fmt::format(fmt::runtime(form), one_line));
}

TEST_P(OnDevice, RecurrentNetwork) {
  workspace().Feed("start", Floats(Vector({100})));
  for (const char* form : {"n {{ {} }}", "s: '{}'"}) {
    workspace().Feed("x", Floats({{3, 2, 1}, {1, 10, 2, 20, 3, 30}}));
    RunNet(Recurrence(form));
    EXPECT_EQ(Fetched("all"), (Numbers{101, 110, 105, 150, 114, 240}));
    EXPECT_EQ(Fetched("last"), (Numbers{114, 240}));
    EXPECT_EQ(NetAudit().Follow(ParseNetText(Recurrence(form))).missing_blobs,
              (std::vector<std::string>{"x", "start"}));
  }
  EXPECT_REFUSED(RunNet(Recurrence("n {{ {} }}", 0)), "must write the next row of the state 'states'");
  workspace().Feed("x", Floats(Normal({0, 2, 1})));
  RunNet(Recurrence("n {{ {} }}"));
  EXPECT_EQ(Fetched("all"), Numbers{});
  EXPECT_EQ(Fetched("last"), (Numbers{100, 100}));
}

TEST_P(OnDevice, AliasSharesWritesUntilTheSizeChanges) {
  workspace().Feed("x", Floats(Vector({-1, 2})));
  RunNet("op { type: 'Alias' input: 'x' output: 'y' } op { type: 'AliasWithName' input: 'y' output: 'z' }");
  const Tensor fetched = workspace().Fetch("x");
  RunNet("op { type: 'Relu' input: 'y' output: 'y' }");
  for (const char* name : {"x", "y", "z"}) EXPECT_EQ(Fetched(name), (Numbers{0, 2}));
  EXPECT_EQ(Array(fetched).values, (Numbers{-1, 2}));
  RunNet("op { type: 'SumElements' input: 'y' output: 'y' } op { type: 'Sqr' input: 'z' output: 'z' }");
  EXPECT_EQ(Fetched("y"), Numbers{2});
  EXPECT_EQ(Fetched("x"), (Numbers{0, 4}));
}

TEST_P(OnDevice, Print) {
  workspace().Feed("x\x1b", Floats(Vector({1.5, 2, 3})));
  ::testing::internal::CaptureStderr();
  RunNet(R"(op { type: 'Print' input: 'x\x1b' arg { name: 'limit' i: 2 } })");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "x\\x1b: float32 [3] 1.5 2 ...\n");
}

}  // namespace
}  // namespace doppio::testing
