// SpatialBN, AffineChannel, and arithmetic with constants: merged with each other, or into the weights before
// them.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/passes/fusing.h"

namespace doppio::compiler {
namespace {

double At(const Affine::Numbers& numbers, size_t channel) {
  return numbers[numbers.size() > 1 ? channel : 0];
}

// second(first(x)), unless they disagree on the axis or leave float32's range. With `recenters`, its center
// is where the second's is, and else the first's.
std::optional<Affine> Compose(const Affine& first, const Affine& second, bool recenters) {
  if ((first.axis && second.axis && first.axis != second.axis) || !IsTame(first) || !IsTame(second))
    return std::nullopt;
  Affine both{0, first.axis ? first.axis : second.axis, {}, {}, {}};
  const size_t channels = std::max({first.center.size(), first.scale.size(), first.shift.size(),
                                    second.center.size(), second.scale.size(), second.shift.size()});
  for (size_t c = 0; c < channels; ++c) {
    const double old_center = At(first.center, c), scale = At(first.scale, c),
                 gap = At(second.center, c) - At(first.shift, c);
    const auto moved = static_cast<float>(old_center + gap / scale);
    const double center = recenters && At(second.center, c) != 0 && std::isfinite(moved) ? moved : old_center;
    both.center.push_back(center);
    both.scale.push_back(scale * At(second.scale, c));
    both.shift.push_back((scale * (center - old_center) - gap) * At(second.scale, c) + At(second.shift, c));
  }
  return IsTame(both) ? std::optional(std::move(both)) : std::nullopt;
}

bool FoldIntoWeights(Graph& graph, Node& node, Fusion fusion) {
  if (!fusion.ends_with_sums() || (fusion.bias != nullptr && fusion.bias->constant == nullptr)) return false;
  Affine biasing{.axis = fusion.channel_axis};
  if (fusion.bias != nullptr) {
    const auto* bias = graph.OnHost(*fusion.bias).data<float>();
    biasing.shift.assign(bias, bias + fusion.filters());
  }
  const std::optional<Affine> both = Compose(biasing, *node.facts.affine, false);
  if (!both) return false;
  if (std::ranges::count(both->scale, 1) != both->scale.size()) {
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
  const std::optional<Affine> both = Compose(*first.facts.affine, *node.facts.affine, true);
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
