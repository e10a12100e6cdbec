#include "doppio/core/step.h"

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
      sources_.push_back({.name = def.input(index), .read_by_infer = schema_.IsHostInput(index, arguments)});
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
    op_->RunOn(context, in_, out_);
    if (schema_.checked_input() >= 0) ThrowIndexFault(context);
    if (schema_.bounds_rows()) TrimRows(results);
    for (int index = 0; index < out_.size(); ++index)
      workspace_.Feed(output_names_[index], std::move(results[index]));
  }

 private:
  struct Source {
    std::string name;
    bool read_by_infer;
    const Tensor* tensor = nullptr;  // during a run
    // Holding on to a tensor keeps its storage from being written, so while the blob shares it, nothing
    // changed.
    Tensor seen;
    Tensor copy;  // of `seen`, on the device that needs it
  };

  void BindInputs() {
    for (int index = 0; index < in_.size(); ++index) {
      Source& source = sources_[index];
      const Tensor& tensor = workspace_.Get(source.name);
      const Device wanted = source.read_by_infer ? kHost : device_;
      const bool values_matter = source.read_by_infer || schema_.IsPackedInput(index);
      source.tensor = &tensor;
      if (values_matter || tensor.device() != wanted) {
        if (!source.seen.defined() || !source.seen.Shares(tensor) || source.seen.type() != tensor.type()) {
          source.copy = workspace_.To(tensor, wanted);
          source.seen = tensor;
          prepared_ &= !values_matter;
        }
        source.tensor = &source.copy;
      }
      prepared_ &= static_cast<const TensorType&>(in_[index]) == tensor.type();
      in_[index] = {tensor.type(), source.name, source.tensor->raw_data()};
    }
  }

  void Prepare(DeviceContext& context) {
    const TensorTypes types = op_->Infer(in_);
    Enforce(types.size() >= out_.size(), "it has {} outputs, but gives only {} here", out_.size(),
            types.size());
    if (schema_.bounds_rows() && !rows_.defined()) rows_ = Tensor({ScalarType::Long, {}}, context);
    for (int index = 0; index < out_.size(); ++index) {
      types[index].bytes();  // refuses what cannot exist
      out_[index] = {types[index], nullptr, rows_.defined() ? rows_.mutable_data<int64_t>() : nullptr};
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
    if (!old.defined() || old.is_shared() || old.device() != device || old.capacity() < type.bytes())
      return false;
    for (int input = 0; input < in_.size(); ++input) {
      if (sources_[input].tensor == &old && !(schema_.AllowsInPlace(input, output) && old.type() == type))
        return false;
    }
    return true;
  }

  // This waits, so that no later operator works on what a bad index left behind.
  void ThrowIndexFault(DeviceContext& context) const {
    context.Synchronize();
    const IndexFault fault = std::exchange(*context.index_fault(), {});
    Enforce(fault.raised == 0, "{} holds {}, but its values must be from 0 to {}",
            Quoted{sources_[schema_.checked_input()].name}, fault.value, fault.end - 1);
  }

  void TrimRows(SmallVector<Tensor, 4>& results) {
    const int64_t rows = *workspace_.To(rows_, kHost).data<int64_t>();
    for (Tensor& result : results) {
      TensorType type = result.type();
      type.dims[0] = rows;
      result = result.View(type);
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

}  // namespace

Placement Placement::Under(const DeviceOption& option) const {
  if (forced) return *this;
  const int index = option.has_device_id() ? option.device_id() : option.cuda_gpu_id();
  switch (option.device_type()) {
    case PROTO_CPU:
    case PROTO_MKLDNN:
    case PROTO_IDEEP: return {std::nullopt, kHost};
    case PROTO_CUDA: return {std::nullopt, ParseDevice(fmt::format("cuda:{}", index))};
    default:
      Fail("it was saved for device type {}, so choose the CPU or CUDA to override that",
           option.device_type());
  }
}

bool RegisterControlOperator(const std::string& type, StepFactory factory) {
  return ControlOperators().emplace(type, factory).second;
}

std::unique_ptr<Step> CreateStep(const OperatorDef& def, Workspace& workspace, const Placement& placement) {
  const auto control = ControlOperators().find(def.type());
  if (control == ControlOperators().end())
    return std::make_unique<OperatorStep>(def, workspace, placement.device());
  OperatorSchema::Get(def.type()).Verify(def);
  return control->second(def, workspace, placement);
}

}  // namespace doppio
