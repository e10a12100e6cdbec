#include "doppio/cli/model.h"

#include <algorithm>
#include <set>

#include "doppio/core/net_audit.h"
#include "doppio/core/spelling.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

// A tensor given by name replaces its namesake in the TensorProtos.
NamedTensors ReadInputs(const ModelFiles& files) {
  NamedTensors inputs = files.tensors.empty() ? NamedTensors() : ReadTensors(files.tensors);
  std::set<std::string> given;
  for (const auto& [name, path] : files.inputs) {
    Enforce(given.insert(name).second, "the input {} is given twice", Quoted{name});
    inputs.emplace_back(name, ReadTensor(path));
  }
  return inputs;
}

std::vector<std::string> OutputNames(const ModelFiles& files, const NetDef& net) {
  std::vector<std::string> names = files.fetches;
  if (names.empty()) names.assign(net.external_output().begin(), net.external_output().end());
  if (names.empty() && !net.op().empty()) {
    // Which is also what a binary net looks like that was cut off between two operators.
    Warn("the net names no outputs, so those of its last operator are taken");
    names.assign(net.op().rbegin()->output().begin(), net.op().rbegin()->output().end());
  }
  DropRepeats(names);
  return names;
}

// A misspelt name would leave the init net's placeholder in place, and the net would run on that.
void CheckInputsAreRead(const NamedTensors& inputs, const NetDef& net,
                        const std::vector<std::string>& outputs) {
  std::vector<std::string> known = NetAudit().Follow(net).missing_blobs;
  known.insert(known.end(), net.external_input().begin(), net.external_input().end());
  known.insert(known.end(), outputs.begin(), outputs.end());
  for (const auto& [name, tensor] : inputs) {
    if (std::find(known.begin(), known.end(), name) == known.end())
      Fail("it has no input {}{}", Quoted{name}, DidYouMean(name, known));
  }
}

// Exported init nets fill a net's input with a constant, so that a net runs, or fails oddly, without one.
void WarnOfPlaceholder(const NetDef& init, const NetDef& net, const NamedTensors& inputs) {
  if (net.op().empty() || net.op(0).input().empty()) return;
  const std::string& name = net.op(0).input(0);
  const auto fills = [&](const OperatorDef& op) {
    return op.type() == "ConstantFill" && !op.output().empty() && op.output(0) == name;
  };
  if (inputs.empty() && std::any_of(init.op().begin(), init.op().end(), fills)) {
    Warn(fmt::format("no --input was given, so {} is the init net's placeholder", Quoted{name}));
  }
}

bool LookSwapped(const NetDef& init, const NetDef& net) {
  NetAudit audit;
  const bool self_contained = audit.Follow(net).missing_blobs.empty();
  const std::vector<std::string> read = NetAudit().Follow(init).missing_blobs;
  return self_contained &&
         std::any_of(read.begin(), read.end(), [&](const auto& blob) { return audit.Provides(blob); });
}

}  // namespace

Model::Model(const ModelFiles& files, Workspace& workspace, std::optional<Device> device)
    : workspace_(workspace) {
  const bool is_folder = fs::is_directory(files.model);
  path_ = is_folder ? files.model / "predict_net.pb" : files.model;
  const fs::path init_path = is_folder && files.init.empty() ? files.model / "init_net.pb" : files.init;
  for (const fs::path& path : {path_, init_path}) {
    std::error_code absent;
    Enforce(!fs::equivalent(path, files.out, absent), "{}: the outputs would replace the net",
            Printable(path.string()));
  }
  const NetDef net = ReadNet(path_);
  const NetDef init = init_path.empty() ? NetDef() : ReadNet(init_path);
  inputs_ = ReadInputs(files);

  NetAudit audit;
  std::string problems;
  const auto follow = [&](const fs::path& path, const NetDef& def) {
    const std::string found = WithinFile(path, [&] { return audit.Follow(def).Describe(); });
    if (!found.empty())
      problems += fmt::format("{}{}: {}", problems.empty() ? "" : "; ", Printable(path.string()), found);
  };
  follow(init_path, init);
  for (const auto& [name, tensor] : inputs_) audit.Provide(name);
  follow(path_, net);
  if (!problems.empty()) Fail("{}{}", problems, LookSwapped(init, net) ? " (are the two nets swapped?)" : "");
  outputs_ = OutputNames(files, net);
  WithinFile(path_, [&] {
    Enforce(!outputs_.empty(), "it has {}", net.op().empty() ? "no operators" : "no outputs");
    CheckInputsAreRead(inputs_, net, outputs_);
    for (const std::string& name : outputs_) {
      if (!audit.Provides(name))
        Fail("nothing makes the output {}{}", Quoted{name}, DidYouMean(name, audit.provided()));
    }
  });

  WarnOfPlaceholder(init, net, inputs_);
  if (device) workspace.context(*device);  // so that a missing GPU is not blamed on a file
  WithinFile(path_, [&] { net_.emplace(net, workspace, Placement{device}); });
  WithinFile(init_path, [&] { workspace.RunNetOnce(init, device); });
  for (auto& [name, tensor] : inputs_) tensor = workspace.To(tensor, device.value_or(kHost));
}

void Model::FeedInputs() {
  for (const auto& [name, tensor] : inputs_) workspace_.Feed(name, tensor);
}

void Model::Run() {
  FeedInputs();
  WithinFile(path_, [&] { net_->Run(); });
}

NamedTensors Model::FetchOutputs() {
  NamedTensors tensors;
  for (const std::string& name : outputs_)
    tensors.emplace_back(name, WithinFile(path_, [&] { return workspace_.Fetch(name); }));
  return tensors;
}

}  // namespace doppio::cli
