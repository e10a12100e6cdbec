// Runs neighbouring operators on one piece of their tensors after another, on the CPU.
#pragma once

#include "doppio/compiler/graph.h"
#include "doppio/compiler/options.h"

namespace doppio::compiler {

// Neighbours with one key, which is not 0.
struct Stretch {
  int64_t key;
  std::vector<Node*> nodes;
};
std::vector<Stretch> Stretches(Graph& graph, int64_t (*key_of)(const Node&));

struct Pieces {
  const char* name;
  int64_t rows;
  int64_t rows_in_piece;  // fewer than those

  // A value's dims in a piece of that many rows. One whose size does not change is seen whole by every piece.
  c10::function_ref<Dims(const Value&, int64_t rows)> dims_of;
  bool aligns = false;  // those are the dims that pointwise operators broadcast with
};

void RunInPieces(Graph& graph, ArrayRef<Node*> nodes, const Pieces& pieces, const CompileOptions& options,
                 CompileReport& report);

}  // namespace doppio::compiler
