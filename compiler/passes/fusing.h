// What the passes share that fuse operators.
#pragma once

#include "doppio/compiler/definitions.h"
#include "doppio/compiler/graph.h"

namespace doppio::compiler {

// Whether float32 holds all its numbers. Otherwise rearranging them could change which results are NaN.
bool IsTame(const Affine& affine);

// The center, scale and shift for the channels of x.
Values AddVectors(Graph& graph, const Value& x, int axis, const Affine& affine);

// Makes the node a ScaleChannels. The affine map must have an axis.
void RewriteAsAffine(Graph& graph, Node& node, Value* x, const Affine& affine, math::Limits limits);

// A convolution or fully connected layer with constant float32 weights, taken apart so that more can be fused
// into it.
struct Fusion : Facts::Product {
  OperatorDef def;
  Value* x;
  Value* weights;
  Value* bias;      // may be null,
  Value* residual;  // and so may this
  Values prologue;
  math::Limits limits;

  static std::optional<Fusion> Of(const Node* node);

  int64_t filters() const { return weights->type.dims[0]; }
  bool ends_with_sums() const { return residual == nullptr && limits.are_open(); }
  bool reads_x_as_it_is() const { return prologue.empty() && !has_sources; }

  // As a new value, or in the node's place.
  Value* InsertBefore(Graph& graph, Node& next);
  void Replace(Graph& graph, Node& node);

  // Completes `def`, and gives its inputs.
  Values Finish(Graph& graph);
};

}  // namespace doppio::compiler
