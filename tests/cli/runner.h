// The binaries, as a user meets them.
#pragma once

#include <sys/wait.h>

#include "doppio/core/files.h"
#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/scratch_folder.h"

namespace doppio::testing {

using ::testing::IsSubstring;
using Values = std::vector<double>;

class Runner : public ::testing::Test {
 protected:
  struct Result {
    int status;
    std::string out;
    std::string err;
  };

  Runner() {
    folder_.Write("init.pbtxt", R"(
      op { type: 'GivenTensorFill' output: 'w' arg { name: 'shape' ints: 2 } arg { name: 'values' floats: [2, -3] } }
      op { type: 'ConstantFill' output: 'x' arg { name: 'shape' ints: 1 } })");
    folder_.Write("net.pbtxt", R"(external_output: 'y'
      op { type: 'Mul' input: ['x', 'w'] output: 'x' } op { type: 'Relu' input: 'x' output: 'y' })");
    WriteNpy(path("x.npy"), Array({2}, {5, 1}).ToTensor(c10::kFloat));
  }

  std::filesystem::path path(const std::string& name) const { return folder_.path() / name; }
  Values ValuesIn(const std::string& name) const { return Array(ReadTensor(path(name))).values; }

  Result Shell(const std::string& command) const {
    const std::string line = fmt::format("cd '{}' && PATH='{}':$PATH && ({}) >stdout 2>stderr",
                                         folder_.path().string(), DOPPIO_BIN_DIR, command);
    const int status = std::system(line.c_str());  // NOLINT(cert-env33-c)
    return {WEXITSTATUS(status), ReadFile(path("stdout")), ReadFile(path("stderr"))};
  }

  // One line on stderr, exit 1, and the old output still there.
  void ExpectRefusal(const std::string& arguments, const std::string& message) const {
    folder_.Write("out.pb", "old");
    const Result result = Shell("doppio run --out out.pb " + arguments);
    EXPECT_EQ(result.status, 1) << arguments;
    EXPECT_PRED_FORMAT2(IsSubstring, message, result.err);
    EXPECT_EQ(std::count(result.err.begin(), result.err.end(), '\n'), 1) << result.err;
    EXPECT_EQ(ReadFile(path("out.pb")), "old");
  }

  const std::string model_ = "net.pbtxt --init init.pbtxt --input x=x.npy";
  ScratchFolder folder_;
};

}  // namespace doppio::testing
