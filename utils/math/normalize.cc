// The forward half of normalize.h.
#include "doppio/utils/math/normalize.h"

#include "doppio/utils/math/reduce_programs.h"
#include "doppio/utils/math/slices.h"

namespace doppio::math {
namespace {

template <class Acc>
class StatisticsWriter {
 public:
  StatisticsWriter(const SavedStatistics& saved, int64_t count, double epsilon)
      : mean_(saved.mean),
        spread_(saved.spread),
        mean_in_(saved.running.mean_in),
        variance_in_(saved.running.variance_in),
        mean_out_(saved.running.mean_out),
        variance_out_(saved.running.variance_out),
        momentum_(count == 0 ? 1 : saved.running.momentum),
        unbias_(count > 1 ? static_cast<double>(count) / static_cast<double>(count - 1) : 1),
        epsilon_(epsilon),
        spread_is_std_(saved.spread_is_std),
        empty_(count == 0) {}

  DOPPIO_INLINE Acc InvStd(Acc variance) const { return Rsqrt(variance + epsilon_); }

  DOPPIO_INLINE void Prefetch(int64_t slice) const {
    mean_in_.Prefetch(slice);
    variance_in_.Prefetch(slice);
  }

  DOPPIO_INLINE void Write(int64_t slice, Acc mean, Acc variance) const {
    mean_.Set(slice, mean);
    spread_.Set(slice, empty_ ? 0 : spread_is_std_ ? std::sqrt(variance + epsilon_) : InvStd(variance));
    if (!mean_out_) return;
    const Acc old_mean = mean_in_.At(slice, 0);
    const Acc old_variance = variance_in_.At(slice, 0);
    mean_out_.Set(slice, momentum_ * old_mean + (1 - momentum_) * mean);
    variance_out_.Set(slice, momentum_ * old_variance + (1 - momentum_) * unbias_ * variance);
  }

 private:
  Vector<Acc> mean_, spread_, mean_in_, variance_in_, mean_out_, variance_out_;
  Acc momentum_, unbias_, epsilon_;
  bool spread_is_std_, empty_;
};

template <class Acc, int kValues, int kCellWords>
struct NormProgram : MomentsReducer<Acc, kValues, kCellWords> {
  static constexpr Writes kWrites = Writes::kAfterReducing;

  StatisticsWriter<Acc> statistics;
  Acc lowest;

  explicit NormProgram(const NormalizeArgs& args)
      : statistics(args.saved, args.shape.slice_size(), args.epsilon), lowest(args.relu ? 0 : kBottom<Acc>) {}

  DOPPIO_INLINE void Store(int64_t slice, const std::array<Acc, 3>& state) const {
    statistics.Write(slice, this->Mean(state), this->Variance(state));
  }
};

// Gamma and beta are the same throughout a cell.
template <class Acc>
struct ChannelNormProgram : NormProgram<Acc, 1, 2> {
  using Cell = std::array<Acc, 2>;

  Vector<Acc> gamma, beta;
  ParameterIndex parameter;

  explicit ChannelNormProgram(const NormalizeArgs& args)
      : NormProgram<Acc, 1, 2>(args), gamma(args.gamma), beta(args.beta), parameter(args.shape) {}

  DOPPIO_INLINE Cell Load(int64_t slice, int64_t channel) const {
    return {gamma.At(parameter(slice, channel), 1), beta.At(parameter(slice, channel), 0)};
  }

  DOPPIO_INLINE void Prefetch(int64_t slice, int64_t channel) const {
    gamma.Prefetch(parameter(slice, channel));
    beta.Prefetch(parameter(slice, channel));
    this->statistics.Prefetch(slice);
  }

  DOPPIO_INLINE std::array<Acc, 3> Coefficients(const Cell& cell, const std::array<Acc, 3>& state) const {
    return {this->Mean(state), cell[0] * this->statistics.InvStd(this->Variance(state)), cell[1]};
  }

  // The mean goes first, or a large one would swallow the digits of the result.
  DOPPIO_INLINE Acc Apply(const std::array<Acc, 3>& coefficients, std::array<Acc, 1> x) const {
    const auto [mean, gain, shift] = coefficients;
    return AtLeast((x[0] - mean) * gain + shift, this->lowest);
  }
};

// Gamma and beta change with every column.
template <class Acc>
struct RowNormProgram : NormProgram<Acc, 3, 0> {
  static constexpr int kColumnParameters = 2;
  static constexpr Acc AbsentParameter(int index) { return index == 0 ? 1 : 0; }

  std::array<Vector<Acc>, 2> column_parameters;

