#include "doppio/operators/control/nested_net.h"

namespace doppio {
namespace {

class WhileStep final : public ControlStep {
 public:
  WhileStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : ControlStep(def, workspace, placement),
        test_(Arguments(def), "cond_net", workspace, placement),
        body_(Arguments(def), "loop_net", workspace, placement) {
    body_.Require();
  }

  void Run() override {
    for (test_.Queue(); FetchScalar(workspace_, inputs_[0], kBool) != 0; test_.Queue()) body_.Queue();
  }

 private:
  NestedNet test_;
  NestedNet body_;
};

// The body's inputs are the iteration, the condition and the carried values. Its outputs are the condition,
// the carried values and the scanned ones.
class OnnxWhileStep final : public ControlStep {
  static constexpr TypeList<bool, int32_t, int64_t> kConditions{};

 public:
  OnnxWhileStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : OnnxWhileStep(Arguments(def), workspace, placement) {}

  static std::vector<std::string> ProvidedInside(const Arguments& args) {
    const auto body = args.Net("body");
    if (body == nullptr) return {};
    return {body->external_input().begin(),
            body->external_input().begin() + std::min(body->external_input_size(), 2 + Carried(args))};
  }

  void Run() override {
    const int64_t trips = has_trip_count_ ? FetchScalar(workspace_, inputs_[0], kIndices) : INT64_MAX;
    bool goes_on = FetchScalar(workspace_, inputs_[1], kConditions) != 0;
    const ScalarType condition_type = workspace_.Get(inputs_[1]).dtype();
    std::vector<Tensor> carried;
    for (int index = 0; index < carried_; ++index) carried.push_back(workspace_.Get(inputs_[2 + index]));
    std::vector<std::vector<Tensor>> scans(outputs_.size() - carried_);
    for (int64_t trip = 0; trip < trips && (goes_on || !has_condition_); ++trip) {
      scope_.Feed(body_inputs_[0], Tensor::Of<int64_t>({}, trip));
      Dispatch(kConditions, condition_type,
               [&]<class T>() { scope_.Feed(body_inputs_[1], Tensor::Of<T>({1}, T{goes_on})); });
      for (int index = 0; index < carried_; ++index)
        scope_.Feed(body_inputs_[2 + index], std::move(carried[index]));
      body_.Queue();
      const Blob* condition = scope_.FindBlob(body_outputs_[0]);
      if (has_condition_ || (condition != nullptr && !condition->empty()))
        goes_on = FetchScalar(scope_, body_outputs_[0], kConditions) != 0;
      for (int index = 0; index < carried_; ++index) carried[index] = scope_.Get(body_outputs_[1 + index]);
      for (size_t index = 0; index < scans.size(); ++index)
        scans[index].push_back(scope_.Get(body_outputs_[1 + carried_ + index]));
    }
    for (int index = 0; index < outputs_.size(); ++index)
      workspace_.Feed(outputs_[index],
                      index < carried_ ? carried[index] : Joined(scans[index - carried_], outputs_[index]));
  }

 private:
  OnnxWhileStep(const Arguments& args, Workspace& workspace, const Placement& placement)
      : ControlStep(args.def(), workspace, placement),
        has_trip_count_(args.Flag("has_trip_count")),
        has_condition_(args.Flag("has_cond")),
        carried_(Carried(args)),
        own_scope_(args.Flag("disable_scopes") ? nullptr : workspace.NewChild()),
        scope_(own_scope_ != nullptr ? *own_scope_ : workspace),
        body_(args, "body", scope_, placement),
        body_inputs_(ProvidedInside(args)) {
    body_.Require();
    for (const std::string& name : body_inputs_) {
      if (own_scope_ != nullptr) own_scope_->CreateLocalBlob(name);
    }
    const auto body = args.Net("body");
    body_outputs_.assign(body->external_output().begin(), body->external_output().end());
    Enforce(body_inputs_.size() == 2 + carried_ && outputs_.size() >= carried_ &&
                body_outputs_.size() == 1 + outputs_.size(),
            "with {} carried values and {} outputs, the body needs {} inputs and {} outputs", carried_,
            outputs_.size(), 2 + carried_, 1 + outputs_.size());
  }

  static int Carried(const Arguments& args) {
    const int64_t given = args.Int("num_loop_carried_deps", -1), most = std::max(args.inputs() - 2, 0);
    Enforce(given >= -1 && given <= most, "num_loop_carried_deps is {}, but must be at most {}", given, most);
    return static_cast<int>(given == -1 ? most : given);
  }

  // Along a new first axis. As in Caffe2, a first axis of size 1 serves as that.
  Tensor Joined(const std::vector<Tensor>& scan, const std::string& name) {
    if (scan.empty()) return Tensor({ScalarType::Int, {0}});
    TensorType type = scan[0].type();
    const int64_t bytes = type.bytes();
    if (type.rank() == 0 || type.dims[0] != 1) type.dims.insert(type.dims.begin(), 1);
    Tensor joined(type.WithRows(static_cast<int64_t>(scan.size())), workspace_.context(device_));
    for (int64_t at = 0; const Tensor& value : scan) {
      Enforce(value.type() == scan[0].type() && value.dtype() != kString, "{} gets {} and then {}",
              Quoted{name}, scan[0].type(), value.type());
      CopyBytes(workspace_, workspace_.To(value, device_), 0, joined, bytes * at++, bytes);
    }
    return joined;
  }

  bool has_trip_count_;
  bool has_condition_;
  int carried_;
  std::unique_ptr<Workspace> own_scope_;
  Workspace& scope_;
  NestedNet body_;
  std::vector<std::string> body_inputs_;
  std::vector<std::string> body_outputs_;
};

DOPPIO_CONTROL_OPERATOR(While, WhileStep)
    .Doc(
        "Runs a net while a blob, a single bool, is true. The nets read and write the blobs of this "
        "workspace.")
    .Inputs({"condition", "[read]..."})
    .Outputs({"[written]..."})
    .NetArg("cond_net", "Runs before each test. Default: nothing.")
    .NetArg("loop_net", "Runs after each test that holds.")
    .RunsNetsInTurn();

DOPPIO_CONTROL_OPERATOR(ONNXWhile, OnnxWhileStep)
    .Doc(
        "ONNX's Loop. The body's inputs are the iteration, the condition and the carried values. Its outputs "
        "are the condition, the carried values, and values to be joined over all iterations.")
    .Inputs({"max_trip_count", "condition", "[carried]..."})
    .Outputs({"[carried]...", "[scanned]..."})
    .NetArg("body", "The net.")
    .Arg("has_trip_count", "Whether the first input counts. Default 0.")
    .Arg("has_cond", "Whether the condition counts. Default 0.")
    .Arg("num_loop_carried_deps", "How many values are carried. Default: all further inputs.")
    .Arg("disable_scopes", "Whether the body's blobs stay in this workspace. Default 0.")
    .Ignores({"save_scopes"})
    .ProvidesInside(OnnxWhileStep::ProvidedInside, "disable_scopes");

}  // namespace
}  // namespace doppio
