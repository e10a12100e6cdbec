// The commands that show the compiler's work.
#include <nlohmann/json.hpp>

#include "doppio/core/checkpoint.h"
#include "doppio/tests/cli/runner.h"
#include "doppio/tests/compiler/net_builder.h"

namespace doppio::testing {
namespace {

class CompilerCommands : public Runner {
 protected:
  CompilerCommands() {
    SeedRandom(1);
    b_.Op("Relu", {b_.BatchNorm(b_.Conv("x", 3, 8, 3), 8)}, {"features"});
    WriteNpy(path("x.npy"), Normal({2, 3, 5, 4}).ToTensor(c10::kFloat));
  }

  void Save() {
    folder_.Write("net.pb", b_.net.SerializeAsString());
    WriteCheckpoint(path("weights"), b_.weights);
  }

  NetBuilder b_;
  const std::string saved_ = "net.pb --init weights";
};

TEST_F(CompilerCommands, OptimizeWritesAModelThatGivesTheSame) {
  b_.Op("Gather", {"features", b_.Weight(Vector({1, 0}), c10::kInt)}, {"y"});
  b_.net.add_external_output("y");
  Save();
  const std::string report =
      Shell("doppio optimize --shape x=2,3,9,9 --skip-pass reuse --out fast " + saved_).out;
  EXPECT_PRED_FORMAT2(IsSubstring, "affine           1  ", report);
  EXPECT_PRED_FORMAT2(IsSubstring, "reuse      skipped", report);
  EXPECT_EQ(ReadNet(path("fast/predict_net.pb")).op(1).type(), "FusedConv");
  EXPECT_EQ(ReadNet(path("fast/init_net.pb")).op_size(), 3);
  EXPECT_EQ(Shell("doppio run --input x=x.npy --no-optimize --out old.npy " + saved_).status, 0);
  EXPECT_EQ(Shell("doppio run fast --input x=x.npy --out new.npy").err, "");
  ExpectSameNumbers(ReadTensor(path("new.npy")), ReadTensor(path("old.npy")));
  EXPECT_PRED_FORMAT2(IsSubstring, "a new or empty folder",
                      Shell("doppio optimize fast --input x=x.npy --out fast").err);
}

TEST_F(CompilerCommands, CompareNamesTheFirstOperatorThatGoesWrong) {
  Save();
  const std::string compare = "doppio compare --input x=x.npy " + saved_;
  const Result agreed = Shell(compare);
  EXPECT_EQ(agreed.status, 0);
  EXPECT_PRED_FORMAT2(IsSubstring, "3 results agree", agreed.out);
  EXPECT_PRED_FORMAT2(IsSubstring, "operator 2, FusedConv", Shell(compare + " --tolerance 0").out);

  b_.Then("Exp", {b_.Op("Log", {b_.Then("Negative", {"features"})}, {"bad"})});
  Save();
  const Result failed = Shell(compare);
  EXPECT_EQ(failed.status, 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "operator 4, Log (t3 -> bad): 'bad' has NaN", failed.out);
}

TEST_F(CompilerCommands, BenchWritesATraceInWhichNamesStayText) {
  b_.Op("Tanh", {"features"}, {"\"},\n"});
  Save();
  EXPECT_EQ(Shell("doppio bench --input x=x.npy --trace trace.json " + saved_).status, 0);
  const auto events = nlohmann::json::parse(ReadFile(path("trace.json"))).at("traceEvents");
  EXPECT_EQ(events.at(1).at("name"), "FusedConv");
  EXPECT_EQ(events.at(2).at("args").at("blobs"), "features -> \"},\\x0a");
  EXPECT_GE(events.at(2).at("ts"),
            events.at(1).at("ts").get<double>() + events.at(1).at("dur").get<double>());
  EXPECT_PRED_FORMAT2(IsSubstring, "would replace the net",
                      Shell("doppio bench --trace net.pb " + saved_).err);
}

}  // namespace
}  // namespace doppio::testing
