// Operators that pick entries by their indices.
#include "doppio/core/operator.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

// The data is [outer, size, row], and the output [outer, picked, row].
struct PickedRow {
  Indices indices;
  FixedDivisor<int64_t> picked;
  int64_t size;
  bool matches_outer;  // each of the outer entries has indices of its own
  bool wraps;

  DOPPIO_INLINE int64_t Index(int64_t place) const {
    int64_t index = indices[place];
    if (wraps && index < 0 && index >= -size) index += size;
    return indices.Admits(index, size) ? index : -1;
  }

  DOPPIO_INLINE int64_t operator()(int64_t row) const {
    const auto [outer, place] = picked.DivMod(row);
    const int64_t index = Index(matches_outer ? row : place);
    return index < 0 ? -1 : outer * size + index;
  }
};

// Where rows are single elements, and the same are picked from each line. An item is a few lines, for which
// the indices are checked once.
template <class Bits>
struct PickElements {
  static constexpr int64_t kLines = 8;

  PickedRow rows;
  int64_t lines;
  const Bits* x;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t item, math::Strip strip) const {
    int64_t indices[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t place) { indices[slot] = std::max<int64_t>(rows.Index(place), 0); });
    for (int64_t line = item * kLines; line < std::min((item + 1) * kLines, lines); ++line) {
      strip.Each([&, from = x + line * rows.size, to = y + line * rows.picked.divisor()](
                     int slot, int64_t place) { to[place] = from[indices[slot]]; });
    }
  }
};

template <class Context>
class GatherOp : public Operator<Context> {
 public:
  explicit GatherOp(const Arguments& args) {
    if (args.type() == "BatchPermutation") return;
    const bool in_batch = args.type() == "BatchGather";
    axis_ = in_batch ? 1 : args.Int("axis", 0);
    matches_outer_ = args.Flag("match_outer");
    wraps_ = !in_batch && args.Flag("wrap_indices", axis_ == 0);
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &indices = in[1];
    indices.ExpectType(kIndices);
    const int axis = data.Axis(axis_);
    if (data.dims[axis] == 0) return {data};  // as in Caffe2, for the sake of empty batches
    const IntArrayRef outer = IntArrayRef(data.dims).slice(0, axis);
    if (matches_outer_ && (indices.rank() < axis || IntArrayRef(indices.dims).slice(0, axis) != outer))
      indices.Refuse(fmt::format("start with the axes {}", outer));
    Dims dims(outer);
    dims.append(indices.dims.begin() + (matches_outer_ ? axis : 0), indices.dims.end());
    dims.append(data.dims.begin() + axis + 1, data.dims.end());
    return {{data.dtype, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &data = in[0], &indices = in[1];
    if (out[0].count() == 0) return;
    const int axis = data.Axis(axis_);
    const int64_t picked = indices.count(matches_outer_ ? axis : 0, indices.rank());
    const PickedRow source{Indices(context, in, 1), FixedDivisor<int64_t>(picked), data.dims[axis],
                           matches_outer_, wraps_};
    const int64_t outer = data.count(0, axis), row = data.count(axis + 1, data.rank());
    if (row > 1 || matches_outer_)
      return math::GatherRows(context, outer * picked, row * SizeOf(data.dtype), source, data.pointer,
                              out[0].pointer);
    DispatchUnsigned(SizeOf(data.dtype), [&]<class Bits>() {
      math::ForEachStrip(context, CeilDiv(outer, PickElements<Bits>::kLines), picked, 8,
                         PickElements<Bits>{source, outer, data.data<Bits>(), out[0].data<Bits>()});
    });
  }

 private:
  int64_t axis_ = 0;
  bool matches_outer_ = false;
  bool wraps_ = false;
};

template <class Context>
class BatchPermutationOp final : public GatherOp<Context> {
 public:
  using GatherOp<Context>::GatherOp;

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectRank(1);
    in[1].ExpectDims({in[0].dims[0]});
    return GatherOp<Context>::Infer(in);
  }
};

void DeclareGather(OperatorSchema& schema) {
  schema.Inputs({"data", "indices"}).Outputs({"picked"}).ChecksIndices();
}

constexpr std::string_view kMatchOuter =
    "Whether the indices start with the data's axes before that one, and so differ along them. Default 0.";

DOPPIO_OPERATOR(Gather, GatherOp<Context>)
    .Doc("Picks entries along one axis, in whose place the indices' axes stand.")
    .With(DeclareGather)
    .Arg("axis", "Default 0.")
    .Arg("match_outer", kMatchOuter)
    .Arg("wrap_indices", "Whether negative indices count from the end. Default: only along axis 0.")
    .Ignores({"dense_gradient"});

DOPPIO_OPERATOR(BatchGather, GatherOp<Context>)
    .Doc("Gather along axis 1.")
    .With(DeclareGather)
    .Arg("match_outer", kMatchOuter);

DOPPIO_OPERATOR(BatchPermutation, BatchPermutationOp<Context>)
    .Doc("Reorders the rows: row i is the data's row indices[i].")
    .With(DeclareGather);

}  // namespace
}  // namespace doppio
