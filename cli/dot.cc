#include "doppio/cli/dot.h"

#include <set>

#include "doppio/core/schema.h"

namespace doppio::cli {
namespace {

// Users' names stay text: in a label, Graphviz reads backslashes and HTML entities, and only valid UTF-8.
std::string Label(std::initializer_list<std::string_view> lines) {
  std::string label;
  for (const std::string_view line : lines) {
    if (!label.empty()) label += "\\n";
    for (const char byte : Printable(line))
      label += byte == '&' ? "&amp;" : byte == '"' ? "\\\"" : byte == '\\' ? "\\\\" : std::string(1, byte);
  }
  return "label=\"" + label + "\"";
}

}  // namespace

std::string DotGraph(const std::vector<ShapeAnalysis::Row>& rows,
                     const std::map<std::string, ShapeAnalysis::Known>& inputs,
                     const std::vector<std::string>& outputs) {
  struct Source {
    std::string node;
    std::string type;
  };
  std::map<std::string, Source> sources;
  std::string nodes;
  std::string edges;
  const auto connect = [&](const std::string& blob, const std::string& node) {
    if (const auto source = sources.find(blob); source != sources.end())
      edges +=
          fmt::format("  {} -> {} [{}];\n", source->second.node, node, Label({blob, source->second.type}));
  };
  for (const auto& [name, known] : inputs) {
    const std::string node = fmt::format("input{}", sources.size());
    nodes += fmt::format("  {} [shape=oval, fillcolor=lightblue, {}];\n", node, Label({name}));
    sources[name] = {node, known.Describe()};
  }
  for (size_t index = 0; index < rows.size(); ++index) {
    const OperatorDef& op = *rows[index].op;
    const std::string node = fmt::format("op{}", index);
    const bool stops = OperatorSchema::Find(op.type()) == nullptr || !rows[index].problem.empty();
    nodes += fmt::format("  {} [{}{}];\n", node, Label({op.type()}), stops ? ", fillcolor=salmon" : "");
    // A nested net's operators stand in a frame with the one that runs them.
    const int depth = rows[index].depth, next_depth = index + 1 < rows.size() ? rows[index + 1].depth : 0;
    if (next_depth > depth) nodes += fmt::format("  subgraph cluster{} {{ {};\n", index, node);
    for (int level = depth; level > next_depth; --level) nodes += "  }\n";
    for (const std::string& blob : std::set(op.input().begin(), op.input().end())) connect(blob, node);
    for (int output = 0; output < op.output_size(); ++output)
      sources[op.output(output)] = {node, rows[index].outputs[output].Describe()};
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    nodes +=
        fmt::format("  output{} [shape=oval, fillcolor=palegreen, {}];\n", index, Label({outputs[index]}));
    connect(outputs[index], fmt::format("output{}", index));
  }
  return fmt::format(
      "digraph net {{\n  node [shape=box, style=filled, fillcolor=whitesmoke, fontname=Helvetica];\n"
      "  edge [fontname=Helvetica, fontsize=9];\n{}{}}}\n",
      nodes, edges);
}

}  // namespace doppio::cli