  explicit RowNormProgram(const NormalizeArgs& args)
      : NormProgram<Acc, 3, 0>(args), column_parameters{args.gamma, args.beta} {}

  DOPPIO_INLINE std::array<Acc, 2> Coefficients(std::array<Acc, 0> /*cell*/,
                                                const std::array<Acc, 3>& state) const {
    return {this->Mean(state), this->statistics.InvStd(this->Variance(state))};
  }

  DOPPIO_INLINE Acc Apply(std::array<Acc, 2> coefficients, const std::array<Acc, 3>& values) const {
    const auto [x, gamma, beta] = values;
    return AtLeast((x - coefficients[0]) * coefficients[1] * gamma + beta, this->lowest);
  }
};

template <class Acc>
struct SoftmaxProgram : SliceProgram<Acc, 1> {
  using State = std::array<Acc, 2>;  // the largest x, and the sum of exp(x - largest)
  static constexpr Writes kWrites = Writes::kAfterReducing;
  static constexpr Pivot kPivot = Pivot::kLargest;

  // A stretch of nothing but -inf, as a mask leaves, adds 0 rather than NaN.
  DOPPIO_INLINE static Acc ExpOfGap(Acc x, Acc largest) {
    return Exp(x - Max(largest, std::numeric_limits<Acc>::lowest()));
  }

  DOPPIO_INLINE std::array<Acc, 1> Term(std::array<Acc, 0> /*cell*/, Acc pivot, std::array<Acc, 1> x) const {
    return {ExpOfGap(x[0], pivot)};
  }
  DOPPIO_INLINE static State Close(std::array<Acc, 1> sum, Acc pivot, Acc /*count*/) {
    return {pivot, sum[0]};
  }
  DOPPIO_INLINE static State Empty() { return {kBottom<Acc>, 0}; }
  DOPPIO_INLINE static State Merge(State a, State b) {
    const Acc largest = Max(a[0], b[0]);
    return {largest, a[1] * ExpOfGap(a[0], largest) + b[1] * ExpOfGap(b[0], largest)};
  }
  DOPPIO_INLINE void Store(int64_t /*slice*/, State /*state*/) const {}
  DOPPIO_INLINE State Coefficients(std::array<Acc, 0> /*cell*/, State state) const {
    return {state[0], Reciprocal(state[1])};
  }
  DOPPIO_INLINE Acc Apply(State coefficients, std::array<Acc, 1> x) const {
    return Exp(x[0] - coefficients[0]) * coefficients[1];
  }
};

template <class Acc>
struct SaveFromSums {
  StatisticsWriter<Acc> statistics;
  Vector<Acc> sum, sum_of_squares;
  double share;

  DOPPIO_INLINE void operator()(int64_t slice) const {
    const double mean = sum[slice] * share;
    statistics.Write(slice, mean, Max(sum_of_squares[slice] * share - mean * mean, 0.0));
  }
};

}  // namespace

template <class Context>
void Normalize(Context& context, const NormalizeArgs& args) {
  Dispatch(kFloats, args.x.dtype, [&]<class T>() {
    const auto run = [&](const auto& program) {
      RunSlices<T>(context, args.shape.Layout(), program, {{args.x.pointer}, args.y.pointer});
    };
    if (args.shape.is_rows()) {
      run(RowNormProgram<Wide<T>>(args));
    } else {
      run(ChannelNormProgram<Wide<T>>(args));
    }
  });
}
DOPPIO_INSTANTIATE(Normalize);

template <class Context>
void SaveStatisticsOfSums(Context& context, int64_t slices, int64_t count, double epsilon, ConstData sum,
                          ConstData sum_of_squares, const SavedStatistics& saved) {
  const double share = count == 0 ? 0 : 1 / static_cast<double>(count);
  Dispatch(kFloats, sum.dtype, [&]<class T>() {
    ForEach(context, slices, SaveFromSums<Wide<T>>{{saved, count, epsilon}, sum, sum_of_squares, share});
  });
}
DOPPIO_INSTANTIATE(SaveStatisticsOfSums);

template <class Context>
void Softmax(Context& context, int64_t rows, int64_t columns, ConstData x, Data y) {
  Dispatch(kFloats, x.dtype, [&]<class T>() {
    const SliceLayout layout = SliceLayout::OfReduction({rows, columns}, {rows, 1});
    RunSlices<T>(context, layout, SoftmaxProgram<Wide<T>>{}, {{x.pointer}, y.pointer});
  });
}
DOPPIO_INSTANTIATE(Softmax);

}  // namespace doppio::math
