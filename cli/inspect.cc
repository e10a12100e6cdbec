#include <fmt/format.h>

#include <set>

#include "doppio/cli/commands.h"
#include "doppio/cli/dot.h"
#include "doppio/cli/inputs.h"
#include "doppio/core/net_audit.h"
#include "doppio/core/schema.h"
#include "doppio/core/spelling.h"

namespace doppio::cli {
namespace {

using Known = ShapeAnalysis::Known;
using Row = ShapeAnalysis::Row;

// If nothing else tells, the first blob that the net reads is taken for its input.
std::set<std::string> TrueInputs(const SavedModel& model, const std::vector<std::string>& read,
                                 const NetAudit& after_init) {
  const std::vector<std::string> placeholders = Placeholders(model);
  std::set<std::string> inputs(placeholders.begin(), placeholders.end());
  std::ranges::copy_if(read, std::inserter(inputs, inputs.end()),
                       [&](const std::string& name) { return !after_init.Provides(name); });
  if (inputs.size() == inputs.count("im_info") && !read.empty()) inputs.insert(read[0]);
  return inputs;
}

// Load is the one operator that is run, as nothing else tells what it makes.
std::vector<Row> FollowInit(const SavedModel& model, const DeviceOptions& options, ShapeAnalysis& shapes) {
  Workspace workspace(options.threads, options.root.value_or("."));
  NetDef loads;
  for (const OperatorDef& op : model.init.op()) {
    if (op.type() == "Load") *loads.add_op() = op;
  }
  WithinFile(model.init_path, [&] { workspace.RunNetOnce(loads, kHost); });
  for (const auto& [name, tensor] : model.parameters) shapes.Provide(name, tensor);
  std::vector<Row> rows = shapes.Follow(model.init);
  for (const std::string& name : workspace.BlobNames()) shapes.Provide(name, workspace.Get(name));
  return rows;
}

std::string Amount(double value, std::string_view unit) {
  constexpr std::array<std::string_view, 5> kPrefixes = {"", "k", "M", "G", "T"};
  size_t prefix = 0;
  for (; value >= 999.5 && prefix + 1 < kPrefixes.size(); value /= 1000) ++prefix;
  return fmt::format("{:.3g} {}{}", value, kPrefixes[prefix], unit);
}

std::string Blobs(const auto& names) { return Printable(fmt::format("{}", fmt::join(names, ", "))); }

void PrintOperators(const std::vector<Row>& rows) {
  fmt::print("\nOperators\n");
  for (int index = 0; const Row& row : rows) {
    const std::string cost = row.multiply_adds > 0 ? ", " + Amount(2 * row.multiply_adds, "FLOP") : "";
    const std::string result = OperatorSchema::Find(row.op->type()) == nullptr ? ": unsupported"
                               : !row.problem.empty()                          ? ": " + row.problem
                               : row.outputs.empty()                           ? ""
                                                     : ": " + row.outputs[0].Describe() + cost;
    fmt::print("{:>5}  {:{}}{} ({} -> {}){}\n", row.depth == 0 ? std::to_string(index++) : "", "",
               2 * row.depth + 1, Printable(row.op->type()), Blobs(row.op->input()), Blobs(row.op->output()),
               result);
  }
}

void PrintCosts(const std::vector<Row>& rows) {
  if (const auto row = std::ranges::find_if(rows, [](const Row& r) { return !r.problem.empty(); });
      row != rows.end())
    return fmt::print("Costs        unknown, as {} would fail: {}\n", Printable(row->op->type()),
                      row->problem);
  double multiply_adds = 0;
  int unknown = 0;
  bool is_bound = false;
  std::map<std::string, double> bytes;
  for (const Row& row : rows) {
    multiply_adds += row.multiply_adds;
    const OperatorSchema* schema = OperatorSchema::Find(row.op->type());
    unknown += !row.outputs.empty() && !row.outputs[0].type ? 1 : 0;
    for (size_t output = schema != nullptr && schema->is_view() ? 1 : 0; output < row.outputs.size();
         ++output) {
      const Known& known = row.outputs[output];
      double& most = bytes[row.op->output(static_cast<int>(output))];
      most = std::max(most, known.type ? static_cast<double>(known.type->bytes()) : 0);
      is_bound |= known.is_bound;
    }
  }
  double all_bytes = 0;
  for (const auto& [name, most] : bytes) all_bytes += most;
  if (unknown > 0)
    return fmt::print(
        "Costs        unknown, as {} of {} operators have no shapes; give the inputs with --shape or "
        "--input\n",
        unknown, rows.size());
  fmt::print("FLOPs        {}{} in convolutions and matrix products\n", is_bound ? "at most " : "",
             Amount(2 * multiply_adds, "FLOP"));
  fmt::print("Memory       {}{} for the blobs that it makes\n", is_bound ? "at most " : "",
             Amount(all_bytes, "B"));
}

void PrintUnsupported(std::initializer_list<const std::vector<Row>*> nets) {
  std::map<std::string, int> counts;
  for (const std::vector<Row>* rows : nets) {
    for (const Row& row : *rows) {
      if (OperatorSchema::Find(row.op->type()) == nullptr) ++counts[row.op->type()];
    }
  }
  std::vector<std::string> entries;
  for (const auto& [type, count] : counts) entries.push_back(fmt::format("{} ({})", type, count));
  fmt::print("Unsupported  {}\n", entries.empty() ? "none" : Blobs(entries));
}

}  // namespace

void Inspect(const ModelFiles& files, const DeviceOptions& options,
             const std::vector<std::string>& shapes_given, bool as_dot) {
  const SavedModel model = ReadModel(files.model, files.init);
  NetAudit after_init;
  for (const auto& [name, tensor] : model.parameters) after_init.Provide(name);
  WithinFile(model.init_path, [&] { after_init.Follow(model.init); });
  const std::vector<std::string> read =
      WithinFile(model.net_path, [&] { return NetAudit().Follow(model.net).missing_blobs; });

  ShapeAnalysis shapes;
  const std::vector<Row> init_rows = FollowInit(model, options, shapes);
  std::map<std::string, Known> inputs;
  for (const std::string& name : TrueInputs(model, read, after_init)) {
    const std::optional<TensorType>& filled = shapes[name].type;
    inputs[name] = filled && filled->count() > 1 ? Known{filled} : Known{};
  }
  const auto give = [&](const std::string& name, Known known) {
    Enforce(std::ranges::count(read, name) + std::ranges::count(model.net.external_input(), name) > 0,
            "{}: it has no input {}{}", Printable(model.net_path.string()), Quoted{name},
            DidYouMean(name, read));
    inputs[name] = std::move(known);
  };
  for (const auto& [name, tensor] : ReadInputs(files, model.net)) give(name, {tensor.type(), false, tensor});
  for (const std::string& text : shapes_given) {
    const auto [name, type] = ParseShape(text);
    give(name, {type});
  }
  for (const auto& [name, known] : inputs) shapes.Provide(name, known);

  int64_t tensors = 0, elements = 0, bytes = 0;
  for (const std::string& name : read) {
    if (const std::optional<TensorType>& type = shapes[name].type; type && !inputs.contains(name))
      ++tensors, elements += type->count(), bytes += type->bytes();
  }
  const std::vector<Row> rows = shapes.Follow(model.net);
  const std::vector<std::string> outputs = OutputNames(files, model.net);
  if (as_dot) return fmt::print("{}", DotGraph(rows, inputs, outputs));

  fmt::print("Inputs{}\n", model.init_path.empty() ? " (and weights, as there is no init net)" : "");
  for (const auto& [name, known] : inputs) fmt::print("  {}: {}\n", Printable(name), known.Describe());
  fmt::print("Outputs\n");
  for (const std::string& name : outputs) fmt::print("  {}: {}\n", Printable(name), shapes[name].Describe());
  fmt::print("Parameters   {} in {} tensors, {}\n", elements, tensors,
             Amount(static_cast<double>(bytes), "B"));
  PrintCosts(rows);
  PrintUnsupported({&init_rows, &rows});
  PrintOperators(rows);
}

}  // namespace doppio::cli
