// Operators that find elements by their order.
#include "doppio/core/operator.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/order.h"

namespace doppio {
namespace {

// A tensor as [outer, size, inner]. A line runs along the middle axis.
struct Lines {
  int64_t outer;
  int64_t size;
  FixedDivisor<int64_t> inner;

  Lines(const Input& x, int axis)
      : outer(x.count(0, axis)),
        size(x.dims[axis]),
        inner(std::max<int64_t>(x.count(axis + 1, x.rank()), 1)) {}

  int64_t count() const { return outer * inner.divisor(); }

  // Where a line starts, in a tensor whose middle axis has that length.
  DOPPIO_INLINE int64_t Start(int64_t line, int64_t length) const {
    const auto [before, within] = inner.DivMod(line);
    return before * length * inner.divisor() + within;
  }
};

template <class T, bool kLargest>
struct ArgExtremum {
  Lines lines;
  const T* x;
  int64_t* y;

  // Turns the order round for the smallest, without the overflow of a negation.
  DOPPIO_INLINE static Wide<T> Score(Wide<T> value) {
    if constexpr (kLargest) return value;
    return std::is_integral_v<T> ? -1 - value : -value;
  }

  // For lines whose elements are neighbours.
  DOPPIO_INLINE void operator()(int64_t line, math::Team team) const {
    const T* values = x + line * lines.size;
    const int64_t index = team.Best(lines.size, [&](int64_t i) { return Score(values[i]); }).index;
    team.Once([&] { y[line] = index; });
  }

  // For lines that are neighbours.
  DOPPIO_INLINE void operator()(int64_t outer, math::Strip strip) const {
    const int64_t inner = lines.inner.divisor();
    const T* values = x + outer * lines.size * inner;
    Wide<T> best[math::Strip::kWidth];
    int32_t index[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t column) { best[slot] = Score(values[column]), index[slot] = 0; });
    for (int32_t i = 1; i < lines.size; ++i) {
      values += inner;
      strip.Each([&](int slot, int64_t column) {
        const Wide<T> score = Score(values[column]), held = best[slot];
        const bool wins = !(score <= held) & !math::IsNan(held);
        best[slot] = wins ? score : held;
        index[slot] = wins ? i : index[slot];
      });
    }
    strip.Each([&](int slot, int64_t column) { y[outer * inner + column] = index[slot]; });
  }
};

template <class Context, bool kLargest>
class ArgExtremumOp final : public Operator<Context> {
 public:
  explicit ArgExtremumOp(const Arguments& args)
      : axis_(args.Int("axis", -1)), keeps_(args.Flag("keepdims", true)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kNumbers);
    Dims dims = x.dims;
    auto* const axis = dims.begin() + x.Axis(axis_);
    if (*axis == 0) x.Refuse(fmt::format("have elements along axis {}", axis_));
    if (*axis > INT32_MAX && Lines(x, x.Axis(axis_)).inner.divisor() > 1)
      x.Refuse(fmt::format("have at most {} elements along an axis that is not its last", INT32_MAX));
    *axis = 1;
    if (!keeps_) dims.erase(axis);
    return {{ScalarType::Long, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    if (out[0].count() == 0) return;
    const Lines lines(in[0], in[0].Axis(axis_));
    Dispatch(kNumbers, in[0].dtype, [&]<class T>() {
      const ArgExtremum<T, kLargest> functor{lines, in[0].data<T>(), out[0].data<int64_t>()};
      if (lines.inner.divisor() == 1) return math::ForEachTeam(context, lines.outer, lines.size, functor);
      math::ForEachStrip(context, lines.outer, lines.inner.divisor(), lines.size, functor);
    });
  }

 private:
  int64_t axis_;
  bool keeps_;
};

template <class T>
struct LineKeys {
  Lines lines;
  const T* x;
  uint64_t* keys;

  DOPPIO_INLINE void operator()(int64_t line, math::Strip strip) const {
    const T* values = x + lines.Start(line, lines.size);
    uint64_t* to = keys + line * lines.size;
    const int64_t stride = lines.inner.divisor();
    const auto write = [&](int64_t step) {
      strip.Each([&](int /*slot*/, int64_t i) { to[i] = math::FallingKeyOf<Wide<T>>(values[i * step]); });
    };
    stride == 1 ? write(1) : write(stride);
  }
};

template <class Bits>
struct WriteTop {
  Lines lines;
  FixedDivisor<int64_t> k;
  const int32_t* order;
  const Bits* x;
  Bits* values;
  int64_t* indices;
  int64_t* flat_indices;

