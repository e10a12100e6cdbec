// Checks an operator against a float64 reference, on every device and in every type:
//
//   TEST_P(OnDevice, Add) {
//     Check("Add").Input(Normal({3, 5})).Input(Normal({5})).Equals([](const Arrays& in) {
//       return Arrays{in[0] + in[1]};
//     });
//   }
#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "doppio/core/workspace.h"
#include "doppio/proto/netdef.pb.h"
#include "doppio/tests/harness/array.h"

namespace doppio::testing {

class OperatorCheck {
 public:
  using Reference = std::function<Arrays(const Arrays&)>;

  OperatorCheck(Workspace& workspace, Device device, const std::string& type);

  OperatorCheck& Arg(const std::string& name, std::integral auto value) {
    AddArgument(name).set_i(value);
    return *this;
  }
  OperatorCheck& Arg(const std::string& name, double value);
  OperatorCheck& Arg(const std::string& name, const std::string& value);
  OperatorCheck& Arg(const std::string& name, const Dims& values);
  OperatorCheck& Floats(const std::string& name, const std::vector<float>& values);
  OperatorCheck& Engine(const std::string& engine);

  // An input in each of the checked types, or always in one.
  OperatorCheck& Input(Array values, std::optional<ScalarType> dtype = std::nullopt);

  // The same, but beside half-type data it is float32 in some checks.
  OperatorCheck& Parameter(Array values);

  OperatorCheck& Outputs(int count);

  // Default: float32, float16, bfloat16 and float64.
  OperatorCheck& Types(std::vector<ScalarType> types);

  // Multiplies the usual tolerance, which is a few roundings of the output's type. 0 asks for equality.
  OperatorCheck& Tolerance(double factor);

  // The reference gets the inputs as the operator does, after rounding. The operator's outputs start out
  // poisoned and lie between guards. It runs twice and must repeat its bits, and once more in place if its
  // schema allows that.
  OperatorCheck& Equals(const Reference& reference);

  OperatorCheck& Gives(const Arrays& expected) {
    return Equals([&](const Arrays& /*in*/) { return expected; });
  }

  // In float64, the registered gradient of the first `outputs` agrees with central differences along a random
  // direction in each input that has one. In the other types, its operators agree with their float64 selves.
  OperatorCheck& GradientIsRight(int outputs = 1);

  void IsRefused(const std::string& part_of_message);

 private:
  struct Operand {
    Array values;
    std::optional<ScalarType> dtype;
    bool is_parameter = false;
  };

  Argument& AddArgument(const std::string& name);
  std::vector<Tensor> InputsAs(ScalarType dtype) const;
  void CheckAgainstFloat64(const OperatorDef& def, Workspace& values) const;

  Workspace& workspace_;
  Device device_;
  OperatorDef def_;
  std::vector<Operand> inputs_;
  std::vector<ScalarType> types_ = {c10::kFloat, c10::kHalf, c10::kBFloat16, c10::kDouble};
  double tolerance_ = 1;
};

// A GPU is also driven as if it had few multiprocessors, with and without Hopper's features. That way small
// tensors take the kernel paths of large ones, and of older GPUs.
struct Target {
  const char* name;
  bool cuda;
  int multiprocessors;
  bool hopper;
};
inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }
inline constexpr int kFewMultiprocessors = 8;

// Tests of this fixture run once for each Target, and are skipped where it is missing.
class OnDevice : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  Device device() const { return GetParam().cuda ? Device(DeviceType::CUDA, 0) : kHost; }
  Workspace& workspace() { return *workspace_; }
  OperatorCheck Check(const std::string& type) { return {*workspace_, device(), type}; }

  // Runs a text NetDef on this target, and gives a blob's values.
  void RunNet(const std::string& text);
  std::vector<double> Fetched(const std::string& blob) { return Array(workspace_->Fetch(blob)).values; }

 private:
  std::unique_ptr<Workspace> workspace_;
};

// What `body` throws, or nothing.
std::string ErrorOf(const std::function<void()>& body);

#define EXPECT_REFUSED(statement, part_of_message) \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, part_of_message, ::doppio::testing::ErrorOf([&] { statement; }))

}  // namespace doppio::testing
