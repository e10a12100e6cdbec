#include "doppio/compiler/passes.h"

namespace doppio::compiler {

int RemoveDeadCode(Graph& graph) {
  const size_t before = graph.nodes().size();
  graph.ForEachNode([&](Node& node) {
    if (std::ranges::none_of(node.out, &Value::uses)) graph.Remove(node);
    return false;
  });
  const auto dropped = static_cast<int>(before - graph.nodes().size());
  return dropped + graph.ForEachNode([&](Node& node) {
    if (node.out.size() == 1 || !node.gives_one()) return false;
    graph.Rewrite(node, *node.def, node.in);
    return true;
  });
}

}  // namespace doppio::compiler
