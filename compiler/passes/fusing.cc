#include "doppio/compiler/passes/fusing.h"

#include "doppio/operators/linear/fusion.h"

namespace doppio::compiler {

bool IsTame(const Affine& affine) {
  const auto fits = [](double number) { return std::isfinite(static_cast<float>(number)); };
  const auto is_normal = [](double scale) { return scale == 0 || std::isnormal(static_cast<float>(scale)); };
  return std::ranges::all_of(affine.center, fits) && std::ranges::all_of(affine.scale, is_normal) &&
         std::ranges::all_of(affine.shift, fits);
}

Values AddVectors(Graph& graph, const Value& x, int axis, const Affine& affine) {
  const int64_t channels = x.type.dims[axis];
  return {graph.AddFloats("center", channels, affine.center),
          graph.AddFloats("scale", channels, affine.scale), graph.AddFloats("shift", channels, affine.shift)};
}

void RewriteAsAffine(Graph& graph, Node& node, Value* x, const Affine& affine, math::Limits limits) {
  OperatorDef def = DefOf("ScaleChannels");
  if (affine.axis != 1) SetArgument(def, "order").set_s("NHWC");
  SetLimits(def, limits);
  Values in = {x};
  in.append(AddVectors(graph, *x, *affine.axis, affine));
  graph.Rewrite(node, std::move(def), in);
}

std::optional<Fusion> Fusion::Of(const Node* node) {
  if (node == nullptr || !node->facts.product || node->in[1]->constant == nullptr ||
      node->in[1]->type.dtype != ScalarType::Float)
    return std::nullopt;
  const Values& in = node->in;
  const bool has_residual = Epilogue::HasResidual(in.size());
  Fusion fusion{*node->facts.product,
                *node->def,
                in[0],
                in[1],
                in.size() > 2 ? in[2] : nullptr,
                has_residual ? in[Epilogue::kResidual] : nullptr,
                Values(in.end() - (Epilogue::HasPrologue(in.size()) ? 3 : 0), in.end()),
                node->facts.limits};
  // What had no effect must not get one.
  EraseArguments(fusion.def,
                 [&](const Argument& argument) { return !node->schema->Declares(argument.name()); });
  return fusion;
}

Values Fusion::Finish(Graph& graph) {
  def.set_type(fused_type);
  SetLimits(def, limits);
  Values in = {x, weights, bias != nullptr ? bias : graph.AddFloats("bias", filters(), 0.0)};
  if (residual != nullptr) in.push_back(residual);
  in.append(prologue);
  return in;
}

Value* Fusion::InsertBefore(Graph& graph, Node& next) {
  const Values in = Finish(graph);
  return graph.Insert(next, def, in)[0];
}

void Fusion::Replace(Graph& graph, Node& node) {
  const Values in = Finish(graph);
  graph.Rewrite(node, def, in);
}

}  // namespace doppio::compiler
