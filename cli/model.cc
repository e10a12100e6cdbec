#include "doppio/cli/model.h"

#include <algorithm>

#include "doppio/cli/inputs.h"
#include "doppio/core/minidb.h"
#include "doppio/core/net_audit.h"
#include "doppio/core/spelling.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

// A misspelt name would leave the init net's placeholder in place, and the net would run on that.
void CheckInputsAreRead(const NamedTensors& inputs, const NetDef& net,
                        const std::vector<std::string>& outputs) {
  std::vector<std::string> known = NetAudit().Follow(net).missing_blobs;
  known.insert(known.end(), net.external_input().begin(), net.external_input().end());
  known.insert(known.end(), outputs.begin(), outputs.end());
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(known, name) > 0) continue;
    const std::string guess = DidYouMean(name, known);
    Fail("it has no input {}{}", Quoted{name}, guess.empty() ? " (doppio inspect lists them)" : guess);
  }
}

// A net runs, or fails oddly, on the init net's placeholder for an input that was forgotten.
void WarnOfPlaceholders(const SavedModel& model, const NamedTensors& inputs) {
  for (const std::string& name : Placeholders(model)) {
    if (std::ranges::count(inputs, name, &NamedTensors::value_type::first) == 0)
      Warn(fmt::format("no --input was given, so {} is the init net's placeholder", Quoted{name}));
  }
}

void RefuseToReplace(std::initializer_list<fs::path> nets, const fs::path& out) {
  for (const fs::path& path : nets) {
    std::error_code absent;
    Enforce(fs::is_directory(path) || !fs::equivalent(path, out, absent),
            "{}: the outputs would replace the net", Printable(path.string()));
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

bool ModelFiles::out_is_png() const { return UpperCase(out).ends_with(".PNG"); }

std::vector<std::string> OutputNames(const ModelFiles& files, const NetDef& net) {
  std::vector<std::string> names = files.fetches;
  if (names.empty()) names.assign(net.external_output().begin(), net.external_output().end());
  if (names.empty() && !net.op().empty() && !net.op().rbegin()->output().empty()) {
    // Which is also what a binary net looks like that was cut off between two operators.
    Warn("the net names no outputs, so those of its last operator are taken");
    names.assign(net.op().rbegin()->output().begin(), net.op().rbegin()->output().end());
  }
  DropRepeats(names);
  return names;
}

Model::Model(const ModelFiles& files, Workspace& workspace, std::optional<Device> device)
    : workspace_(workspace) {
  RefuseToReplace({files.model, files.init}, files.out);
  Enforce(!IsMinidb(files.out) || fs::is_empty(files.out), "{}: the outputs would replace a minidb",
          Printable(files.out));
  for (const auto& [name, path] : files.inputs) {
    std::error_code absent;
    Enforce(!files.out_is_png() || !fs::equivalent(path, files.out, absent),
            "{}: the output would replace the input", Printable(files.out));
  }
  SavedModel saved = ReadModel(files.model, files.init);
  const NetDef &net = saved.net, &init = saved.init;
  const fs::path& init_path = saved.init_path;
  path_ = saved.net_path;
  RefuseToReplace({path_, init_path}, files.out);
  inputs_ = ReadInputs(files, net);

  NetAudit audit;
  for (const auto& [name, tensor] : saved.parameters) audit.Provide(name);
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
    Enforce(!outputs_.empty() || !net.op().empty(), "it has no operators");
    CheckInputsAreRead(inputs_, net, outputs_);
    for (const std::string& name : outputs_) {
      if (!audit.Provides(name))
        Fail("nothing makes the output {}{}", Quoted{name}, DidYouMean(name, audit.provided()));
    }
  });

  WarnOfPlaceholders(saved, inputs_);
  if (device) workspace.context(*device);  // so that a missing GPU is not blamed on a file
  WithinFile(path_, [&] { net_.emplace(net, workspace, Placement{device}); });
  for (auto& [name, tensor] : saved.parameters)
    workspace.Feed(name, workspace.To(std::exchange(tensor, {}), device.value_or(kHost)));
  WithinFile(init_path, [&] { workspace.RunNetOnce(std::move(saved.init), device); });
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
