// Reductions over a tensor's leading or trailing axes, or over all of them.
#include "doppio/core/operator.h"
#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

using math::Reduction;

// X is a matrix. Only the first lengths[i] elements of row or column i count.
template <class T, Reduction kReduction>
struct ReduceToLength {
  using Value = Wide<T>;

  int64_t rows;
  int64_t columns;
  Indices lengths;
  const T* x;
  T* y;

  DOPPIO_INLINE static T Finish(Value result, int64_t length) {
    return kReduction == Reduction::kMean ? result / static_cast<Value>(length) : result;
  }

  DOPPIO_INLINE void operator()(int64_t row, math::Team team) const {
    const int64_t length = lengths.Length(row, columns);
    const auto element = [&](int64_t i) -> Value { return x[row * columns + i]; };
    const Value result = kReduction == Reduction::kMax
                             ? team.Best(std::min(std::max<int64_t>(length, 1), columns), element).score
                             : team.Sum(length, element);
    team.Once([&] { y[row] = Finish(result, length); });
  }

  DOPPIO_INLINE void operator()(int64_t /*only*/, math::Strip strip) const {
    constexpr bool kIsMax = kReduction == Reduction::kMax;
    using Total = std::conditional_t<kIsMax || std::is_integral_v<T>, Value, double>;
    Total totals[math::Strip::kWidth];
    int64_t ends[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t column) {
      totals[slot] = kIsMax ? math::kBottom<Value> : 0;
      ends[slot] = std::max<int64_t>(lengths.Length(column, rows), kIsMax ? 1 : 0);
    });
    for (int64_t row = 0; row < rows; ++row) {
      strip.Each([&](int slot, int64_t column) {
        const Total value = static_cast<Value>(x[row * columns + column]);
        const Total more = kIsMax ? math::Max(totals[slot], value) : totals[slot] + value;
        totals[slot] = row < ends[slot] ? more : totals[slot];
      });
    }
    strip.Each(
        [&](int slot, int64_t column) { y[column] = Finish(static_cast<Value>(totals[slot]), ends[slot]); });
  }
};

template <class Context, Reduction kReduction>
class ReduceEndOp final : public Operator<Context> {
  using Types = std::conditional_t<kReduction == Reduction::kMean, decltype(kFloats), decltype(kNumbers)>;

 public:
  explicit ReduceEndOp(const Arguments& args)
      : front_(args.type().starts_with("ReduceFront")), axes_(args.Int("num_reduce_dim", 1)) {
    Enforce(axes_ >= 0 && axes_ <= kMaxRank, "num_reduce_dim is {}, but must be from 0 to {}", axes_,
            kMaxRank);
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(Types());
    x.ExpectRank(static_cast<int>(axes_));
    const Dims kept(IntArrayRef(x.dims).slice(front_ ? axes_ : 0, x.rank() - axes_));
    if (in.has(1)) {
      in[1].ExpectType(kIndices);
      in[1].ExpectCount(Product(kept));
    }
    return {{x.dtype, kept}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const auto split = static_cast<int>(front_ ? axes_ : x.rank() - axes_);
    const int64_t rows = x.count(0, split), columns = x.count(split, x.rank());
    if (!in.has(1))
      return math::Reduce(context, kReduction, {rows, columns}, {front_ ? 1 : rows, front_ ? columns : 1}, x,
                          out[0]);
    Dispatch(Types(), x.dtype, [&]<class T>() {
      const ReduceToLength<T, kReduction> functor{rows, columns, Indices(context, in, 1), x.data<T>(),
                                                  out[0].data<T>()};
      front_ ? math::ForEachStrip(context, 1, columns, rows, functor)
             : math::ForEachTeam(context, rows, columns, functor);
    });
  }

 private:
  bool front_;
  int64_t axes_;
};

template <class Context, int kAxis>
class BatchMaxOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kNumbers);
    in[0].ExpectRank(3, 3);
    return {{in[0].dtype, {in[0].dims[0], in[0].dims[3 - kAxis]}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dims kept = in[0].dims;
    kept[kAxis] = 1;
    math::Reduce(context, Reduction::kMax, in[0].dims, kept, in[0], out[0]);
  }
};

