#include "doppio/core/step.h"

#include "doppio/core/constant.h"
#include "doppio/core/operator.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

std::unordered_map<std::string, StepFactory>& ControlOperators() {
  static std::unordered_map<std::string, StepFactory> factories;
  return factories;
}

// Takes an Operator through its phases, and does for it all that involves the workspace or memory.
class OperatorStep final : public Step {
 public:
  OperatorStep(const OperatorDef& def, Workspace& workspace, Device device)
      : workspace_(workspace),
        schema_(OperatorSchema::Get(def.type())),
        device_(workspace.context(device).device()),
        output_names_(def.output().begin(), def.output().end()),
        in_(def.input_size()),
        out_(def.output_size()) {
    op_ = CreateOperator(def, device_.type());
    if (op_ == nullptr) {
      device_ = kHost;
      op_ = CreateOperator(def, DeviceType::CPU);
    }
    Enforce(op_ != nullptr, "it does not run on {}", device.str());
    const Arguments arguments(def);
    for (int index = 0; index < def.input_size(); ++index) {
      const bool on_host = schema_.IsHostInput(index, arguments);
      sources_.push_back({def.input(index), on_host, on_host || schema_.IsInspectedInput(index)});
    }
  }

  Device device() const override { return device_; }

  void Run() override {
    BindInputs();
    DeviceContext& context = workspace_.context(device_);
    if (!prepared_) Prepare(context);
    context.ReserveScratch(scratch_bytes_);

    // Blobs change only once the operator has run, as it may be reading their old values.
    SmallVector<Tensor, 4> results;
    for (int index = 0; index < out_.size(); ++index) {
      results.push_back(PlaceOutput(index, context));
      out_[index].pointer = const_cast<void*>(results.back().raw_data());
    }
    schema_.checks_indices(in_.size()) ? RunChecked(*op_, context, in_, out_)
                                       : op_->RunOn(context, in_, out_);
    if (schema_.bounds_rows()) TrimRows(results);
    for (int index = 0; index < out_.size(); ++index)
      workspace_.Feed(output_names_[index], std::move(results[index]));
  }

 private:
  struct Source {
    std::string name;
    bool on_host;
    bool read_by_infer;
    const Tensor* tensor = nullptr;  // during a run
    // Holding on to a tensor keeps its storage from being written, so while the blob shares it, nothing
    // changed.
    Tensor seen;
    Tensor copy;  // of `seen`, on the device that needs it
    ConstantSource packed{};
  };

  void BindInputs() {
    for (int index = 0; index < in_.size(); ++index) {
      Source& source = sources_[index];
      const Tensor& tensor = workspace_.Get(source.name);
      const Device wanted = source.on_host ? kHost : device_;
      const bool values_matter = source.read_by_infer || schema_.IsPackedInput(index);
      source.tensor = &tensor;
      if (values_matter || tensor.device() != wanted) {
        if (!source.seen.defined() || !source.seen.Shares(tensor) || source.seen.type() != tensor.type()) {
          source.copy = workspace_.To(tensor, wanted);
          source.seen = tensor;
          if (schema_.IsPackedInput(index)) source.packed = {Constant::Of(source.copy), &workspace_};
          prepared_ &= !values_matter;
        }
        source.tensor = &source.copy;
      }
      prepared_ &= static_cast<const TensorType&>(in_[index]) == tensor.type();
      in_[index] = {tensor.type(), source.name, source.tensor->raw_data()};
      if (source.packed.constant != nullptr) in_[index].source = &source.packed;
    }
  }

  TensorTypes Infer() {
    std::vector<Input> in = in_;
    std::vector<Tensor> inspected;
    for (int index = 0; index < in.size(); ++index) {
      if (schema_.IsInspectedInput(index))
        in[index].pointer = inspected.emplace_back(workspace_.To(sources_[index].seen, kHost)).raw_data();
    }
    return InferOutputs(*op_, schema_, in, static_cast<int>(out_.size()));
  }

  void Prepare(DeviceContext& context) {
    const TensorTypes types = Infer();
    if (schema_.bounds_rows()) {
      const Dims untrimmed(out_.size(), -1);
      rows_ = workspace_.To(Tensor::Of<int64_t>({static_cast<int64_t>(out_.size())}, untrimmed), device_);
    }
    for (int index = 0; index < out_.size(); ++index) {
      out_[index] = {types[index], nullptr,
                     rows_.defined() ? rows_.mutable_data<int64_t>() + index : nullptr};
    }
    scratch_bytes_ = op_->PrepareOn(context, in_, out_);
    prepared_ = true;
  }

