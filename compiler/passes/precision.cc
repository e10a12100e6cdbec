// A product is wrapped in casts to a half type and back, and so is an operator that is safe in that type and
// reads what such a cast gives. As with layouts, the casts between two of them go unused. Kernels still sum
// in float32.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/passes/fusing.h"
#include "doppio/operators/linear/fusion.h"

namespace doppio::compiler {
namespace {

// How many of its first inputs take the half type if its data does. The others are parameters that stay
// float32.
size_t DataInputsOf(const Node& node) {
  const Facts& facts = node.facts;
  const size_t all = node.in.size();
  if (!node.gives_one() && !facts.split_axis) return 0;
  if (facts.product) return all - (Epilogue::HasPrologue(all) ? 3 : 0);
  if (facts.joined_axis || facts.adds) return all;
  const bool moves = facts.split_axis || node.schema->is_view() || facts.is_view || facts.moves_channels_last;
  const bool only_limits = facts.affine && facts.affine->changes_nothing() && all == 1;
  return moves || only_limits || facts.takes_relu || (facts.order && (all == 1 || facts.affine)) ? 1 : 0;
}

int AllowTf32(Graph& graph) {
  return graph.ForEachNode([&](Node& node) {
    std::optional<Fusion> fusion = Fusion::Of(&node);
    if (!fusion) return false;
    SetArgument(fusion->def, "tf32").set_i(1);
    fusion->Replace(graph, node);
    return true;
  });
}

}  // namespace

int LowerPrecision(Graph& graph, Precision precision) {
  if (precision == Precision::kFp32) return 0;
  if (precision == Precision::kTf32) return graph.device().is_cpu() ? 0 : AllowTf32(graph);
  const OperatorDef narrow = DefOf(precision == Precision::kFp16 ? "FloatToHalf" : "FloatToBFloat16");
  std::unordered_map<const Value*, Value*> made_narrow, cast_narrow;
  return graph.ForEachNode([&](Node& node) {
    const size_t data = DataInputsOf(node);
    if (data == 0 || node.in[0]->type.dtype != ScalarType::Float) return false;
    const auto was_narrow = [&](const Value* value) { return made_narrow.contains(value); };
    if (!node.facts.product && std::none_of(node.in.begin(), node.in.begin() + data, was_narrow))
      return false;
    Values in = node.in;
    for (size_t index = 0; index < data; ++index) {
      Value*& twin = (was_narrow(in[index]) ? made_narrow : cast_narrow)[in[index]];
      if (twin == nullptr) twin = graph.Insert(node, narrow, {in[index]})[0];
      in[index] = twin;
    }
    const Values wide = node.out;
    for (size_t index = 0; Value * value : graph.Wrap(node, *node.def, in, DefOf("HalfToFloat")))
      made_narrow[wide[index++]] = value;
    return true;
  });
}

}  // namespace doppio::compiler
