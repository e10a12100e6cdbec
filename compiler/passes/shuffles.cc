// A convolution can read shuffled channels where they were, if its weights are permuted to match. A depthwise
// one only hands the shuffle on to its reader.
#include <fmt/format.h>

#include <numeric>

#include "doppio/compiler/passes.h"
#include "doppio/compiler/passes/fusing.h"

namespace doppio::compiler {
namespace {

// For each channel after the shuffle, the one that it was.
Dims SourcesOf(int64_t channels, int64_t groups) {
  Dims sources(channels);
  for (int64_t c = 0; c < channels; ++c) sources[c] = c % groups * (channels / groups) + c / groups;
  return sources;
}

// The places of each `run` of sources, from the lowest source up.
Dims SortingOf(const Dims& sources, int64_t run) {
  Dims order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto* first = order.begin(); first != order.end(); first += run)
    std::ranges::sort(first, first + run, {}, [&](int64_t place) { return sources[place]; });
  return order;
}

// Sees the constant as [groups, outer, run, inner], and takes channel order[g * run + c] for channel c of
// group g.
Value* Permuted(Graph& graph, const Value& value, const Dims& order, int64_t run, int64_t inner) {
  const auto permute = [order, run, inner](ArrayRef<Tensor> sources, Workspace& workspace) {
    const Tensor from = workspace.To(sources[0], kHost);
    Tensor to(from.type());
    const auto* given = from.data<float>();
    auto* permuted = to.mutable_data<float>();
    const int64_t lines = from.count() / (run * inner),
                  outer = lines / (static_cast<int64_t>(order.size()) / run);
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t c = 0; c < run; ++c)
        permuted =
            std::copy_n(given + (line * run + order[line / outer * run + c] % run) * inner, inner, permuted);
    }
    return to;
  };
  const std::string recipe = fmt::format("in runs of {} by {} as {}", run, inner, fmt::join(order, " "));
  return graph.AddConstant(value.name,
                           Constant::Derive({value.constant}, recipe, value.type, kHost, permute));
}

bool HandOn(Graph& graph, Node& node, Fusion fusion, const Node& shuffle, const Dims& sources) {
  if (fusion.residual != nullptr || (fusion.bias != nullptr && fusion.bias->constant == nullptr))
    return false;
  const int64_t channels = fusion.filters();
  const Dims order = SortingOf(sources, channels);
  fusion.weights = Permuted(graph, *fusion.weights, order, channels, fusion.weights->type.row_count());
  if (fusion.bias != nullptr) fusion.bias = Permuted(graph, *fusion.bias, order, channels, 1);
  fusion.x = shuffle.in[0];
  graph.Rewrite(node, *shuffle.def, {fusion.InsertBefore(graph, node)});
  return true;
}

bool Absorb(Graph& graph, Node& node, Fusion fusion, const Node& shuffle, const Dims& sources) {
  if (fusion.groups > 1 && !fusion.reads_channels_freely) return false;
  const int64_t run = static_cast<int64_t>(sources.size()) / fusion.groups;
  const Dims order = SortingOf(sources, run);
  const int64_t inner = shuffle.facts.order->channels_last ? 1 : fusion.weights->type.row_count() / run;
  fusion.weights = Permuted(graph, *fusion.weights, order, run, inner);
  if (fusion.groups > 1) {
    Argument& argument = SetArgument(fusion.def, "sources");
    for (const int64_t place : order) argument.add_ints(sources[place]);
  }
  fusion.x = shuffle.in[0];
  fusion.Replace(graph, node);
  return true;
}

}  // namespace

int FoldShuffles(Graph& graph) {
  return graph.ForEachNode([&](Node& node) {
    const Node* shuffle = node.facts.product && node.facts.order ? node.in[0]->sole_producer() : nullptr;
    if (shuffle == nullptr || shuffle->facts.shuffled_groups == 0 ||
        shuffle->facts.order->channels_last != node.facts.order->channels_last)
      return false;
    const std::optional<Fusion> fusion = Fusion::Of(&node);
    if (!fusion || !fusion->reads_x_as_it_is()) return false;
    const Dims sources =
        SourcesOf(fusion->x->type.dims[fusion->channel_axis], shuffle->facts.shuffled_groups);
    return (fusion->is_depthwise ? HandOn : Absorb)(graph, node, *fusion, *shuffle, sources);
  });
}

}  // namespace doppio::compiler
