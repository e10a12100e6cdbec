// Relu and its kind, and the sum with a residual, are done while the operator before has its results at hand.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/passes/fusing.h"

namespace doppio::compiler {
namespace {

bool Adds(const Graph& graph, const Node& node) {
  return node.facts.adds && (graph.has_fixed_sizes() || !node.facts.broadcasts);
}

bool FuseLimits(Graph& graph, Node& node) {
  const Node* first = node.in[node.facts.affine->input]->sole_producer();
  if (first == nullptr) return false;
  const Facts& facts = first->facts;
  const math::Limits limits = facts.limits.Then(node.facts.limits);
  if (std::optional<Fusion> fusion = Fusion::Of(first)) {
    fusion->limits = limits;
    fusion->Replace(graph, node);
  } else if (facts.affine && facts.affine->axis && IsTame(*facts.affine)) {
    RewriteAsAffine(graph, node, first->in[facts.affine->input], *facts.affine, limits);
  } else if (Adds(graph, *first) && limits == math::kRelu) {
    graph.Rewrite(node, DefOf("SumRelu"), first->in);
  } else if (facts.takes_relu && limits == math::kRelu) {
    OperatorDef def = *first->def;
    SetArgument(def, "relu").set_i(1);
    graph.Rewrite(node, std::move(def), first->in);
  } else {
    return false;
  }
  return true;
}

// Of two products, the later takes the other's result.
bool FuseResidual(Graph& graph, Node& node) {
  const auto turn = [&](int input) {
    return node.in[input]->producer != nullptr ? node.in[input]->producer->index : -1;
  };
  const int later = turn(1) > turn(0) ? 1 : 0;
  for (const int input : {later, 1 - later}) {
    std::optional<Fusion> fusion = Fusion::Of(node.in[input]->sole_producer());
    if (!fusion || !fusion->ends_with_sums()) continue;
    fusion->residual = node.in[1 - input];
    fusion->limits = node.facts.limits;
    fusion->Replace(graph, node);
    return true;
  }
  return false;
}

}  // namespace

int FuseEpilogues(Graph& graph) {
  return graph.ForEachNode([&](Node& node) {
    if (node.facts.affine && node.facts.affine->changes_nothing()) return FuseLimits(graph, node);
    return Adds(graph, node) && FuseResidual(graph, node);
  });
}

}  // namespace doppio::compiler
