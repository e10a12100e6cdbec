// Neighbouring pointwise operators on large tensors run block by block, so that each element crosses the
// memory bus once and not once for each of them. The results are those of the operators alone, bit for bit.
#include "doppio/compiler/passes.h"
#include "doppio/compiler/piecewise.h"

namespace doppio::compiler {
namespace {

constexpr int64_t kBlock = 4096;  // elements, of which a few blocks fit the L1 cache
constexpr int64_t kLeastCount = 16 * kBlock;

// With a broadcast input, such as a bias, blocks are made of rows of its length. Gives 0 if it is not such a
// row.
int64_t RowOf(const Node& node) {
  const TensorType& y = node.out[0]->type;
  int64_t row = 1;
  for (const Dims& aligned : node.facts.aligned) {
    const int64_t count = Product(aligned);
    if (count == 1 || count == y.count()) continue;
    const Dims dims = WithRank(aligned, y.rank());
    const auto* first = std::ranges::find_if(dims, [](int64_t size) { return size != 1; });
    if (count > kBlock || (row != 1 && row != count) ||
        !std::equal(first, dims.end(), y.dims.end() - (dims.end() - first)))
      return 0;
    row = count;
  }
  return row;
}

int64_t CountOf(const Node& node) {
  if (node.facts.aligned.empty() || RowOf(node) == 0) return 0;
  const int64_t count = node.out[0]->type.count();
  return count >= kLeastCount ? count : 0;
}

int Chain(Graph& graph, ArrayRef<Node*> nodes, int64_t count, int64_t row, const CompileOptions& options,
          CompileReport& report) {
  const int64_t rows_in_piece = RoundUp(kBlock / row, 16);
  if (nodes.size() < 2 || rows_in_piece >= count / row) return 0;
  const auto dims_of = [&](const Value& value, int64_t rows) {
    return value.type.count() == count ? Dims{rows, row} : Dims{value.type.count()};
  };
  RunInPieces(graph, nodes, {"Chain", count / row, rows_in_piece, dims_of, true}, options, report);
  return static_cast<int>(nodes.size());
}

}  // namespace

int ChainPointwise(Graph& graph, const CompileOptions& options, CompileReport& report) {
  int changes = 0;
  for (const Stretch& stretch : Stretches(graph, CountOf)) {
    for (ArrayRef<Node*> rest = stretch.nodes; !rest.empty();) {
      int64_t row = 1;
      size_t length = 0;
      for (; length < rest.size(); ++length) {
        const int64_t own = RowOf(*rest[length]);
        if (own != 1 && row != 1 && own != row) break;
        row = std::max(row, own);
      }
      changes += Chain(graph, rest.slice(0, length), stretch.key, row, options, report);
      rest = rest.slice(length);
    }
  }
  return changes;
}

}  // namespace doppio::compiler
