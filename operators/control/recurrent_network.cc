// In Caffe2 a linked blob points into its sequence. Tensors are values here, so rows are copied in before a
// step, and out after it.
#include <c10/util/ScopeExit.h>

#include <map>

#include "doppio/core/net_audit.h"
#include "doppio/operators/control/nested_net.h"
#include "doppio/operators/control/recurrent_layout.h"

namespace doppio {
namespace {

using Link = RecurrentLayout::Link;

class RecurrentNetworkStep final : public ControlStep {
 public:
  RecurrentNetworkStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : ControlStep(def, workspace, placement),
        layout_(Arguments(def)),
        scope_(workspace.NewChild()),
        step_(Arguments(def), "step_net", *scope_, placement) {
    step_.Require();
    NetAudit audit;
    const std::vector<std::string> read = audit.Follow(*Arguments(def).Net("step_net")).missing_blobs;
    for (const Link& link : layout_.links) {
      if (std::ranges::count(read, link.blob) > 0) read_.push_back(link);
      if (audit.Provides(link.blob)) written_.push_back(link);
    }
    for (const std::string& name : ProvidedInside(Arguments(def))) scope_->CreateLocalBlob(name);
  }

  static std::vector<std::string> ProvidedInside(const Arguments& args) {
    const RecurrentLayout layout(args);
    std::vector<std::string> names = {layout.timestep};
    for (const Link& link : layout.links) names.push_back(link.blob);
    return names;
  }

  void Run() override {
    const Input first = InputOf(inputs_[0]);
    first.ExpectRank(2);
    const int64_t steps = first.dims[0];
    Enforce(steps <= INT32_MAX, "it takes at most {} steps", INT32_MAX);
    const auto let_go = c10::make_scope_exit([&] {
      for (auto& [name, sequence] : sequences_) sequence = {};
    });
    for (const RecurrentLayout::State& state : layout_.states) sequences_[state.name] = Start(first, state);
    for (const Link& link : layout_.links) {
      const Tensor& sequence = Sequence(link.sequence);
      Enforce(!sequence.dims().empty() && sequence.dtype() != kString &&
                  steps - 1 + link.offset + link.window <= sequence.dims()[0],
              "{} is {}, which is too short for {} steps of {}", Quoted{link.sequence}, sequence.type(),
              steps, Quoted{link.blob});
    }
    for (const Link& link : written_) {
      Tensor& sequence = sequences_[link.sequence];
      if (!sequence.is_shared()) continue;
      Tensor own(sequence.type(), workspace_.context(device_));
      CopyBytes(workspace_, sequence, 0, own, 0, own.type().bytes());
      sequence = std::move(own);
    }

    for (int32_t step = 0; step < steps; ++step) {
      Tensor timestep = Recycled(*scope_, layout_.timestep, {ScalarType::Int, {1}}, kHost);
      *timestep.mutable_data<int32_t>() = step;
      scope_->Feed(layout_.timestep, std::move(timestep));
      for (const Link& link : read_)
        FeedRows(*scope_, link.blob, sequences_[link.sequence], step + link.offset, link.window);
      step_.Queue();
      for (const Link& link : written_) WriteBack(link, step, sequences_[link.sequence]);
    }

    for (const RecurrentLayout::Result& result : layout_.results) {
      const Tensor& sequence = Sequence(result.sequence);
      const int64_t row = result.FirstRow(sequence.type());
      FeedRows(workspace_, result.output, sequence, row, sequence.dims()[0] - row);
    }
    for (const Link& link : written_) workspace_.Feed(link.sequence, sequences_[link.sequence]);
    Blob& last = workspace_.FindOrCreateBlob(outputs_.back());
    if (last.empty()) last.Set(StepWorkspaces{});
  }

 private:
  // Caffe2 keeps each step's blobs in the last output, for the gradient.
  struct StepWorkspaces {};

  Input InputOf(const std::string& name) { return {workspace_.Get(name).type(), name}; }

  const Tensor& Sequence(const std::string& name) {
    Tensor& sequence = sequences_[name];
    if (!sequence.defined()) sequence = workspace_.To(workspace_.Get(name), device_);
    return sequence;
  }