  Tensor PlaceOutput(int index, DeviceContext& context) {
    const TensorType& type = out_[index];
    if (index == 0 && schema_.is_view()) return sources_[0].tensor->View(type);
    const bool on_host = schema_.IsHostOutput(index);
    const Blob* blob = workspace_.FindBlob(output_names_[index]);
    const Tensor* old = blob != nullptr ? blob->Get<Tensor>() : nullptr;
    if (old != nullptr && MayOverwrite(*old, index, on_host ? kHost : device_)) return old->View(type);
    return on_host ? Tensor(type) : Tensor(type, context);
  }

  bool MayOverwrite(const Tensor& old, int output, Device device) const {
    const TensorType& type = out_[output];
    if (!old.IsFreeFor(type, device)) return false;
    for (int input = 0; input < in_.size(); ++input) {
      if (sources_[input].tensor == &old && !(schema_.AllowsInPlace(input, output) && old.type() == type))
        return false;
    }
    return true;
  }

  void TrimRows(SmallVector<Tensor, 4>& results) {
    const Tensor counts = workspace_.To(rows_, kHost);
    for (int index = 0; index < results.size(); ++index) {
      if (const int64_t rows = counts.data<int64_t>()[index]; rows >= 0)
        results[index] = results[index].View(results[index].type().WithRows(rows));
    }
  }

  Workspace& workspace_;
  const OperatorSchema& schema_;
  Device device_;
  std::unique_ptr<OperatorBase> op_;
  std::vector<Source> sources_;
  std::vector<std::string> output_names_;
  std::vector<Input> in_;
  std::vector<Output> out_;
  bool prepared_ = false;  // for the types in in_, and the values that matter
  int64_t scratch_bytes_ = 0;
  Tensor rows_;
};

Device SavedDevice(const DeviceOption& option) {
  switch (option.device_type()) {
    case PROTO_CPU:
    case PROTO_MKLDNN:
    case PROTO_IDEEP: return kHost;
    case PROTO_CUDA:
      return ParseDevice(
          fmt::format("cuda:{}", option.has_device_id() ? option.device_id() : option.cuda_gpu_id()));
    default:
      Fail("it was saved for device type {}, so choose the CPU or CUDA to override that",
           option.device_type());
  }
}

}  // namespace

Placement Placement::Under(const DeviceOption& option) const {
  Placement inner = *this;
  if (option.has_random_seed()) inner.random_seed = option.random_seed();
  if (!forced) inner.inherited = SavedDevice(option);
  return inner;
}

ControlStep::ControlStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
    : workspace_(workspace),
      device_(placement.device()),
      inputs_(def.input().begin(), def.input().end()),
      outputs_(def.output().begin(), def.output().end()) {}

TensorTypes InferOutputs(const OperatorBase& op, const OperatorSchema& schema, Inputs in, int outputs) {
  for (const Input& input : in) {
    if (input.dtype == kString) input.Refuse("hold numbers");
    if (input.is_quantized() && !schema.takes_quantized()) input.Refuse("not be quantized");
  }
  TensorTypes types = op.Infer(in);
  Enforce(types.size() >= outputs, "it has {} outputs, but gives only {} here", outputs, types.size());
  types.resize(outputs);
  for (const TensorType& type : types) type.bytes();  // refuses what cannot exist
  return types;
}

void RunChecked(const OperatorBase& op, DeviceContext& context, Inputs in, Outputs out) {
  const auto take_fault = [&] { return context.Synchronize(), std::exchange(*context.index_fault(), {}); };
  try {
    op.RunOn(context, in, out);
  } catch (const std::exception&) {
    take_fault();  // or the next operator would be blamed
    throw;
  }
  const IndexFault fault = take_fault();
  if (fault.kind == IndexFault::kNone) return;
  const Quoted name{in[fault.input].name};
  if (fault.kind == IndexFault::kWrongSum)
    Fail("{} sums to {}, but must sum to {}", name, fault.value, fault.limit);
  Fail("{} holds {}, but its values must be from 0 to {}", name, fault.value, fault.limit - 1);
}

bool IsControlOperator(const OperatorSchema& schema) {
  return ControlOperators().contains(std::string(schema.runs_as()));
}

bool RegisterControlOperator(const std::string& type, StepFactory factory) {
  return ControlOperators().emplace(type, factory).second;
}

std::unique_ptr<Step> CreateStep(const OperatorDef& def, Workspace& workspace, const Placement& placement) {
  if (placement.random_seed && !def.device_option().has_random_seed()) {
    OperatorDef seeded = def;
    seeded.mutable_device_option()->set_random_seed(*placement.random_seed);
    return CreateStep(seeded, workspace, placement);
  }
  const OperatorSchema& schema = OperatorSchema::Get(def.type());
  const auto control = ControlOperators().find(std::string(schema.runs_as()));
  if (control == ControlOperators().end())
    return std::make_unique<OperatorStep>(def, workspace, placement.device());
  schema.Verify(def);
  return control->second(def, workspace, placement);
}

}  // namespace doppio