  DOPPIO_INLINE void operator()(int64_t item) const {
    const auto [line, rank] = k.DivMod(item);
    const int64_t index = rank < lines.size ? order[line * lines.size + rank] : -1;
    const int64_t from = index < 0 ? -1 : lines.Start(line, lines.size) + index * lines.inner.divisor();
    const int64_t to = lines.Start(line, k.divisor()) + rank * lines.inner.divisor();
    values[to] = index < 0 ? 0 : x[from];
    indices[to] = index;
    if (flat_indices != nullptr) flat_indices[to] = from;
  }
};

template <class Context>
class TopKOp final : public ScratchOperator<Context> {
 public:
  explicit TopKOp(const Arguments& args) : k_(args.Int("k", -1)), axis_(args.Int("axis", -1)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kNumbers);
    Dims dims = x.dims;
    const int64_t k = dims[x.Axis(axis_)] = in.has(1) ? in[1].Integer() : k_;
    Enforce(k > 0, "it needs a k of 1 or more");
    return {{x.dtype, dims}, {ScalarType::Long, dims}, {ScalarType::Long, {Product(dims)}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    if (out[0].count() == 0) return;
    const Lines lines(x, x.Axis(axis_));
    const int64_t k = out[0].dims[x.Axis(axis_)];
    const math::Ranking<Context> ranking(
        context, scratch, {lines.count(), lines.size, std::min(k, lines.size), math::KeyBits(x.dtype)});
    if (scratch.measures()) return;
    Dispatch(kNumbers, x.dtype, [&]<class T>() {
      math::ForEachStrip(context, lines.count(), lines.size, 1,
                         LineKeys<T>{lines, x.data<T>(), ranking.keys()});
    });
    ranking.Run();
    DispatchUnsigned(SizeOf(x.dtype), [&]<class Bits>() {
      math::ForEach(context, out[0].count(),
                    WriteTop<Bits>{lines, FixedDivisor<int64_t>(k), ranking.order(), x.data<Bits>(),
                                   out[0].data<Bits>(), out[1].data<int64_t>(), out[2].data<int64_t>()});
    });
  }

 private:
  int64_t k_;
  int64_t axis_;
};

template <class T>
struct RisingKey {
  const T* x;
  uint64_t* keys;

  DOPPIO_INLINE void operator()(int64_t i) const { keys[i] = math::KeyOf(x[i]); }
};

struct MarkNewValue {
  const uint64_t* keys;
  const int32_t* order;
  int64_t* marks;

  DOPPIO_INLINE void operator()(int64_t place) const {
    marks[place] = place == 0 || keys[order[place]] != keys[order[place - 1]] ? 1 : 0;
  }
};

template <class T>
struct WriteUnique {
  const int32_t* order;
  const int64_t* values_before;
  const T* x;
  T* unique;
  int32_t* remapping;

  DOPPIO_INLINE void operator()(int64_t place) const {
    const int64_t number = values_before[place + 1] - 1;
    if (number == values_before[place]) unique[number] = x[order[place]];
    if (remapping != nullptr) remapping[order[place]] = static_cast<int32_t>(number);
  }
};

template <class Context>
class UniqueOp final : public ScratchOperator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectIndexVector();
    return {in[0], {ScalarType::Int, in[0].dims}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t count = in[0].count();
    const math::Ranking<Context> ranking(context, scratch, {1, count, count, math::KeyBits(in[0].dtype)});
    const math::RunningSums<Context> values(context, scratch, count);
    if (scratch.measures()) return;
    Dispatch(kIndices, in[0].dtype, [&]<class T>() {
      math::ForEach(context, count, RisingKey<T>{in[0].data<T>(), ranking.keys()});
      ranking.Run();
      math::ForEach(context, count, MarkNewValue{ranking.keys(), ranking.order(), values.values()});
      values.Run();
      math::ForEach(context, count,
                    WriteUnique<T>{ranking.order(), values.sums(), in[0].data<T>(), out[0].data<T>(),
                                   out[1].data<int32_t>()});
    });
    context.Copy(out[0].rows, values.sums() + count, sizeof(int64_t));
  }
};

void DeclareArgExtremum(OperatorSchema& schema) {
  schema.Inputs({"X"})
      .Outputs({"indices"})
      .Arg("axis", "Default -1.")
      .Arg("keepdims", "Whether that axis stays, with size 1. Default 1.");
}

DOPPIO_OPERATOR(ArgMax, ArgExtremumOp<Context, true>)
    .Doc("Where along one axis the first largest value is, as int64. NaN wins.")
    .With(DeclareArgExtremum);

DOPPIO_OPERATOR(ArgMin, ArgExtremumOp<Context, false>)
    .Doc("Where along one axis the first smallest value is, as int64. NaN wins.")
    .With(DeclareArgExtremum);

DOPPIO_OPERATOR(TopK, TopKOp<Context>)
    .Doc(
        "The k largest values along one axis, largest first, and where they are. Equal values keep their "
        "order, and NaN is largest. If there are fewer than k, the rest are 0, at index -1.")
    .Inputs({"X", "[k]"})
    .Outputs({"values", "indices", "[flat_indices]"})
    .Arg("k", "How many, unless that is an input.")
    .Arg("axis", "Default -1.")
    .HostInput(1);

DOPPIO_OPERATOR(Unique, UniqueOp<Context>)
    .Doc("The distinct values of a vector of integers, sorted, and where each element is among them.")
    .Inputs({"X"})
    .Outputs({"unique", "[remapping]"})
    .BoundsRows();

}  // namespace
}  // namespace doppio
