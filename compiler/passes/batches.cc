// Takes a few examples at a time through a stretch of the net, so that what passes between its operators
// stays in a core's cache, and threads need not meet after each. The price is reading the weights for every
// piece.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/piecewise.h"

namespace doppio::compiler {
namespace {

constexpr int64_t kPieceBytes = 256 << 10;  // of the largest value, unless one example is more

// The batch whose examples the node keeps apart, or 0.
int64_t BatchOf(const Node& node) {
  const Facts& facts = node.facts;
  if ((!facts.per_example && facts.aligned.empty()) || (!node.gives_one() && !facts.split_axis)) return 0;
  const TensorType& y = node.out[0]->type;
  if (y.rank() < 2) return 0;
  for (size_t index = 0; index < node.in.size(); ++index) {
    const Value& value = *node.in[index];
    const Dims dims = facts.aligned.empty() ? value.type.dims : WithRank(facts.aligned[index], y.rank());
    const bool is_data =
        index == 0 || !facts.aligned.empty() || facts.joined_axis || (facts.product && dims == y.dims);
    const bool is_batch =
        is_data && value.type.rank() == y.rank() && dims == value.type.dims && dims[0] == y.dims[0];
    const bool is_shared =
        facts.aligned.empty() ? index > 0 && !facts.joined_axis && dims != y.dims : dims[0] == 1;
    if (!(value.constant != nullptr ? is_shared : is_batch)) return 0;
  }
  return y.dims[0];
}

int64_t BytesOf(const Values& values, bool constant) {
  int64_t bytes = 0;
  for (const Value* value : values)
    bytes += (value->constant != nullptr) == constant ? value->type.bytes() : 0;
  return bytes;
}

// Of neighbours that have one batch, takes the stretch that saves the most traffic.
int SplitBestStretch(Graph& graph, ArrayRef<Node*> nodes, int64_t batch, const CompileOptions& options,
                     CompileReport& report) {
  int64_t largest = 1;
  for (const Node* node : nodes) largest = std::max(largest, node->out[0]->type.row_bytes());
  const int64_t piece = std::max<int64_t>(kPieceBytes / largest, 1);
  if (2 * piece > batch) return 0;

  ArrayRef<Node*> best;
  int64_t best_gain = 0, gain = 0;
  for (size_t first = 0, last = 0; last < nodes.size(); ++last) {
    const Node& node = *nodes[last];
    if (gain <= 0) first = last, gain = 0;
    // These are mostly views, and cannot be if their parts lie outside the stretch.
    if (!node.facts.joined_axis && !node.facts.split_axis)
      gain += (BytesOf(node.in, false) + BytesOf(node.out, false)) / batch * piece - BytesOf(node.in, true);
    if (const int64_t net = gain - BytesOf(node.out, false) / batch * piece; net > best_gain)
      best_gain = net, best = nodes.slice(first, last + 1 - first);
  }
  if (best.size() < 2) return 0;
  const auto dims_of = [](const Value& value, int64_t rows) {
    return value.constant != nullptr ? value.type.dims : value.type.WithRows(rows).dims;
  };
  RunInPieces(graph, best, {"Batches", batch, piece, dims_of}, options, report);
  return static_cast<int>(best.size());
}

}  // namespace

int SplitBatches(Graph& graph, const CompileOptions& options, CompileReport& report) {
  int changes = 0;
  for (const Stretch& stretch : Stretches(graph, BatchOf))
    changes += SplitBestStretch(graph, stretch.nodes, stretch.key, options, report);
  return changes;
}

}  // namespace doppio::compiler
