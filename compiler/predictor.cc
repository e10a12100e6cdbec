#include "doppio/compiler/predictor.h"

#include <c10/util/ScopeExit.h>

#include <deque>
#include <list>

#include "doppio/compiler/blob_uses.h"
#include "doppio/core/net_audit.h"
#include "doppio/core/spelling.h"

namespace doppio {

// What one call runs in.
struct Predictor::Instance {
  static constexpr size_t kMostSignatures = 4;

  Workspace workspace;
  std::list<std::pair<Signature, std::unique_ptr<Executor>>> nets;  // the last one used is first
  int64_t feeds = -1;                                               // that it has seen

  explicit Instance(const PredictorOptions& options) : workspace(options.threads, options.root) {}

  Executor& NetFor(Signature signature, const NetDef& def, const PredictorOptions& options) {
    if (!options.optimize) signature = {};
    std::ranges::sort(signature.inputs);
    const auto found =
        std::ranges::find(nets, signature, [](const auto& entry) -> auto& { return entry.first; });
    if (found != nets.end()) {
      nets.splice(nets.begin(), nets, found);
    } else if (options.optimize) {
      nets.emplace_front(signature,
                         std::make_unique<CompiledNet>(def, workspace, signature, Placement{options.device},
                                                       options.compile));
    } else {
      nets.emplace_front(signature, std::make_unique<Net>(def, workspace, Placement{options.device}));
    }
    return *nets.front().second;
  }
};

struct Predictor::Analysis {
  std::vector<std::string> outputs;
  compiler::Names readable;
  std::vector<std::string> state;      // passes from one run to the next, unless it is an input
  std::vector<std::string> leftovers;  // a run may or may not write these
  bool has_hidden_state = false;
};

Predictor::Predictor(SavedModel model, PredictorOptions options)
    : options_(std::move(options)),
      net_(std::move(model.net)),
      analysis_(std::make_unique<Analysis>()),
      home_(std::make_unique<Instance>(options_)) {
  const compiler::BlobUses uses = WithinFile(model.net_path, [&] { return compiler::BlobUses(net_); });
  Workspace& workspace = home_->workspace;
  for (auto& [name, tensor] : model.parameters)
    workspace.Feed(name, workspace.To(std::exchange(tensor, {}), options_.device.value_or(kHost)));
  WithinFile(model.init_path, [&] { workspace.RunNetOnce(std::move(model.init), options_.device); });
  weights_ = workspace.BlobNames();

  analysis_->outputs = DefaultOutputs(net_);
  analysis_->readable = uses.read;
  analysis_->readable.insert(net_.external_input().begin(), net_.external_input().end());
  analysis_->has_hidden_state = uses.is_impure || std::ranges::any_of(weights_, [&](const auto& name) {
                                  return workspace.FindBlob(name)->is_aliased();
                                });
  for (const std::string& name : uses.written) {
    if (uses.surely_written.contains(name) && !uses.read.contains(name)) continue;
    (std::ranges::binary_search(weights_, name) ? analysis_->state : analysis_->leftovers).push_back(name);
  }
}

Predictor::~Predictor() = default;

// A misspelt name would leave the init net's placeholder in place, and the net would run on that.
void Predictor::CheckAreRead(const NamedTensors& inputs) const {
  const compiler::Names& known = analysis_->readable;
  for (const auto& [name, tensor] : inputs) {
    if (!known.contains(name))
      Fail("the net has no input {}{}", Quoted{name}, DidYouMean(name, {known.begin(), known.end()}));
    Enforce(tensor.defined(), "the input {} is not a tensor", Quoted{name});
  }
}

bool Predictor::TouchesState(const NamedTensors& inputs) const {
  const auto is_given = [&](const std::string& name) {
    return std::ranges::count(inputs, name, &NamedTensors::value_type::first) > 0;
  };
  return analysis_->has_hidden_state || !std::ranges::all_of(analysis_->state, is_given);
}

std::unique_ptr<Predictor::Instance> Predictor::Borrow() {
  std::unique_ptr<Instance> instance;
  {
    const std::lock_guard lock(idle_mutex_);
    if (!idle_.empty()) {
      instance = std::move(idle_.back());
      idle_.pop_back();
      if (instance->feeds == feeds_) return instance;
    }
  }
  if (instance == nullptr) instance = std::make_unique<Instance>(options_);
  const std::lock_guard lock(home_mutex_);
  for (const std::string& name : weights_)
    instance->workspace.FindOrCreateBlob(name).CopyFrom(*home_->workspace.FindBlob(name));
  instance->feeds = feeds_;
  return instance;
}

// Afterwards nothing is left that a later call, which may be another caller's, could read.
NamedTensors Predictor::RunOn(Instance& instance, const NamedTensors& inputs,
                              const std::vector<std::string>& outputs) const {
  Workspace& workspace = instance.workspace;
  Signature signature{{}, outputs.empty() ? analysis_->outputs : outputs};
  std::deque<Blob> replaced;
  const auto restore = c10::make_scope_exit([&] {
    for (; !replaced.empty(); replaced.pop_back()) {
      Blob& blob = *workspace.FindBlob(inputs[replaced.size() - 1].first);
      if (!blob.is_aliased()) blob.CopyFrom(replaced.back());
    }
    if (instance.nets.size() > Instance::kMostSignatures) instance.nets.pop_back();
    if (&instance == home_.get()) return;
    for (const std::string& name : analysis_->leftovers) {
      if (Blob* blob = workspace.FindBlob(name); blob != nullptr && blob->Get<OptimisedAway>() == nullptr)
        blob->Clear();
    }
  });
  for (const auto& [name, tensor] : inputs) {
    replaced.emplace_back().CopyFrom(workspace.FindOrCreateBlob(name));
    workspace.Feed(name, tensor);
    signature.inputs.push_back(name);
  }
  instance.NetFor(signature, net_, options_).Run();
  NamedTensors results;
  for (const std::string& name : signature.outputs) results.emplace_back(name, workspace.Fetch(name));
  return results;
}

NamedTensors Predictor::Run(const NamedTensors& inputs, const std::vector<std::string>& outputs) {
  CheckAreRead(inputs);
  if (TouchesState(inputs)) {
    const std::lock_guard lock(home_mutex_);
    return RunOn(*home_, inputs, outputs);
  }
  std::unique_ptr<Instance> instance = Borrow();
  const auto give_back = c10::make_scope_exit([&] {
    const std::lock_guard lock(idle_mutex_);
    idle_.push_back(std::move(instance));
  });
  return RunOn(*instance, inputs, outputs);
}

void Predictor::Feed(const std::string& name, const Tensor& tensor) {
  CheckAreRead({{name, tensor}});
  const std::scoped_lock lock(home_mutex_, idle_mutex_);
  Workspace& workspace = home_->workspace;
  workspace.Feed(name, workspace.To(tensor, options_.device.value_or(kHost)));
  workspace.Synchronize();
  if (std::ranges::count(weights_, name) == 0) weights_.push_back(name);
  ++feeds_;
}

void Predictor::ReleaseMemory() {
  const std::scoped_lock lock(home_mutex_, idle_mutex_);
  idle_.clear();
  home_->nets.clear();
  home_->workspace.ReleaseMemory();
}

}  // namespace doppio
