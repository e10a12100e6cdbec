#include "doppio/benchmarks/workload.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "doppio/utils/cpu_context.h"

namespace doppio::bench {
namespace {

ScalarType TypeNamed(const std::string& name) {
  for (const ScalarType type :
       {c10::kFloat, c10::kHalf, c10::kBFloat16, c10::kDouble, c10::kInt, c10::kLong}) {
    if (TypeName(type) == name) return type;
  }
  Fail("there is no type {}", Quoted{name});
}

void SetValue(const nlohmann::json& value, Argument& argument) {
  if (value.is_array()) {
    for (const auto& element : value)
      element.is_number_float() ? argument.add_floats(element) : argument.add_ints(element);
  } else if (value.is_string()) {
    argument.set_s(value.get<std::string>());
  } else if (value.is_number_float()) {
    argument.set_f(value);
  } else {
    argument.set_i(value);
  }
}

// Drawing every element would take longer than the benchmark. The pool's size is prime, so no two rows agree.
constexpr int64_t kPool = 262139;

template <class T>
std::vector<T> DrawPool(const std::string& name, int64_t count, int64_t steps, std::mt19937& random) {
  std::normal_distribution<float> normal(0.5, 1);
  std::uniform_real_distribution<float> spread(0.5, 1.5);
  std::uniform_int_distribution<int64_t> length(1, std::max<int64_t>(steps, 1));
  const bool is_length = name == "lengths";
  const bool is_spread = name == "sigma" || name == "rsig" || name == "var";
  std::vector<T> pool(std::min(count, kPool));
  for (T& value : pool)
    value = is_length ? static_cast<T>(length(random))
                      : static_cast<T>(is_spread ? spread(random) : normal(random));
  return pool;
}

Tensor InFloat64(const Tensor& tensor, CPUContext& cpu) {
  if (!c10::isFloatingType(tensor.dtype()) || tensor.dtype() == c10::kDouble) return tensor;
  Tensor wide({ScalarType::Double, tensor.dims()});
  double* to = wide.mutable_data<double>();
  Dispatch(kFloats, tensor.dtype(), [&]<class T>() {
    const T* from = tensor.data<T>();
    cpu.ParallelFor(tensor.count(), 1,
                    [&](int64_t begin, int64_t end) { std::copy(from + begin, from + end, to + begin); });
  });
  return wide;
}

double RelativeError(const Tensor& got, const Tensor& expected, CPUContext& cpu) {
  const int64_t count = got.count();
  std::vector<double> errors(cpu.threads());
  std::vector<double> norms(cpu.threads());
  Dispatch(kAllTypes, got.dtype(), [&]<class T>() {
    const T* ours = got.data<T>();
    const auto* theirs = expected.data<std::conditional_t<std::is_integral_v<T>, T, double>>();
    cpu.ParallelFor(cpu.threads(), count, [&](int64_t begin, int64_t end) {
      double error = 0;
      double norm = 0;
      for (int64_t i = count * begin / cpu.threads(); i < count * end / cpu.threads(); ++i) {
        // What overflows a half type rightly becomes infinite.
        const auto exact = static_cast<double>(theirs[i]);
        const double gap = ours[i] == static_cast<T>(exact) ? 0 : static_cast<double>(ours[i]) - exact;
        error += gap * gap;
        norm += exact * exact;
      }
      errors[begin] = error;
      norms[begin] = norm;
    });
  });
  const double error = std::reduce(errors.begin(), errors.end());
  return error == 0 ? 0 : std::sqrt(error / std::reduce(norms.begin(), norms.end()));
}

Tensor CopyTo(DeviceContext& context, const Tensor& tensor) {
  Tensor copy(tensor.type(), context);
  context.Copy(copy.mutable_raw_data(), tensor.raw_data(), tensor.type().bytes());
  return copy;
}

// Where the outputs are not named, the arguments decide how many an operator takes.
std::unique_ptr<OperatorBase> CreateWithOutputs(OperatorDef& def, DeviceType device) {
  if (!def.output().empty()) return CreateOperator(def, device);
  for (const char* name : {"a", "b", "c", "d", "e"}) def.add_output(name);
  while (true) {
    try {
      return CreateOperator(def, device);
    } catch (const Error&) {
      def.mutable_output()->RemoveLast();
      if (def.output().empty()) throw;
    }
  }
}

int64_t BytesOf(const std::vector<Tensor>& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.type().bytes();
  return bytes;
}

}  // namespace

Workload::Workload(const nlohmann::json& entry)
    : id(entry.at("id")),
      read(entry.at("bytes").get<int64_t>() - entry.value<int64_t>("written", 0)),
      large(entry.at("class") == "large") {
  def.set_type(entry.at("op").get<std::string>());
  if (entry.contains("written")) written = entry.at("written");
  for (const auto& output : entry.value("outputs", nlohmann::json::array())) def.add_output(output);
  for (const auto& [name, value] : entry.at("args").items()) {
    Argument& argument = *def.add_arg();
    argument.set_name(name);
    SetValue(value, argument);
  }
  for (const auto& input : entry.at("inputs")) {
    def.add_input(input.at(0).get<std::string>());
    if (input.size() == 2) {
      files.push_back(input.at(1));
    } else {
      inputs.push_back({TypeNamed(input.at(1)), Dims(IntArrayRef(input.at(2).get<std::vector<int64_t>>()))});
    }
  }
}

std::vector<Tensor> Workload::MakeInputs(DeviceContext& context) const {
  std::mt19937 random(1);
  std::vector<Tensor> tensors;
  for (const std::string& file : files) tensors.push_back(ReadTensor(file));
  for (const TensorType& type : inputs) {
    const std::string& name = def.input(static_cast<int>(tensors.size()));
    Tensor& tensor = tensors.emplace_back(type, context);
    Dispatch(kNumbers, type.dtype, [&]<class T>() {
      const std::vector<T> pool =
          DrawPool<T>(name, type.count(), inputs[0].rank() > 0 ? inputs[0].dims[0] : 1, random);
      T* data = tensor.mutable_data<T>();
      context.Copy(data, pool.data(), pool.size() * sizeof(T));
      for (int64_t done = pool.size(); done < type.count(); done *= 2) {
        context.Copy(data + done, data, std::min(done, type.count() - done) * sizeof(T));
      }
    });
  }
  return tensors;
}

Call::Call(const Workload& workload, DeviceContext& context, const std::vector<Tensor>& inputs)
    : context_(&context) {
  OperatorDef def = workload.def;
  op_ = CreateWithOutputs(def, context.device().type());
  Enforce(op_ != nullptr, "{} does not run on {}", def.type(), context.device().str());
  for (int index = 0; index < inputs.size(); ++index)
    in_.push_back({inputs[index].type(), workload.def.input(index), inputs[index].raw_data()});
  TensorTypes types = op_->Infer(in_);
  types.resize(std::min<size_t>(types.size(), def.output_size()));

  const OperatorSchema& schema = OperatorSchema::Get(def.type());
  for (int index = 0; index < inputs.size(); ++index) {
    const bool on_host = schema.IsHostInput(index, Arguments(def));
    in_[index].pointer =
        inputs_.emplace_back(on_host ? inputs[index] : CopyTo(context, inputs[index])).raw_data();
  }
  rows_ = CopyTo(context, Tensor::Of<int64_t>({static_cast<int64_t>(types.size())}, Dims(types.size(), -1)));
  for (int index = 0; index < types.size(); ++index) {
    const bool in_place = !inputs.empty() && def.output(index) == def.input(0);
    outputs_.push_back(in_place ? inputs_[0] : Tensor(types[index], context));
    out_.push_back(
        {types[index], const_cast<void*>(outputs_.back().raw_data()), rows_.mutable_data<int64_t>() + index});
  }
  context.ReserveScratch(op_->PrepareOn(context, in_, out_));
}

int64_t Call::InputBytes() const { return BytesOf(inputs_); }
int64_t Call::OutputBytes() const { return BytesOf(outputs_); }

Tensor Call::Result(size_t index, Workspace& workspace) const {
  const Tensor result = workspace.To(outputs_[index], kHost);
  const int64_t rows = workspace.To(rows_, kHost).data<int64_t>()[index];
  return rows < 0 ? result : result.View(result.type().WithRows(rows));
}

double Call::Error(const Workload& workload, Workspace& workspace) const {
  CPUContext cpu;
  std::vector<Tensor> inputs;
  for (const Tensor& input : inputs_) {
    const Tensor on_host = workspace.To(input, kHost);
    inputs.push_back(workload.files.empty() ? InFloat64(on_host, cpu) : on_host);
  }
  const Call exact(workload, cpu, inputs);
  exact();
  double worst = 0;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Tensor got = Result(index, workspace);
    const Tensor expected = InFloat64(exact.Result(index, workspace), cpu);
    const double error = got.dims() == expected.dims() ? RelativeError(got, expected, cpu) : NAN;
    if (std::isnan(error) || error > worst) worst = error;
  }
  return worst;
}

}  // namespace doppio::bench
