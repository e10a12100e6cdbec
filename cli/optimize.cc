#include "doppio/cli/commands.h"
#include "doppio/cli/inputs.h"
#include "doppio/compiler/blob_uses.h"
#include "doppio/core/files.h"
#include "doppio/core/net_audit.h"
#include "doppio/core/tensor_fill.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

// The old parameters and init net, less the weights that nothing reads any more, and then the new constants.
NetDef InitNetFor(const CompiledNet::Optimised& optimised, SavedModel old) {
  compiler::Names needed = compiler::BlobUses(optimised.net).read;
  needed.merge(compiler::BlobUses(old.init).read);
  needed.insert(optimised.net.external_output().begin(), optimised.net.external_output().end());
  for (const OperatorDef& op : old.init.op()) needed.insert(op.input().begin(), op.input().end());
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };

  auto operators = std::move(*old.init.mutable_op());
  NetDef init = std::move(old.init);
  init.clear_op();
  init.clear_external_input();
  init.clear_external_output();
  for (const auto& [name, tensor] : old.parameters) {
    if (is_needed(name)) *init.add_op() = FillOf(name, tensor);
  }
  for (OperatorDef& op : operators) {
    if (compiler::BlobUses(op).is_impure || op.output().empty() ||
        std::ranges::any_of(op.output(), is_needed))
      *init.add_op() = std::move(op);
  }
  for (const auto& [name, tensor] : optimised.constants) *init.add_op() = FillOf(name, tensor);
  return init;
}

void Write(const ModelFiles& files, const fs::path& folder, CompiledNet::Optimised optimised) {
  NetDef& net = optimised.net;
  SavedModel old = ReadModel(files.model, files.init);
  const std::vector<std::string> outputs = OutputNames(files, old.net);
  const std::vector<std::string> read = NetAudit().Follow(net).missing_blobs;
  net.mutable_external_output()->Assign(outputs.begin(), outputs.end());
  net.mutable_external_input()->Assign(read.begin(), read.end());
  const NetDef init = InitNetFor(optimised, std::move(old));
  WithinFile(folder, [&] {
    Enforce(init.ByteSizeLong() <= INT32_MAX, "its weights are more than a NetDef can hold");
    fs::create_directories(folder);
    PendingFile init_file(fs::weakly_canonical(folder / "init_net.pb"), {init.SerializeAsString()});
    PendingFile net_file(fs::weakly_canonical(folder / "predict_net.pb"), {net.SerializeAsString()});
    init_file.Commit();
    net_file.Commit();
  });
  fmt::print("wrote {} operators to {}, beside init_net.pb\n", net.op_size(),
             Printable((folder / "predict_net.pb").string()));
}

}  // namespace

void Optimize(ModelFiles files, DeviceOptions options, const std::vector<std::string>& shapes) {
  const fs::path folder = std::exchange(files.out, {});
  Enforce(folder.empty() || !fs::exists(folder) || (fs::is_directory(folder) && fs::is_empty(folder)),
          "{}: --out must name a new or empty folder, so that no model is lost", Printable(folder.string()));
  for (const std::string& shape : shapes) {
    const auto [name, type] = ParseShape(shape);
    Tensor zeros(type);
    std::memset(zeros.mutable_raw_data(), 0, type.bytes());
    files.made_up.emplace_back(name, zeros);
  }
  const auto run = [&](const auto& ask) {
    Workspace workspace(options.threads, options.root.value_or("."));
    Model model(files, workspace, options);
    shapes.empty() ? model.Run() : Within([] { return "with zeros for each --shape"; }, [&] { model.Run(); });
    return ask(*model.compiled());
  };
  const CompileReport report = run(std::mem_fn(&CompiledNet::report));
  for (const PassReport& pass : report.passes) {
    fmt::print("{:<10} {:>7}  {}\n", pass.name,
               !options.compile.skipped_passes.contains(pass.name) ? std::to_string(pass.changes) : "skipped",
               pass.counts);
  }
  fmt::print(
      "\na run takes {} operators in place of {}, and an arena of {:.2f} MB for at most {:.2f} MB of live "
      "tensors\n",
      report.operators, report.given_operators, static_cast<double>(report.arena_bytes) / 1e6,
      static_cast<double>(report.live_bytes) / 1e6);
  options.compile.folds_shapes = false;
  if (!folder.empty()) Write(files, folder, run(std::mem_fn(&CompiledNet::Export)));
}

}  // namespace doppio::cli
