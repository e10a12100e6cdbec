// An affine operator and its Relu cannot be folded into the convolution after them, as in a DenseNet. But
// they can be applied to each block of pixels as that reads it.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/passes/fusing.h"

namespace doppio::compiler {

int FusePrologues(Graph& graph) {
  return graph.ForEachNode([&](Node& node) {
    const Node* first = node.facts.product ? node.in[0]->sole_producer() : nullptr;
    if (first == nullptr || !first->facts.affine) return false;
    const Affine& affine = *first->facts.affine;
    std::optional<Fusion> fusion = Fusion::Of(&node);
    if (!fusion || !fusion->reads_channels_freely || !fusion->prologue.empty() || !IsTame(affine) ||
        affine.axis.value_or(fusion->channel_axis) != fusion->channel_axis)
      return false;
    fusion->x = first->in[affine.input];
    fusion->prologue = AddVectors(graph, *fusion->x, fusion->channel_axis, affine);
    SetLimits(fusion->def, first->facts.limits, "prologue_");
    fusion->Replace(graph, node);
    return true;
  });
}

}  // namespace doppio::compiler
