#include "doppio/core/operator.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

struct ReversedRow {
  Indices lengths;
  int64_t steps;
  FixedDivisor<int64_t> batch;

  int64_t period() const { return batch.divisor(); }

  DOPPIO_INLINE int64_t operator()(int64_t row) const {
    const auto [step, sequence] = batch.DivMod(row);
    const int64_t length = lengths.Below(sequence, steps + 1);
    return step < length ? (length - 1 - step) * batch.divisor() + sequence : row;
  }

  DOPPIO_INLINE void Prefetch(int64_t row) const { lengths.Prefetch(batch.DivMod(row).remainder); }
};

template <class Context>
class ReversePackedSegsOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &lengths = in[1];
    data.ExpectRank(3, 3);
    lengths.ExpectType(kIndices);
    lengths.ExpectDims({data.dims[1]});
    return {data};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& data = in[0];
    const int64_t batch = data.dims[1];
    if (batch == 0) return;
    const ReversedRow rows{Indices(context, in, 1), data.dims[0], FixedDivisor<int64_t>(batch)};
    if (data.count() == 0) return math::ForEach(context, batch, rows);  // only to check the lengths
    math::GatherRows(context, data.count(0, 2), data.dims[2] * SizeOf(data.dtype), rows, data.pointer,
                     out[0].pointer);
  }
};

DOPPIO_OPERATOR(ReversePackedSegs, ReversePackedSegsOp<Context>)
    .Doc(
        "Reverses each sequence of a [steps, batch, features] tensor. The padding after a sequence stays "
        "where it is.")
    .Inputs({"data", "lengths"})
    .Outputs({"reversed"})
    .ChecksIndices();

DOPPIO_GRADIENT(ReversePackedSegs) { g.Add("ReversePackedSegs", {g.GO(0), g.I(1)}, {g.GI(0)}); }

}  // namespace
}  // namespace doppio
