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
      Warn(fmt::format("{} looks like the init net's placeholder for an input, and no --input replaces it",
                       Quoted{name}));
  }
}

// The blobs that are not weights. Without any, the whole net would be folded, and there would be nothing to
// time.
std::vector<std::string> DataOf(const SavedModel& model, const NamedTensors& inputs) {
  std::vector<std::string> names = Placeholders(model);
  for (const auto& [name, tensor] : inputs) names.push_back(name);
  if (names.empty()) {
    names = NetAudit().Follow(model.net).missing_blobs;
    names.resize(std::min<size_t>(names.size(), 1));
  }
  return names;
}

bool LookSwapped(const NetDef& init, const NetDef& net) {
  NetAudit audit;
  const bool self_contained = audit.Follow(net).missing_blobs.empty();
  const std::vector<std::string> read = NetAudit().Follow(init).missing_blobs;
  return self_contained &&
         std::any_of(read.begin(), read.end(), [&](const auto& blob) { return audit.Provides(blob); });
}

}  // namespace

void RefuseToReplace(const ModelFiles& files, const fs::path& out) {
  const auto [net, init] = NetPaths(files.model, files.init);
  for (const fs::path& path : {net, init}) {
    std::error_code absent;
    Enforce(!fs::equivalent(path, out, absent), "{}: the outputs would replace the net",
            Printable(path.string()));
  }
  std::error_code absent;
  const bool hides_net = fs::equivalent(files.model, fs::absolute(out, absent).parent_path(), absent) &&
                         (out.stem() == net.stem() || out.stem() == init.stem()) && out.extension() == ".pb";
  Enforce(!hides_net, "{}: the outputs would be taken for the net", Printable(out.string()));
  const auto is_out = [&](const fs::path& path) { return fs::equivalent(path, out, absent); };
  Enforce(!is_out(files.tensors) &&
              std::ranges::none_of(files.inputs, is_out, [](const auto& input) { return input.second; }),
          "{}: the output would replace the input", Printable(out.string()));
  Enforce(!IsMinidb(out) || fs::is_empty(out), "{}: the outputs would replace a minidb",
          Printable(out.string()));
}

bool ModelFiles::out_is_png() const { return UpperCase(out).ends_with(".PNG"); }

std::vector<std::string> OutputNames(const ModelFiles& files, const NetDef& net) {
  std::vector<std::string> names = files.fetches.empty() ? DefaultOutputs(net) : files.fetches;
  // Which is also what a binary net looks like that was cut off between two operators.
  if (files.fetches.empty() && net.external_output().empty() && !names.empty())
    Warn("the net names no outputs, so those of its last operator are taken");
  DropRepeats(names);
  return names;
}

Model::Model(const ModelFiles& files, Workspace& workspace, const DeviceOptions& options)
    : workspace_(workspace) {
  const std::optional<Device>& device = options.device;
  RefuseToReplace(files, files.out);
  SavedModel saved = ReadModel(files.model, files.init);
  const NetDef &net = saved.net, &init = saved.init;
  const fs::path& init_path = saved.init_path;
  path_ = saved.net_path;
  inputs_ = ReadInputs(files, net);
  for (const auto& [name, tensor] : files.made_up) {
    Enforce(std::ranges::count(inputs_, name, &NamedTensors::value_type::first) == 0,
            "the input {} is given twice", Quoted{name});
    inputs_.emplace_back(name, tensor);
  }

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
  for (const std::string& name : outputs_) {
    if (fs::is_directory(files.out)) RefuseToReplace(files, NpyPath(files.out, name));
  }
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
  WithinFile(path_, [&] {
    if (options.optimize) {
      net_ = std::make_unique<CompiledNet>(net, workspace, Signature{DataOf(saved, inputs_), outputs_},
                                           Placement{device}, options.compile);
    } else {
      net_ = std::make_unique<Net>(net, workspace, Placement{device});
    }
  });
  for (auto& [name, tensor] : saved.parameters)
    workspace.Feed(name, workspace.To(std::exchange(tensor, {}), device.value_or(kHost)));
  WithinFile(init_path, [&] { workspace.RunNetOnce(std::move(saved.init), device); });
  for (auto& [name, tensor] : inputs_) tensor = workspace.To(tensor, device.value_or(kHost));
}

void Model::Run() {
  for (const auto& [name, tensor] : inputs_) workspace_.Feed(name, tensor);
  WithinFile(path_, [&] { net_->Run(); });
}

NamedTensors Model::FetchOutputs() {
  NamedTensors tensors;
  for (const std::string& name : outputs_)
    tensors.emplace_back(name, WithinFile(path_, [&] { return workspace_.Fetch(name); }));
  return tensors;
}

}  // namespace doppio::cli
