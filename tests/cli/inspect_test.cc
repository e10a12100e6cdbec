#include "doppio/tests/cli/runner.h"

namespace doppio::testing {
namespace {

constexpr const char* kInit = R"(
  op { type: 'ConstantFill' output: 'data' arg { name: 'shape' ints: 1 } }
  op { type: 'XavierFill' output: 'w' arg { name: 'shape' ints: [8, 3, 3, 3] } }
  op { type: 'ConstantFill' output: 'b' arg { name: 'shape' ints: 8 } })";

TEST_F(Runner, InspectsWithoutRunning) {
  folder_.Write("m/init_net.pbtxt", kInit);
  folder_.Write("m/predict_net.pbtxt", R"(external_input: ['w', 'b', 'data'] external_output: 'y'
    op { type: 'Conv' input: ['data', 'w', 'b'] output: 'c' }
    op { type: 'Shape' input: 'c' output: 's' }
    op { type: 'Reshape' input: ['c', 's'] output: 'y' }
    op { type: 'Save' input: 'y' arg { name: 'db' s: 'saved' } arg { name: 'db_type' s: 'minidb' } })");
  const std::string report = Shell("doppio inspect m --shape data=2,3,102,102").out;
  EXPECT_EQ(
      report.substr(0, report.find("\nOperators")),
      "Inputs\n  data: float32 [2, 3, 102, 102]\nOutputs\n  y: float32 [2, 8, 100, 100]\n"
      "Parameters   224 in 2 tensors, 896 B\nFLOPs        8.64 MFLOP in convolutions and matrix products\n"
      "Memory       640 kB for the blobs that it makes\nUnsupported  none\n");
  EXPECT_FALSE(std::filesystem::exists(path("saved")));
  EXPECT_PRED_FORMAT2(IsSubstring, "data: ?\n", Shell("doppio inspect m").out);
  EXPECT_PRED_FORMAT2(IsSubstring, "must have the 3 channels",
                      Shell("doppio inspect m --shape data=1x4x9x9").out);
  EXPECT_PRED_FORMAT2(IsSubstring, "did you mean 'data'", Shell("doppio inspect m --shape dta=1").err);
}

TEST_F(Runner, InspectListsEveryUnsupportedOperatorAndKeepsNamesAsText) {
  folder_.Write("odd.pbtxt", R"(external_output: 'y'
    op { type: 'Frob' input: 'x' output: 'a"\\n&lt;' } op { type: 'Frob' input: 'a"\\n&lt;' output: 'c' }
    op { type: 'If' input: 'c' arg { name: 'then_net' n { op { type: 'Twiddle' input: 'x' output: 'y' } } } })");
  const Result result = Shell("doppio inspect odd.pbtxt");
  EXPECT_EQ(result.status, 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "Unsupported  Frob (2), Twiddle (1)\n", result.out);
  const std::string graph = Shell("doppio inspect odd.pbtxt --dot").out;
  EXPECT_PRED_FORMAT2(IsSubstring, R"(op0 -> op1 [label="a\"\\n&amp;lt;\n?"];)", graph);
  EXPECT_EQ(std::ranges::count(graph, '{'), 2);
  EXPECT_EQ(std::ranges::count(graph, '}'), 2);
}

}  // namespace
}  // namespace doppio::testing
