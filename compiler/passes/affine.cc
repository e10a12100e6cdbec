// SpatialBN, AffineChannel, and arithmetic with constants: merged with each other, or into the weights before
// them.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/passes/rewriting.h"

namespace doppio::compiler {
namespace {

Affine::Numbers Zip(const Affine::Numbers& a, const Affine::Numbers& b, const auto& combine) {
  Affine::Numbers result(std::max(a.size(), b.size()));
  for (size_t c = 0; c < result.size(); ++c)
    result[c] = combine(a[a.size() > 1 ? c : 0], b[b.size() > 1 ? c : 0]);
  return result;
}

// second(first(x)), unless they disagree on the axis or leave float32's range.
std::optional<Affine> Compose(const Affine& first, const Affine& second) {
  if (first.axis && second.axis && first.axis != second.axis) return std::nullopt;
  const Affine::Numbers centered = Zip(first.shift, second.center, std::minus());
  Affine both{0, first.axis ? first.axis : second.axis, first.center,
              Zip(first.scale, second.scale, std::multiplies()),
              Zip(Zip(centered, second.scale, std::multiplies()), second.shift, std::plus())};
  return IsTame(first) && IsTame(second) && IsTame(both) ? std::optional(std::move(both)) : std::nullopt;
}

bool FoldIntoWeights(Graph& graph, Node& node, Fusion fusion) {
  if (!fusion.ends_with_sums() || (fusion.bias != nullptr && fusion.bias->constant == nullptr)) return false;
  Affine biasing{.axis = fusion.channel_axis};
  if (fusion.bias != nullptr) {
    const auto* bias = graph.OnHost(*fusion.bias).data<float>();
    biasing.shift.assign(bias, bias + fusion.filters());
  }
  const std::optional<Affine> both = Compose(biasing, *node.facts.affine);
  if (!both) return false;
  if (both->scale != Affine::Numbers{1}) {
    Dims per_filter(fusion.weights->type.rank(), 1);
    per_filter[0] = fusion.filters();
    fusion.weights = graph.Insert(node, DefOf("Mul"),
                                  {fusion.weights, graph.AddFloats("scale", per_filter, both->scale)})[0];
  }
  fusion.bias = graph.AddFloats("bias", fusion.filters(), both->shift);
  fusion.limits = node.facts.limits;
  fusion.Replace(graph, node);
  return true;
}

// Single numbers alone are not merged. That would gain little, and they often feed a rounding or a
// comparison.
bool Merge(Graph& graph, Node& node, const Node& first) {
  if (!first.facts.affine || !first.facts.limits.are_open()) return false;
  const std::optional<Affine> both = Compose(*first.facts.affine, *node.facts.affine);
  if (!both || !both->axis) return false;
  RewriteAsAffine(graph, node, first.in[first.facts.affine->input], *both, node.facts.limits);
  return true;
}

const Node* Before(const Node& node) {
  const std::optional<Affine>& affine = node.facts.affine;
  return affine && !affine->changes_nothing() ? node.in[affine->input]->sole_producer() : nullptr;
}

}  // namespace

int FoldAffine(Graph& graph) {
  const int merged = graph.ForEachNode([&](Node& node) {
    const Node* first = Before(node);
    return first != nullptr && Merge(graph, node, *first);
  });
  return merged + graph.ForEachNode([&](Node& node) {
    std::optional<Fusion> fusion = Fusion::Of(Before(node));
    return fusion && FoldIntoWeights(graph, node, *std::move(fusion));
  });
}

}  // namespace doppio::compiler
