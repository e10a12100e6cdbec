#include "doppio/tests/harness/operator_check.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <sstream>

#include "doppio/core/operator.h"
#include "doppio/core/serialization.h"
#include "doppio/utils/cuda_context.h"

namespace doppio::testing {
namespace {

constexpr int64_t kGuardBytes = 256;
constexpr char kPoison = -1;  // NaN in every floating-point type

Tensor Poisoned(int64_t bytes) {
  Tensor tensor({ScalarType::Byte, {bytes}});
  std::memset(tensor.mutable_raw_data(), kPoison, bytes);
  return tensor;
}

// Takes one operator through its phases by hand, so that its outputs can be guarded.
class GuardedRun {
 public:
  GuardedRun(Workspace& workspace, Device device, const OperatorDef& def, std::vector<Tensor> inputs)
      : workspace_(workspace),
        context_(workspace.context(device)),
        schema_(OperatorSchema::Get(def.type())),
        op_(CreateOperator(def, device.type())),
        inputs_(std::move(inputs)) {
    for (int index = 0; index < def.input_size(); ++index)
      in_.push_back({inputs_[index].type(), def.input(index), inputs_[index].raw_data()});
    const TensorTypes types = op_->Infer(in_);
    for (int index = 0; index < def.input_size(); ++index) {
      if (!schema_.IsHostInput(index, Arguments(def))) inputs_[index] = workspace.To(inputs_[index], device);
      in_[index].pointer = inputs_[index].raw_data();
    }
    for (int index = 0; index < def.output_size(); ++index) out_.push_back({types[index]});
    scratch_bytes_ = op_->PrepareOn(context_, in_, out_);
  }

  // The input that the first output may overwrite, if any.
  std::optional<int> OverwritableInput() const {
    for (int input = 0; input < in_.size(); ++input) {
      if (schema_.AllowsInPlace(input, 0) && inputs_[input].type() == out_[0]) return input;
    }
    return std::nullopt;
  }

  std::vector<Tensor> Run(std::optional<int> overwritten = std::nullopt) {
    context_.ReserveScratch(scratch_bytes_);
    context_.Copy(context_.scratch<char>(scratch_bytes_), Poisoned(scratch_bytes_).raw_data(),
                  scratch_bytes_);
    std::vector<Tensor> buffers;
    for (int index = 0; index < out_.size(); ++index) {
      const Device device = schema_.IsHostOutput(index) ? kHost : context_.device();
      buffers.push_back(workspace_.To(Poisoned(out_[index].bytes() + 2 * kGuardBytes), device));
      out_[index].pointer = static_cast<char*>(buffers.back().mutable_raw_data()) + kGuardBytes;
    }
    const auto outputs = static_cast<int64_t>(out_.size());
    Tensor rows = workspace_.To(Tensor::Of<int64_t>({outputs}, Dims(outputs, -1)), context_.device());
    for (int index = 0; index < outputs; ++index) out_[index].rows = rows.mutable_data<int64_t>() + index;
    std::vector<doppio::Input> in = in_;
    if (overwritten) {
      context_.Copy(out_[0].pointer, in[*overwritten].pointer, out_[0].bytes());
      in[*overwritten].pointer = out_[0].pointer;
    }
    op_->RunOn(context_, in, out_);
    context_.Synchronize();
    Enforce(std::exchange(*context_.index_fault(), {}).kind == IndexFault::kNone, "an index is out of range");

    std::vector<Tensor> results;
    for (int index = 0; index < out_.size(); ++index) {
      const Tensor buffer = workspace_.To(buffers[index], kHost);
      const char* bytes = static_cast<const char*>(buffer.raw_data());
      const int64_t size = out_[index].bytes();
      for (const char* guard : {bytes, bytes + kGuardBytes + size}) {
        EXPECT_EQ(std::count(guard, guard + kGuardBytes, kPoison), kGuardBytes)
            << "a write outside output " << index;
      }
      const int64_t kept = workspace_.To(rows, kHost).data<int64_t>()[index];
      Tensor& result = results.emplace_back(kept < 0 ? out_[index] : out_[index].WithRows(kept));
      std::memcpy(result.mutable_raw_data(), bytes + kGuardBytes, result.type().bytes());
    }
    return results;
  }

