#include "doppio/tests/cli/runner.h"

#include <nlohmann/json.hpp>

#include "doppio/core/checkpoint.h"

namespace doppio::testing {
namespace {

TEST_F(Runner, WarnsOfEachForgottenInput) {
  folder_.Write("more.pbtxt", ReadFile(path("init.pbtxt")) + R"(
    op { type: 'GivenTensorFill' output: 'h' arg { name: 'shape' ints: [1, 1] } arg { name: 'values' floats: 0 } })");
  folder_.Write("add.pbtxt", "external_output: 'y' op { type: 'Add' input: ['x', 'h'] output: 'y' }");
  EXPECT_EQ(Shell("doppio run add.pbtxt --init more.pbtxt --input x=x.npy").err,
            "doppio: warning: 'h' looks like the init net's placeholder for an input, and no --input "
            "replaces it\n");
}

TEST_F(Runner, KeepsACheckpointFromItsOutputs) {
  WriteCheckpoint(path("weights"), {{"w", Vector({3, 4}).ToTensor(c10::kFloat)}});
  EXPECT_PRED_FORMAT2(IsSubstring, "would replace a minidb", Shell("doppio run --out weights " + model_).err);
  EXPECT_EQ(Shell("doppio run net.pbtxt --init weights --input x=x.npy").out, "y: float32 [2]\n  15 4\n");
}

TEST_F(Runner, PrintsOrWritesTheOutputs) {
  EXPECT_EQ(Shell("doppio run " + model_).out, "y: float32 [2]\n  10 0\n");
  for (const char* out : {"y.pb", "y.npy"}) {
    EXPECT_EQ(Shell(fmt::format("doppio run {} --out {}", model_, out)).status, 0);
    EXPECT_EQ(ValuesIn(out), (Values{10, 0}));
  }
  EXPECT_EQ(
      Shell("doppio run --fetch x --fetch w " + model_ + " --out all/ --threads 1 --no-optimize").status, 0);
  EXPECT_EQ(ValuesIn("all/x.npy"), (Values{10, -3}));
  EXPECT_EQ(ValuesIn("all/w.npy"), (Values{2, -3}));
}

TEST_F(Runner, TakesAModelFolderAndTensorProtos) {
  folder_.Write("model/predict_net.pb", ReadNet(path("net.pbtxt")).SerializeAsString());
  folder_.Write("model/init_net.pb", ReadNet(path("init.pbtxt")).SerializeAsString());
  WriteTensors(path("in.pb"), {{"x", Array({2}, {1, -1}).ToTensor(c10::kFloat)}});
  EXPECT_EQ(Shell("doppio run model --inputs in.pb").out, "y: float32 [2]\n  2 3\n");
}

TEST_F(Runner, RefusesBadInputInOneSentence) {
  WriteNpy(path("long.npy"), Normal({3}).ToTensor(c10::kFloat));
  WriteNpy(path("double.npy"), Normal({2}).ToTensor(c10::kDouble));
  folder_.Write("odd.pbtxt",
                "external_output: 'a' op { type: 'Foo\\033[2J' input: 'a' } op { type: 'Bar' input: 'b' }");
  ExpectRefusal("net.pbtxt", "net.pbtxt: nothing provides the inputs 'x', 'w'");
  ExpectRefusal("odd.pbtxt",
                R"(the operators 'Foo\x1b[2J', 'Bar', and nothing provides the inputs 'a', 'b')");
  ExpectRefusal("init.pbtxt --init net.pbtxt --fetch w", "swapped");
  ExpectRefusal("net.pbtxt --init init.pbtxt --input x=long.npy",
                "operator 0, Mul (x, w -> x): the shapes [3] and [2]");
  ExpectRefusal("net.pbtxt --init init.pbtxt --input x=double.npy", "'x', which is float64");
  ExpectRefusal("net.pbtxt --init init.pbtxt --input data=x.npy", "it has no input 'data'");
  WriteTensors(path("typo.pb"), {{"X", Normal({2}).ToTensor(c10::kFloat)}});
  ExpectRefusal("net.pbtxt --init init.pbtxt --inputs typo.pb", "it has no input 'X' (did you mean 'x'?)");
  ExpectRefusal("net.pbtxt --init out.pb", "out.pb: the outputs would replace the net");
  ExpectRefusal(folder_.Write("cr.pbtxt", "# A comment\rop { type: 'Relu' }").string(),
                "it has no operators");
  for (const char* out : {"run --out x.npy", "run --fetch x --out .", "bench --trace x.npy"})
    EXPECT_PRED_FORMAT2(IsSubstring, "would replace the input",
                        Shell(fmt::format("doppio {} {}", out, model_)).err);
  ExpectRefusal(model_ + " --fetch z", "nothing makes the output 'z'");
  ExpectRefusal(model_ + " --precision fp16 --no-optimize", "needs the compiler");
  ExpectRefusal(model_ + " --device cuda:99", "was asked for");
}

TEST_F(Runner, KeepsTheOldOutputWhenTheDiskFills) {
  folder_.Write("big.pbtxt", "op { type: 'ConstantFill' output: 'y' arg { name: 'shape' ints: 100000 } }");
  folder_.Write("out.pb", "old");
  const Result result = Shell("ulimit -f 8; doppio run big.pbtxt --out out.pb");
  EXPECT_EQ(result.status, 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "out.pb: cannot write it", result.err);
  EXPECT_EQ(ReadFile(path("out.pb")), "old");
}

TEST_F(Runner, NormsRunOnASmallStack) {
  folder_.Write("norm.pbtxt", "op { type: 'LayerNorm' input: 'x' output: 'y' arg { name: 'axis' i: 0 } }");
  WriteNpy(path("x.npy"), Array({2}, {0, 2000}).ToTensor(c10::kDouble));
  EXPECT_EQ(Shell("ulimit -s 400; doppio run norm.pbtxt --input x=x.npy").out, "y: float64 [2]\n  -1 1\n");
}

TEST_F(Runner, BadUsageExitsWith2) {
  for (const char* arguments : {"", "run", "fly", "run net.pbtxt --device tpu", "run net.pbtxt --input x.npy",
                                "run net.pbtxt --threads 0"}) {
    EXPECT_EQ(Shell(fmt::format("doppio {}", arguments)).status, 2) << arguments;
  }
}

TEST_F(Runner, BenchTimesTheNetAndEachOperator) {
  const auto report = nlohmann::json::parse(Shell("doppio bench --json " + model_).out);
  EXPECT_GT(report.at("median_ms"), 0);
  EXPECT_GT(report.at("first_result_ms"), 0);
  EXPECT_GT(report.at("peak_bytes"), 0);
  EXPECT_EQ(report.at("operators").at(1).at("type"), "Relu");
  EXPECT_PRED_FORMAT2(IsSubstring, "Mul (x, w -> x)", Shell("doppio bench " + model_).out);
}

TEST_F(Runner, CheckTellsRightCasesFromWrongOnes) {
  const auto add_case = [&](const std::string& name, double expected) {
    folder_.Write("cases/" + name + "/net.pbtxt",
                  "op { type: 'ConstantFill' output: 'y' arg { name: 'value' f: 1 } }");
    WriteTensors(path("cases/" + name + "/expected.pb"), {{"y", Array(expected).ToTensor(c10::kFloat)}});
  };
  add_case("right", 1);
  add_case("wrong", 1.01);
  add_case("tolerated", 1.01);
  folder_.Write("cases/tolerated/case.json", R"({"atol": 0.1})");
  for (const char* name : {"refused", "Misnamed"})
    folder_.Write(fmt::format("cases/{}/net.pbtxt", name), "op { type: 'Foo' }");
  folder_.Write("cases/refused/error.txt", "foo\r\n");
  folder_.Write("cases/Misnamed/error.txt", "Misnamed\n");
  const Result result = Shell("doppio check cases");
  EXPECT_EQ(result.status, 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "FAIL cases/wrong: y: 1 of 1 values differ", result.out);
  EXPECT_TRUE(result.out.ends_with("3 passed, 2 failed\n")) << result.out;
}

TEST_F(Runner, OpsListsAndExplains) {
  EXPECT_PRED_FORMAT2(IsSubstring, "\nChannelShuffle ", Shell("doppio ops").out);
  EXPECT_PRED_FORMAT2(IsSubstring, "keepdims", Shell("doppio ops Moments").out);
  EXPECT_PRED_FORMAT2(IsSubstring, "did you mean 'Conv'", Shell("doppio ops conv").err);
}

TEST_F(Runner, KernelBenchTimesAndChecksAList) {
  folder_.Write(
      "list.json",
      R"([{"id": "sum", "op": "ReduceSum", "args": {"axes": [1]}, "inputs": [["X", "float16", [64, 100]]],
                                  "bytes": 12928, "written": 128, "class": "small"}])");
  const auto row = nlohmann::json::parse(Shell("kernel_bench list.json --json --check").out).at(0);
  EXPECT_EQ(row.at("id"), "sum");
  EXPECT_GT(row.at("us"), 0);
  EXPECT_GT(row.at("floor_us"), 0);
  EXPECT_EQ(row.at("right"), true);
}

}  // namespace
}  // namespace doppio::testing
