#include "doppio/operators/sequence/ctc.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/order.h"

namespace doppio {
namespace {

// The arrays below have the steps of one sequence after the other.
struct PickLabel {
  int64_t steps, batch, labels;
  Indices lengths;
  const float* scores;
  int32_t* picked;

  DOPPIO_INLINE void operator()(int64_t item, math::Team team) const {
    const int64_t sequence = item / steps, step = item % steps;
    const float* row = scores + (step * batch + sequence) * labels;
    const int64_t label = step < lengths.Length(sequence, steps)
                              ? team.Best(
                                        labels, [&](int64_t i) { return row[i]; })
                                    .index
                              : 0;
    team.Once([&] { picked[item] = static_cast<int32_t>(label); });
  }
};

struct MarkEmitted {
  int64_t steps;
  bool merges;
  const int32_t* picked;
  int64_t* marks;

  DOPPIO_INLINE void operator()(int64_t item) const {
    const bool repeats = merges && item % steps > 0 && picked[item] == picked[item - 1];
    marks[item] = picked[item] != 0 && !repeats ? 1 : 0;
  }
};

struct Emit {
  int64_t steps;
  const int32_t* picked;
  const int64_t* emitted_before;
  int32_t *lengths, *values;

  DOPPIO_INLINE void operator()(int64_t sequence, math::Team team) const {
    const int64_t begin = sequence * steps, end = begin + steps;
    team.Each(begin, end, [&](int64_t item) {
      if (emitted_before[item + 1] > emitted_before[item]) values[emitted_before[item]] = picked[item];
    });
    team.Once([&] { lengths[sequence] = static_cast<int32_t>(emitted_before[end] - emitted_before[begin]); });
  }
};

template <class Context>
class CTCGreedyDecoderOp final : public ScratchOperator<Context> {
 public:
  explicit CTCGreedyDecoderOp(const Arguments& args) : merges_(args.Flag("merge_repeated", true)) {}

  TensorTypes Infer(Inputs in) const override {
    ExpectCtcInputs(in);
    return {{ScalarType::Int, {in[0].dims[1]}}, {ScalarType::Int, {in[0].count(0, 2)}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t steps = in[0].dims[0], batch = in[0].dims[1], labels = in[0].dims[2], items = steps * batch;
    auto* picked = scratch.Take<int32_t>(items);
    const math::RunningSums<Context> emitted(context, scratch, items);
    if (scratch.measures()) return;
    math::ForEachTeam(context, items, labels,
                      PickLabel{steps, batch, labels, Indices(context, in, 1), in[0].data<float>(), picked});
    math::ForEach(context, items, MarkEmitted{steps, merges_, picked, emitted.values()});
    emitted.Run();
    math::ForEachTeam(context, batch, steps,
                      Emit{steps, picked, emitted.sums(), out[0].data<int32_t>(), out[1].data<int32_t>()});
    context.Copy(out[1].rows, emitted.sums() + items, sizeof(int64_t));
  }

 private:
  bool merges_;
};

DOPPIO_OPERATOR(CTCGreedyDecoder, CTCGreedyDecoderOp<Context>)
    .Doc(
        "Takes the best label at each step of scores that are [steps, batch, labels], and drops the blank, "
        "which is 0.")
    .With(DeclareCtcDecoder)
    .Outputs({"decoded_lengths", "decoded"})
    .Arg("merge_repeated", "Whether a label that is best at neighbouring steps counts once. Default 1.");

}  // namespace
}  // namespace doppio
