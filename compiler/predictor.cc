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
  compiler::BlobUses uses;
  std::vector<std::string> outputs;
  compiler::Names readable;
  std::vector<std::string> state{};      // passes from one run to the next, unless it is an input
  std::vector<std::string> leftovers{};  // would pass so too, but the model does not have them
  bool has_hidden_state = false;

  explicit Analysis(const NetDef& net) : uses(net), outputs(DefaultOutputs(net)), readable(uses.read) {
    readable.insert(net.external_input().begin(), net.external_input().end());
    has_hidden_state = uses.is_impure;
    std::ranges::copy_if(uses.written, std::back_inserter(leftovers),
                         [&](const auto& name) { return uses.lingering.contains(name); });
  }

  void NoteGiven(const std::string& name) {
    const bool is_rewritten = uses.surely_written.contains(name) && !uses.read.contains(name);
    if (std::erase(leftovers, name) > 0 && !is_rewritten) state.push_back(name);
  }

  // A misspelt name would leave the init net's placeholder in place, and the net would run on that.
  void Check(const NamedTensors& inputs, const std::vector<std::string>& wanted) const {
    for (const auto& [name, tensor] : inputs) {
      if (!readable.contains(name))
        Fail("the net has no input {}{}", Quoted{name}, DidYouMean(name, {readable.begin(), readable.end()}));
      Enforce(tensor.defined(), "the input {} is not a tensor", Quoted{name});
      Enforce(CountOf(inputs, name) == 1, "the input {} is given twice", Quoted{name});
    }
    for (const std::string& name : wanted) {
      if (!uses.mentions.contains(name) && !readable.contains(name) && !has_hidden_state)
        Fail("the net has no blob {}{}", Quoted{name},
             DidYouMean(name, {uses.written.begin(), uses.written.end()}));
    }
  }

  bool TouchesState(const NamedTensors& inputs) const {
    return has_hidden_state ||
           std::ranges::any_of(state, [&](const auto& name) { return CountOf(inputs, name) == 0; });
  }

  static int64_t CountOf(const NamedTensors& inputs, const std::string& name) {
    return std::ranges::count(inputs, name, &NamedTensors::value_type::first);
  }
};

Predictor::Predictor(SavedModel model, PredictorOptions options)
    : options_(std::move(options)), net_(std::move(model.net)), home_(std::make_unique<Instance>(options_)) {
  Enforce(options_.threads >= 0, "threads is {}, but must not be negative", options_.threads);
  Enforce(options_.optimize || options_.compile.precision == Precision::kFp32,
          "a lower precision needs the compiler");
  Analysis analysis = WithinFile(model.net_path, [&] { return Analysis(net_); });
  Workspace& workspace = home_->workspace;
  for (auto& [name, tensor] : model.parameters)
    workspace.Feed(name, workspace.To(std::exchange(tensor, {}), options_.device.value_or(kHost)));
  WithinFile(model.init_path, [&] { workspace.RunNetOnce(std::move(model.init), options_.device); });
  weights_ = workspace.BlobNames();
  for (const std::string& name : weights_) {
    analysis.NoteGiven(name);
    analysis.has_hidden_state |= workspace.FindBlob(name)->is_aliased();
  }
  analysis_ = std::make_shared<const Analysis>(std::move(analysis));
}

Predictor::~Predictor() = default;

std::shared_ptr<const Predictor::Analysis> Predictor::analysis() {
  const std::lock_guard lock(idle_mutex_);
  return analysis_;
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
NamedTensors Predictor::RunOn(Instance& instance, const Analysis& analysis, const NamedTensors& inputs,
                              const std::vector<std::string>& outputs) const {
  Workspace& workspace = instance.workspace;
  Signature signature{{}, outputs.empty() ? analysis.outputs : outputs};
  std::deque<Blob> replaced;
  const auto restore = c10::make_scope_exit([&] {
    for (const std::string& name : analysis.leftovers) {
      if (Blob* blob = workspace.FindBlob(name); blob != nullptr && blob->Get<OptimisedAway>() == nullptr)
        blob->Clear();
    }
    for (const std::string& name : analysis.uses.lingering) workspace.ClearInChildren(name);
    for (; !replaced.empty(); replaced.pop_back()) {
      Blob& blob = *workspace.FindBlob(inputs[replaced.size() - 1].first);
      const Tensor* old = replaced.back().tensor();
      old != nullptr ? blob.Set(*old) : blob.CopyFrom(replaced.back());  // the first reaches its aliases too
    }
    if (instance.nets.size() > Instance::kMostSignatures) instance.nets.pop_back();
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
  const std::shared_ptr<const Analysis> known = analysis();
  known->Check(inputs, outputs);
  if (known->TouchesState(inputs)) {
    const std::lock_guard lock(home_mutex_);
    return RunOn(*home_, *analysis_, inputs, outputs);
  }
  std::unique_ptr<Instance> instance = Borrow();
  const auto give_back = c10::make_scope_exit([&] {
    const std::lock_guard lock(idle_mutex_);
    idle_.push_back(std::move(instance));
  });
  return RunOn(*instance, *known, inputs, outputs);
}

void Predictor::Feed(const std::string& name, const Tensor& tensor) {
  const std::scoped_lock lock(home_mutex_, idle_mutex_);
  analysis_->Check({{name, tensor}}, {});
  Workspace& workspace = home_->workspace;
  workspace.Feed(name, workspace.To(tensor, options_.device.value_or(kHost)));
  workspace.Synchronize();
  if (std::ranges::count(weights_, name) == 0) {
    weights_.push_back(name);
    Analysis next = *analysis_;
    next.NoteGiven(name);
    analysis_ = std::make_shared<const Analysis>(std::move(next));
  }
  ++feeds_;
}

void Predictor::ReleaseMemory() {
  const std::scoped_lock lock(home_mutex_, idle_mutex_);
  idle_.clear();
  home_->nets.clear();
  home_->workspace.ReleaseMemory();
}

}  // namespace doppio