 private:
  Workspace& workspace_;
  DeviceContext& context_;
  const OperatorSchema& schema_;
  std::unique_ptr<OperatorBase> op_;
  std::vector<Tensor> inputs_;
  std::vector<doppio::Input> in_;
  std::vector<Output> out_;
  int64_t scratch_bytes_ = 0;
};

double UsualTolerance(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Double: return 1e-11;
    case ScalarType::Float: return 2e-5;
    case ScalarType::Half: return 2e-3;
    case ScalarType::BFloat16: return 1.6e-2;
    default: return 0;
  }
}

// Errors count against an element's size plus the typical one, so that a sum which happens to cancel is no
// failure.
void ExpectClose(const Tensor& tensor, const Array& expected, double factor) {
  ASSERT_EQ(DimsText(tensor.dims()), DimsText(expected.dims));
  const Array got(tensor);
  const Array rounded(expected.ToTensor(tensor.dtype()));
  double squares = 0;
  for (const double value : expected.values) squares += std::isfinite(value) ? value * value : 0;
  const double typical = std::max(std::sqrt(squares / static_cast<double>(expected.values.size())), 0.05);
  const double tolerance = factor * UsualTolerance(tensor.dtype());
  for (size_t i = 0; i < got.values.size(); ++i) {
    const double value = expected.values[i];
    if (got.values[i] == rounded.values[i] || (std::isnan(value) && std::isnan(got.values[i]))) continue;
    if (std::isfinite(value) && std::abs(got.values[i] - value) <= tolerance * (std::abs(value) + typical))
      continue;
    FAIL() << "element " << i << " is " << got.values[i] << ", and should be " << value;
  }
}

void ExpectSameBits(const std::vector<Tensor>& a, const std::vector<Tensor>& b, const char* what) {
  for (size_t index = 0; index < a.size(); ++index) {
    EXPECT_EQ(std::memcmp(a[index].raw_data(), b[index].raw_data(), a[index].type().bytes()), 0) << what;
  }
}

std::string Describe(const OperatorDef& def, const std::vector<Tensor>& inputs) {
  std::string text = def.ShortDebugString() + " on";
  for (const Tensor& input : inputs) text += " " + TypeText(input.type());
  return text;
}

// For racecheck, which is very slow: the device runs each once, in the first two types. With the value K/N,
// N processes share those runs, and this is the Kth.
const char* const kBrief = std::getenv("DOPPIO_TEST_BRIEF");

bool NextRunIsOurs() {
  static int runs = 0;
  int share = 0;
  int shares = 1;
  char slash = 0;
  std::istringstream(kBrief) >> share >> slash >> shares;
  Enforce(1 <= share && share <= shares, "DOPPIO_TEST_BRIEF must be 1, or K/N with K from 1 to N");
  return runs++ % shares == share - 1;
}

void RunAlone(const OperatorDef& def, Workspace& workspace, Device device) {
  NetDef net;
  *net.add_op() = def;
  workspace.RunNetOnce(net, device);
}

double Dot(const Array& a, const Array& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

}  // namespace

OperatorCheck::OperatorCheck(Workspace& workspace, Device device, const std::string& type)
    : workspace_(workspace), device_(device) {
  def_.set_type(type);
  Outputs(1);
}

Argument& OperatorCheck::AddArgument(const std::string& name) {
  def_.add_arg()->set_name(name);
  return *def_.mutable_arg()->rbegin();
}

OperatorCheck& OperatorCheck::Arg(const std::string& name, double value) {
  AddArgument(name).set_f(static_cast<float>(value));
  return *this;
}

OperatorCheck& OperatorCheck::Arg(const std::string& name, const std::string& value) {
  AddArgument(name).set_s(value);
  return *this;
}

OperatorCheck& OperatorCheck::Arg(const std::string& name, const Dims& values) {
  AddArgument(name).mutable_ints()->Assign(values.begin(), values.end());
  return *this;
}

OperatorCheck& OperatorCheck::Floats(const std::string& name, const std::vector<float>& values) {
  AddArgument(name).mutable_floats()->Assign(values.begin(), values.end());
  return *this;
}

OperatorCheck& OperatorCheck::Engine(const std::string& engine) {
  def_.set_engine(engine);
  return *this;
}

OperatorCheck& OperatorCheck::Input(Array values, std::optional<ScalarType> dtype) {
  def_.add_input(fmt::format("in{}", inputs_.size()));
  inputs_.push_back({std::move(values), dtype});
  return *this;
}

OperatorCheck& OperatorCheck::Parameter(Array values) {
  Input(std::move(values));
  inputs_.back().is_parameter = true;
  return *this;
}

OperatorCheck& OperatorCheck::Outputs(int count) {
  def_.clear_output();
  while (def_.output_size() < count) def_.add_output(fmt::format("out{}", def_.output_size()));
  return *this;
}

OperatorCheck& OperatorCheck::Types(std::vector<ScalarType> types) {
  types_ = std::move(types);
  return *this;
}

OperatorCheck& OperatorCheck::Tolerance(double factor) {
  tolerance_ = factor;
  return *this;
}

std::vector<Tensor> OperatorCheck::InputsAs(ScalarType dtype) const {
  const ScalarType of_parameters = RandomInt(0, 1) == 0 ? dtype : WideType(dtype);
  std::vector<Tensor> tensors;
  for (const Operand& input : inputs_) {
    tensors.push_back(
        input.values.ToTensor(input.dtype.value_or(input.is_parameter ? of_parameters : dtype)));
  }
  return tensors;
}

OperatorCheck& OperatorCheck::Equals(const Reference& reference) {
  if (kBrief && types_.size() > 2) types_.resize(2);
  for (const ScalarType dtype : types_) {
    if (kBrief && !NextRunIsOurs()) continue;
    const std::vector<Tensor> inputs = InputsAs(dtype);
    SCOPED_TRACE(Describe(def_, inputs));
    const Arrays expected = reference(Arrays(inputs.begin(), inputs.end()));
    GuardedRun run(workspace_, device_, def_, inputs);
    const std::vector<Tensor> got = run.Run();
    EXPECT_EQ(got.size(), expected.size());
    for (size_t index = 0; index < std::min(got.size(), expected.size()); ++index) {
      SCOPED_TRACE(def_.output(static_cast<int>(index)));
      ExpectClose(got[index], expected[index], tolerance_);
    }
    if (kBrief) continue;
    ExpectSameBits(got, run.Run(), "a second run differs");
    if (const auto input = run.OverwritableInput())
      ExpectSameBits(got, run.Run(input), "a run in place differs");
  }
  return *this;
}

OperatorCheck& OperatorCheck::GradientIsRight(int outputs) {
  const Device in_float64 = kBrief ? kHost : device_;
  const std::unique_ptr<Workspace> values = workspace_.NewChild();
  const std::vector<Tensor> inputs = InputsAs(ScalarType::Double);
  SCOPED_TRACE("the gradient of " + Describe(def_, inputs));
  for (int index = 0; index < def_.input_size(); ++index) values->Feed(def_.input(index), inputs[index]);
  RunAlone(def_, *values, in_float64);

  // The loss is a random weighting of the outputs, so the weights are their gradients.
  Arrays weights;
  GradientBuilder::Names names;
  for (int index = 0; index < outputs; ++index) {
    weights.push_back(Normal(values->Get(def_.output(index)).dims()));
    values->Feed(names.emplace_back(def_.output(index) + "_grad"),
                 weights.back().ToTensor(ScalarType::Double));
  }
  GradientBuilder gradient(def_, names);
  gradient.Build();
  for (const OperatorDef& def : gradient.operators()) {
    CheckAgainstFloat64(def, *values);
    RunAlone(def, *values, in_float64);
  }

  EXPECT_FALSE(gradient.input_gradients()[0].empty());
  for (int index = 0; index < def_.input_size(); ++index) {
    if (gradient.input_gradients()[index].empty()) continue;
    constexpr double kStep = 1e-8;
    const Array x(inputs[index]);
    const Array direction = Normal(x.dims);
    const auto outputs_at = [&](double step) {
      values->Feed(def_.input(index), (x + direction * step).ToTensor(ScalarType::Double));
      RunAlone(def_, *values, in_float64);
      Arrays results;
      for (int output = 0; output < outputs; ++output)
        results.emplace_back(values->Fetch(def_.output(output)));
      return results;
    };
    const Arrays above = outputs_at(kStep);
    const Arrays below = outputs_at(-kStep);
    values->Feed(def_.input(index), inputs[index]);
    double slope = 0;
    for (int output = 0; output < outputs; ++output)
      slope += Dot(above[output] - below[output], weights[output]) / (2 * kStep);
    const Array claimed(values->Fetch(gradient.input_gradients()[index]));
    EXPECT_EQ(DimsText(claimed.dims), DimsText(x.dims));
    EXPECT_NEAR(Dot(claimed, direction), slope, 1e-4 * (1 + std::sqrt(Dot(claimed, claimed))))
        << "for input " << index;
  }
  return *this;
}

void OperatorCheck::CheckAgainstFloat64(const OperatorDef& def, Workspace& values) const {
  OperatorCheck check(workspace_, device_, def.type());
  check.Types(types_).Tolerance(4 * tolerance_);
  const int64_t data_count = Product(inputs_[0].values.dims);
  const bool has_parameters =
      std::any_of(inputs_.begin(), inputs_.end(), [](const Operand& input) { return input.is_parameter; });
  for (const std::string& name : def.input()) {
    const Tensor tensor = values.Fetch(name);
    check.Input(Array(tensor),
                tensor.dtype() == ScalarType::Double ? std::nullopt : std::optional(tensor.dtype()));
    const bool is_data = name == "in0" || name.starts_with("out0");
    check.inputs_.back().is_parameter = has_parameters && !is_data && tensor.count() <= data_count;
  }
  check.def_ = def;
  check.Equals([&](const Arrays& in) {
    const std::unique_ptr<Workspace> exact = workspace_.NewChild();
    for (int index = 0; index < def.input_size(); ++index) {
      exact->Feed(def.input(index),
                  in[index].ToTensor(check.inputs_[index].dtype.value_or(ScalarType::Double)));
    }
    RunAlone(def, *exact, kHost);
    Arrays results;
    for (const std::string& name : def.output()) results.emplace_back(exact->Fetch(name));
    return results;
  });
}

void OperatorCheck::IsRefused(const std::string& part_of_message) {
  const std::unique_ptr<Workspace> values = workspace_.NewChild();
  const std::vector<Tensor> inputs = InputsAs(types_[0]);
  for (int index = 0; index < def_.input_size(); ++index) values->Feed(def_.input(index), inputs[index]);
  EXPECT_REFUSED(RunAlone(def_, *values, device_), part_of_message) << Describe(def_, inputs);
}

void OnDevice::SetUp() {
  // Contexts are slow to make, so all tests of a target work in children of one workspace.
  static auto& roots = *new std::map<std::string, Workspace>();
  const Target& target = GetParam();
  Workspace& root = roots.try_emplace(target.name, /*threads=*/3).first->second;
  if (target.cuda) {
    const std::string error = ErrorOf([&] { root.context(device()); });
    if (error.starts_with("CUDA was asked for, but this")) GTEST_SKIP() << error;
    static_cast<CUDAContext&>(root.context(device())).LimitTraits(target.multiprocessors, target.hopper);
  }
  workspace_ = root.NewChild();
  SeedRandom(static_cast<uint32_t>(GTEST_FLAG_GET(random_seed)));
}

void OnDevice::RunNet(const std::string& text) { workspace_->RunNetOnce(ParseNetText(text), device()); }

INSTANTIATE_TEST_SUITE_P(, OnDevice,
                         ::testing::Values(Target{"cpu", false}, Target{"cuda", true, INT32_MAX, true},
                                           Target{"cuda_small", true, kFewMultiprocessors, true},
                                           Target{"cuda_small_portable", true, 1, false}),
                         [](const auto& info) { return info.param.name; });

std::string ErrorOf(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace doppio::testing