  Tensor Start(const Input& first, const RecurrentLayout::State& state) {
    const TensorType type = RecurrentLayout::StateType(first, InputOf(state.initial));
    const int64_t given_rows = type.dims[0] - first.dims[0];
    const auto fills_it = [&](const Link& link) {
      return link.sequence == state.name && link.offset + link.window > given_rows &&
             link.offset <= given_rows;
    };
    const auto reads_ahead = [&](const Link& link) {
      return link.sequence == state.name && link.offset + link.window > given_rows;
    };
    Enforce(std::ranges::any_of(written_, fills_it) && std::ranges::none_of(read_, reads_ahead),
            "each step must write the next row of the state {}, and read only earlier ones",
            Quoted{state.name});
    const Tensor initial = workspace_.To(workspace_.Get(state.initial), device_);
    Tensor sequence = Recycled(workspace_, state.name, type, device_);
    const int64_t bytes = initial.type().bytes();
    for (int64_t at = 0; at < given_rows * type.row_bytes(); at += bytes)
      CopyBytes(workspace_, initial, 0, sequence, at, bytes);
    return sequence;
  }

  // For a blob that is about to be fed: its old tensor's memory, if nothing else holds that.
  static Tensor Recycled(Workspace& workspace, const std::string& name, const TensorType& type,
                         Device device) {
    auto* old = workspace.FindOrCreateBlob(name).GetMutable<Tensor>();
    DeviceContext& context = workspace.context(device);
    if (old != nullptr && old->IsFreeFor(type, context.device())) return std::exchange(*old, {}).View(type);
    return {type, context};
  }

  void FeedRows(Workspace& workspace, const std::string& name, const Tensor& sequence, int64_t first,
                int64_t count) {
    Enforce(sequence.dtype() != kString, "a sequence must hold numbers");
    Tensor rows = Recycled(workspace, name, sequence.type().WithRows(count), device_);
    CopyBytes(workspace_, sequence, first * sequence.type().row_bytes(), rows, 0, rows.type().bytes());
    workspace.Feed(name, std::move(rows));
  }

  void WriteBack(const Link& link, int64_t step, Tensor& sequence) {
    const Tensor rows = workspace_.To(scope_->Get(link.blob), device_);
    const TensorType expected = sequence.type().WithRows(link.window);
    Enforce(rows.dtype() == expected.dtype && rows.count() == expected.count(),
            "step_net makes {} {}, but its place in {} is {}", Quoted{link.blob}, rows.type(),
            Quoted{link.sequence}, expected);
    CopyBytes(workspace_, rows, 0, sequence, (step + link.offset) * expected.row_bytes(), expected.bytes());
  }

  RecurrentLayout layout_;
  std::unique_ptr<Workspace> scope_;
  NestedNet step_;
  std::vector<Link> read_;
  std::vector<Link> written_;
  std::map<std::string, Tensor> sequences_;  // during a run
};

DOPPIO_CONTROL_OPERATOR(RecurrentNetwork, RecurrentNetworkStep)
    .Doc(
        "Runs a net once for each row of the first input, which is [steps, batch, ...]. Links make some of "
        "the net's blobs windows that slide along inputs and states.")
    .Inputs({"sequence", "[others]..."})
    .Outputs({"[results]...", "step_workspaces"})
    .NetArg("step_net", "The net.")
    .Arg("timestep", "The blob that holds the step's number. Default: timestep.")
    .Arg("recurrent_states", "The names of the states, which are [initial rows + steps, batch, size].")
    .Arg("initial_recurrent_state_ids", "For each, the number of the input that starts it.")
    .Arg("link_internal", "For each link, a blob of the net.")
    .Arg("link_external", "For each link, an input or state.")
    .Arg("link_offset", "For each link, the row that it starts at in step 0.")
    .Arg("link_window", "For each link, its number of rows. Default: all 1.")
    .Arg("alias_src", "For each result, a state.")
    .Arg("alias_dst", "For each result, an output.")
    .Arg("alias_offset",
         "For each result, the state's first row that it has; a negative one counts from the end.")
    .Ignores({"backward_link_external", "backward_link_internal", "backward_link_offset", "backward_step_net",
              "enable_rnn_executor", "outputs_with_grads", "param", "param_grads",
              "recompute_blobs_on_backward", "rnn_executor.max_cuda_streams", "rnn_executor.num_threads",
              "rnn_executor_debug"})
    .ProvidesInside(RecurrentNetworkStep::ProvidedInside);

}  // namespace
}  // namespace doppio