template <class Context>
class SumElementsOp final : public Operator<Context> {
 public:
  explicit SumElementsOp(const Arguments& args) : averages_(args.Flag("average")) {}

  TensorTypes Infer(Inputs in) const override {
    averages_ ? in[0].ExpectType(kFloats) : in[0].ExpectType(kNumbers);
    return {{in[0].dtype, {}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Reduce(context, averages_ ? Reduction::kMean : Reduction::kSum, {in[0].count()}, {1}, in[0],
                 out[0]);
  }

 private:
  bool averages_;
};

template <class Context>
class LpNormOp final : public ScratchOperator<Context> {
 public:
  explicit LpNormOp(const Arguments& args) : p_(args.Int("p", 2)), averages_(args.Flag("average")) {
    Enforce(p_ == 1 || p_ == 2, "p is {}, but must be 1 or 2", p_);
  }

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    return {{in[0].dtype, {1}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const Data sum{scratch.Take<double>(1), WideType(x.dtype)};
    if (scratch.measures()) return;
    const double share = averages_ && x.count() > 0 ? 1 / static_cast<double>(x.count()) : 1;
    if (p_ == 2) return math::PowerSums(context, {x.count()}, {1}, share, x, sum, out[0]);
    math::Reduce(context, Reduction::kL1, {x.count()}, {1}, x, sum);
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::Map(context, Times{share}, out[0].as<T>(),
                Span<const Wide<T>>{static_cast<Wide<T>*>(sum.pointer), {}});
    });
  }

 private:
  int64_t p_;
  bool averages_;
};

#define DOPPIO_REDUCE_END(End, Name, doc)                                      \
  DOPPIO_OPERATOR(Reduce##End##Name, ReduceEndOp<Context, Reduction::k##Name>) \
      .Doc(doc ". With lengths, each result takes only that many elements.")   \
      .Inputs({"X", "[lengths]"})                                              \
      .Outputs({"Y"})                                                          \
      .Arg("num_reduce_dim", "How many axes. Default 1.")                      \
      .ChecksIndices(1)

DOPPIO_REDUCE_END(Front, Sum, "Sums over the leading axes");
DOPPIO_REDUCE_END(Front, Mean, "Averages over the leading axes");
DOPPIO_REDUCE_END(Front, Max, "The largest value over the leading axes");
DOPPIO_REDUCE_END(Back, Sum, "Sums over the trailing axes");
DOPPIO_REDUCE_END(Back, Mean, "Averages over the trailing axes");
DOPPIO_REDUCE_END(Back, Max, "The largest value over the trailing axes");

DOPPIO_OPERATOR(RowwiseMax, BatchMaxOp<Context, 2>)
    .Doc("The largest value in each row of a batch of matrices.")
    .Inputs({"X"})
    .Outputs({"Y"});

DOPPIO_OPERATOR(ColwiseMax, BatchMaxOp<Context, 1>)
    .Doc("The largest value in each column of a batch of matrices.")
    .Inputs({"X"})
    .Outputs({"Y"});

DOPPIO_OPERATOR(SumElements, SumElementsOp<Context>)
    .Doc("The sum of all elements.")
    .Inputs({"X"})
    .Outputs({"sum"})
    .Arg("average", "Whether to divide by their number. Default 0.");

DOPPIO_OPERATOR(LpNorm, LpNormOp<Context>)
    .Doc("The sum of |X| to the power p. No root is taken.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Arg("p", "1 or 2. Default 2.")
    .Arg("average", "Whether to divide by the number of elements. Default 0.");

}  // namespace
}  // namespace doppio
