// The pointwise parts of LSTM and GRU cells, and the gated linear unit.
#include "doppio/core/operator.h"
#include "doppio/utils/math/elementary.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

using math::Sigmoid;

// What becomes of a sequence that has ended.
struct Ending {
  Indices lengths;  // without them, none has
  Indices step;
  bool drops_state;

  DOPPIO_INLINE bool HasEnded(int64_t sequence) const { return lengths && step[0] >= lengths[sequence]; }

  template <class T>
  DOPPIO_INLINE void Carry(math::Strip strip, const T* before, T* after) const {
    strip.Each([&](int /*slot*/, int64_t i) { after[i] = drops_state ? T{} : before[i]; });
  }
};

template <class T>
struct LstmStep {
  static constexpr int kStates = 2;
  static constexpr int kGates = 4;

  Ending ending;
  int64_t size;
  float forget_bias;
  const T *hidden_before, *cell_before, *gates;
  T *hidden, *cell;

  DOPPIO_INLINE void operator()(int64_t sequence, math::Strip strip) const {
    const int64_t at = sequence * size;
    if (ending.HasEnded(sequence)) {
      ending.Carry(strip, hidden_before + at, hidden + at);
      return ending.Carry(strip, cell_before + at, cell + at);
    }
    strip.Each([&, row = gates + kGates * at](int /*slot*/, int64_t i) {
      const Wide<T> input = row[i], forget = row[size + i], output = row[2 * size + i],
                    news = row[3 * size + i];
      const Wide<T> kept = Sigmoid(forget + forget_bias) * static_cast<Wide<T>>(cell_before[at + i]);
      const Wide<T> state = kept + Sigmoid(input) * math::Tanh(news);
      cell[at + i] = state;
      hidden[at + i] = Sigmoid(output) * math::Tanh(state);
    });
  }
};

template <class T>
struct GruStep {
  static constexpr int kStates = 1;
  static constexpr int kGates = 3;

  Ending ending;
  int64_t size;
  const T *hidden_before, *gates;
  T* hidden;

  // The reset gate, which comes first, has been applied already.
  DOPPIO_INLINE void operator()(int64_t sequence, math::Strip strip) const {
    const int64_t at = sequence * size;
    if (ending.HasEnded(sequence)) return ending.Carry(strip, hidden_before + at, hidden + at);
    strip.Each([&, row = gates + kGates * at](int /*slot*/, int64_t i) {
      const Wide<T> update = Sigmoid<Wide<T>>(row[size + i]), before = hidden_before[at + i];
      hidden[at + i] = update * before + (1 - update) * math::Tanh<Wide<T>>(row[2 * size + i]);
    });
  }
};

// The inputs are the states, the gates, [the lengths] and the step.
template <class Context, template <class> class Step>
class RecurrentUnitOp final : public Operator<Context> {
  static constexpr int kStates = Step<float>::kStates;

 public:
  explicit RecurrentUnitOp(const Arguments& args)
      : has_lengths_(args.Flag("sequence_lengths", true)),
        drops_states_(args.Flag("drop_states")),
        forget_bias_(kStates == 2 ? args.Float32("forget_bias", 0) : 0) {
    const int inputs = kStates + (has_lengths_ ? 3 : 2);
    Enforce(args.inputs() == inputs, "it needs {} inputs when sequence_lengths is {:d}", inputs,
            has_lengths_);
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &state = in[kStates - 1], &gates = in[kStates];
    state.ExpectType(kFloats);
    state.ExpectRank(3, 3);
    state.ExpectDims(state.WithRows(1).dims);
    for (const Input& floats : in.slice(0, kStates + 1)) floats.ExpectTypeOf(state);
    in[0].ExpectCount(state.count());
    gates.ExpectDims({1, state.dims[1], Step<float>::kGates * state.dims[2]});
    for (const Input& integers : in.slice(kStates + 1)) integers.ExpectType(kIndices);
    if (has_lengths_) in[kStates + 1].ExpectCount(state.dims[1]);
    in.back().ExpectCount(1);
    return TensorTypes(kStates, state);
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Ending ending{has_lengths_ ? Indices(context, in, kStates + 1) : Indices(),
                        Indices(context, in, static_cast<int>(in.size()) - 1), drops_states_};
    const int64_t size = out[0].dims[2];
    Dispatch(kFloats, out[0].dtype, [&]<class T>() {
      const auto run = [&](const Step<T>& step) {
        math::ForEachStrip(context, out[0].dims[1], size, 8, step);
      };
      if constexpr (kStates == 2) {
        run({ending, size, forget_bias_, in[0].data<T>(), in[1].data<T>(), in[2].data<T>(), out[0].data<T>(),
             out[1].data<T>()});
      } else {
        run({ending, size, in[0].data<T>(), in[1].data<T>(), out[0].data<T>()});
      }
    });
  }

 private:
  bool has_lengths_;
  bool drops_states_;
  float forget_bias_;
};

template <class T>
struct GateByHalf {
  int64_t half;
  const T* x;
  T* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    strip.Each([&, from = x + 2 * row * half](int /*slot*/, int64_t i) {
      y[row * half + i] = static_cast<Wide<T>>(from[i]) * Sigmoid<Wide<T>>(from[half + i]);
    });
  }
};

template <class Context>
class GluOp final : public Operator<Context> {
 public:
  explicit GluOp(const Arguments& args) : axis_(args.Int("dim", -1)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    TensorType y = in[0];
    int64_t& size = y.dims[in[0].Axis(axis_)];
    if (size % 2 != 0) in[0].Refuse(fmt::format("have an even size along axis {}", axis_));
    size /= 2;
    return {y};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Output& y = out[0];
    const int axis = in[0].Axis(axis_);
    const int64_t half = y.count(axis, y.rank());
    Dispatch(kFloats, y.dtype, [&]<class T>() {
      math::ForEachStrip(context, y.count(0, axis), half, 4,
                         GateByHalf<T>{half, in[0].data<T>(), y.data<T>()});
    });
  }

 private:
  int64_t axis_;
};

void DeclareUnit(OperatorSchema& schema) {
  schema
      .Arg("sequence_lengths",
           "Whether the lengths are an input. A sequence's state stays once it ends. Default 1.")
      .Arg("drop_states", "Whether it becomes 0 instead. Default 0.");
}

DOPPIO_OPERATOR(LSTMUnit, RecurrentUnitOp<Context, LstmStep>)
    .Doc("One step of an LSTM. The gates are [1, batch, 4 * size], in the order input, forget, output, cell.")
    .Inputs({"hidden", "cell", "gates", "[lengths]", "timestep"})
    .Outputs({"next_hidden", "next_cell"})
    .With(DeclareUnit)
    .Arg("forget_bias", "Added to the forget gate. Default 0.");

DOPPIO_OPERATOR(GRUUnit, RecurrentUnitOp<Context, GruStep>)
    .Doc("One step of a GRU. The gates are [1, batch, 3 * size], in the order reset, update, output.")
    .Inputs({"hidden", "gates", "[lengths]", "timestep"})
    .Outputs({"next_hidden"})
    .With(DeclareUnit)
    .Ignores({"forget_bias"});

DOPPIO_OPERATOR(Glu, GluOp<Context>)
    .Doc("The first half of X along one axis, times the sigmoid of the second half.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Arg("dim", "The axis. Default -1.");

}  // namespace
}  // namespace doppio
