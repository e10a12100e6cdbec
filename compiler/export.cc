#include "doppio/compiler/export.h"

#include "doppio/compiler/definitions.h"

namespace doppio::compiler {

std::string Exporter::NewName(const std::string& like) {
  while (true) {
    if (std::string name = fmt::format("{}.{}", like, ++last_number_); !uses_.mentions.contains(name))
      return name;
  }
}

void Exporter::Add(Graph& graph, const OperatorDef& model) {
  std::unordered_map<const Value*, std::string> names;
  Names given;
  for (const Value& value : graph.values()) {
    if (value.is_given) given.insert(names[&value] = value.name);
  }
  // An output is written where it belongs, unless an input is still there.
  for (const auto& [name, value] : graph.outputs()) {
    if (value->producer != nullptr && !given.contains(name)) names.emplace(value, name);
  }
  const auto name_of = [&](const Value* value) {
    const auto [entry, is_new] = names.try_emplace(value);
    if (is_new) entry->second = NewName(value->name);
    if (is_new && value->constant != nullptr) constants_.emplace_back(entry->second, graph.OnHost(*value));
    return entry->second;
  };
  const auto add = [&](const OperatorDef& def) -> OperatorDef& {
    OperatorDef& op = *net_.add_op() = def;
    op.clear_input();
    op.clear_output();
    op.clear_device_option();
    if (model.has_device_option()) *op.mutable_device_option() = model.device_option();
    return op;
  };
  const auto copy = [&](const std::string& from, const std::string& to) {
    OperatorDef& op = add(DefOf("Copy"));
    op.add_input(from);
    op.add_output(to);
    return to;
  };

  for (const Node& node : graph.nodes()) {
    OperatorDef& op = add(*node.def);
    for (const Value* value : node.in) op.add_input(name_of(value));
    for (const Value* value : node.out) op.add_output(name_of(value));
  }
  for (const auto& [name, value] : graph.outputs()) {
    if (value->is_given && name_of(value) == value->name)
      names[value] = copy(value->name, NewName(value->name));
  }
  for (const auto& [name, value] : graph.outputs()) {
    if (name_of(value) != name) copy(name_of(value), name);
  }
}

}  // namespace doppio::compiler
