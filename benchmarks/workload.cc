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
    for (const auto& element : value) argument.add_ints(element);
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
  if (!c10::isFloatingType(tensor.dtype())) return tensor;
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
  Dispatch(kNumbers, got.dtype(), [&]<class T>() {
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

}  // namespace

Workload::Workload(const nlohmann::json& entry)
    : id(entry.at("id")),
      bytes(entry.at("bytes")),
      written(entry.at("written")),
      large(entry.at("class") == "large") {
  def.set_type(entry.at("op").get<std::string>());
  for (const auto& [name, value] : entry.at("args").items()) {
    Argument& argument = *def.add_arg();
    argument.set_name(name);
    SetValue(value, argument);
  }
  for (const auto& input : entry.at("inputs")) {
    def.add_input(input.at(0).get<std::string>());
    inputs.push_back({TypeNamed(input.at(1)), Dims(IntArrayRef(input.at(2).get<std::vector<int64_t>>()))});
  }
}

std::vector<Tensor> Workload::MakeInputs(DeviceContext& context) const {
  std::mt19937 random(1);
  std::vector<Tensor> tensors;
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

Call::Call(const Workload& workload, DeviceContext& context, std::vector<Tensor> inputs)
    : context_(&context), inputs_(std::move(inputs)) {
  for (const Tensor& input : inputs_)
    in_.push_back({input.type(), workload.def.input(static_cast<int>(in_.size())), input.raw_data()});
  // The list does not name the outputs, and the arguments decide how many an operator takes.
  OperatorDef def = workload.def;
  for (const char* name : {"a", "b", "c", "d", "e"}) def.add_output(name);
  while (op_ == nullptr) {
    try {
      op_ = CreateOperator(def, context.device().type());
    } catch (const doppio::Error&) {
      def.mutable_output()->RemoveLast();
      if (def.output().empty()) throw;
    }
  }
  TensorTypes types = op_->Infer(in_);
  types.resize(std::min<size_t>(types.size(), def.output_size()));
  for (const TensorType& type : types)
    out_.push_back({type, outputs_.emplace_back(type, context).mutable_raw_data()});
  context.ReserveScratch(op_->PrepareOn(context, in_, out_));
}

double Call::Error(const Workload& workload, Workspace& workspace) const {
  CPUContext cpu;
  std::vector<Tensor> inputs;
  for (const Tensor& input : inputs_) inputs.push_back(InFloat64(workspace.To(input, kHost), cpu));
  const Call exact(workload, cpu, std::move(inputs));
  exact();
  double worst = 0;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const double error = RelativeError(workspace.To(outputs_[index], kHost), exact.outputs_[index], cpu);
    if (std::isnan(error) || error > worst) worst = error;
  }
  return worst;
}

}  // namespace doppio::bench
