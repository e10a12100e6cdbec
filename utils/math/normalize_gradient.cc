// The backward half of normalize.h. With u = (x - mean) * inv_std and g = dy * gamma,
//   dx = (g - mean(g) - u * mean(g * u)) * inv_std,  dgamma = sum(dy * u),  dbeta = sum(dy).
#include "doppio/utils/math/normalize.h"
#include "doppio/utils/math/reduce_programs.h"
#include "doppio/utils/math/slices.h"

namespace doppio::math {
namespace {

// The State is the sums of g and of g * (x - mean).
template <class Acc, int kValues, int kCellWords>
struct GradientProgram : SliceProgram<Acc, 2, kValues, kCellWords> {
  static constexpr int kInputs = 2;  // dy and x
  static constexpr Writes kWrites = Writes::kAfterReducing;

  Vector<Acc> mean, spread;
  bool spread_is_std;
  Acc share;

  explicit GradientProgram(const NormalizeGradientArgs& args)
      : mean(args.mean),
        spread(args.spread),
        spread_is_std(args.spread_is_std),
        share(1 / static_cast<double>(args.shape.slice_size())) {}

  DOPPIO_INLINE Acc InvStd(int64_t slice) const {
    const Acc stored = spread[slice];
    return spread_is_std ? Reciprocal(stored) : stored;
  }

  DOPPIO_INLINE void Prefetch(int64_t slice, int64_t /*channel*/) const {
    mean.Prefetch(slice);
    spread.Prefetch(slice);
  }

  // dx = dy * gamma * inv_std + (x - mean) * slope + shift
  DOPPIO_INLINE std::array<Acc, 2> SlopeAndShift(Acc inv_std, std::array<Acc, 2> sums) const {
    const Acc factor = -share * inv_std;
    return {factor * inv_std * (inv_std * sums[1]), factor * sums[0]};
  }
};

// Gamma is the same throughout a cell, so a cell's plain sums serve both its slice and its parameters.
template <class Acc>
struct ChannelGradientProgram : GradientProgram<Acc, 2, 3> {
  using Cell = std::array<Acc, 3>;  // mean, inv_std, gamma
  using State = std::array<Acc, 2>;
  static constexpr bool kFolds = true;

  Vector<Acc> gamma;
  Vector<Acc> dgamma, dbeta;  // [layer][slice][channel]
  ParameterIndex parameter;
  int64_t slices, channels;

  ChannelGradientProgram(const NormalizeGradientArgs& args, Data dgamma_parts, Data dbeta_parts)
      : GradientProgram<Acc, 2, 3>(args),
        gamma(args.gamma),
        dgamma(dgamma_parts),
        dbeta(dbeta_parts),
        parameter(args.shape),
        slices(args.shape.statistics()),
        channels(args.shape.channels) {}

  DOPPIO_INLINE Cell Load(int64_t slice, int64_t channel) const {
    return {this->mean[slice], this->InvStd(slice), gamma.At(parameter(slice, channel), 1)};
  }

  DOPPIO_INLINE void Prefetch(int64_t slice, int64_t channel) const {
    GradientProgram<Acc, 2, 3>::Prefetch(slice, channel);
    gamma.Prefetch(parameter(slice, channel));
  }

  DOPPIO_INLINE State Term(const Cell& cell, Acc /*pivot*/, std::array<Acc, 2> values) const {
    return {values[0], values[0] * (values[1] - cell[0])};
  }

  DOPPIO_INLINE State Fold(int64_t layer, int64_t slice, int64_t channel, const Cell& cell,
                           State sums) const {
    const int64_t index = (layer * slices + slice) * channels + channel;
    dgamma.Set(index, sums[1] * cell[1]);
    dbeta.Set(index, sums[0]);
    return {sums[0] * cell[2], sums[1] * cell[2]};
  }

  // Slices of one cell are not folded, so here and below their sums still lack gamma.
  DOPPIO_INLINE void Store(int64_t slice, State sums) const {
    if (channels == 1) Fold(0, slice, 0, {0, this->InvStd(slice), 0}, sums);
  }

  DOPPIO_INLINE std::array<Acc, 4> Coefficients(const Cell& cell, State sums) const {
    const auto [cell_mean, inv_std, cell_gamma] = cell;
    const Acc weight = channels == 1 ? cell_gamma : 1;
    const auto [slope, shift] = this->SlopeAndShift(inv_std, {sums[0] * weight, sums[1] * weight});
    return {cell_mean, cell_gamma * inv_std, slope, shift};
  }

  DOPPIO_INLINE Acc Apply(const std::array<Acc, 4>& coefficients, std::array<Acc, 2> values) const {
    const auto [cell_mean, gain, slope, shift] = coefficients;
    return values[0] * gain + ((values[1] - cell_mean) * slope + shift);
  }
};

// Gamma changes with every column, and the parameters' gradients are sums down the columns.
template <class Acc>
struct RowGradientProgram : GradientProgram<Acc, 3, 2> {
  using Cell = std::array<Acc, 2>;    // mean, inv_std
  using Values = std::array<Acc, 3>;  // dy, x, gamma
  using State = std::array<Acc, 2>;
  static constexpr int kColumnParameters = 1;
  static constexpr Acc AbsentParameter(int /*index*/) { return 1; }
  static constexpr int kColumnSums = 2;

  std::array<Vector<Acc>, 1> column_parameters;

  explicit RowGradientProgram(const NormalizeGradientArgs& args)
      : GradientProgram<Acc, 3, 2>(args), column_parameters{args.gamma} {}

  DOPPIO_INLINE Cell Load(int64_t slice, int64_t /*channel*/) const {
    return {this->mean[slice], this->InvStd(slice)};
  }

  DOPPIO_INLINE State Term(Cell cell, Acc /*pivot*/, const Values& values) const {
    const Acc weighted = values[0] * values[2];
    return {weighted, weighted * (values[1] - cell[0])};
  }

  DOPPIO_INLINE static std::array<Acc, 2> ColumnTerms(Cell cell, Acc dy, Acc x) {
    return {dy * cell[1] * (x - cell[0]), dy};
  }

  DOPPIO_INLINE void Store(int64_t /*slice*/, State /*sums*/) const {}

  DOPPIO_INLINE std::array<Acc, 4> Coefficients(Cell cell, State sums) const {
    const auto [slope, shift] = this->SlopeAndShift(cell[1], sums);
    return {cell[0], cell[1], slope, shift};
  }

  DOPPIO_INLINE Acc Apply(const std::array<Acc, 4>& coefficients, const Values& values) const {
    const auto [row_mean, inv_std, slope, shift] = coefficients;
    return values[0] * values[2] * inv_std + ((values[1] - row_mean) * slope + shift);
  }
};

template <class Acc>
struct AffineGradientProgram : SliceProgram<Acc, 2, 2, 3> {
  using Cell = std::array<Acc, 3>;  // y = (x + cell[0]) * cell[1] + cell[2]
  using State = std::array<Acc, 2>;
  static constexpr Writes kWrites = Writes::kWhileReading;

  Vector<Acc> offset, mean, inv_std, scale, bias;
  Vector<Acc> doffset, dscale, dbias;
  Acc floor;  // of the ReLU; without one NaN, which nothing is below

  DOPPIO_INLINE Cell Load(int64_t channel, int64_t /*cell*/) const {
    return {offset.At(channel, 0) - mean.At(channel, 0), inv_std.At(channel, 1) * scale.At(channel, 1),
            bias.At(channel, 0)};
  }

  DOPPIO_INLINE void Prefetch(int64_t channel, int64_t /*cell*/) const {
    for (const Vector<Acc>& vector : {offset, mean, inv_std, scale, bias}) vector.Prefetch(channel);
  }

  DOPPIO_INLINE Acc Masked(const Cell& cell, std::array<Acc, 2> values) const {
    return (values[1] + cell[0]) * cell[1] + cell[2] <= floor ? 0 : values[0];
  }

  DOPPIO_INLINE State Term(const Cell& cell, Acc /*pivot*/, std::array<Acc, 2> values) const {
    const Acc gradient = Masked(cell, values);
    return {gradient, gradient * (values[1] + cell[0])};
  }

  DOPPIO_INLINE void Store(int64_t channel, State sums) const {
    const Acc channel_inv_std = inv_std.At(channel, 1);
    if (doffset) doffset.Set(channel, sums[0] * (channel_inv_std * scale.At(channel, 1)));
    dscale.Set(channel, sums[1] * channel_inv_std);
    dbias.Set(channel, sums[0]);
  }

  DOPPIO_INLINE Cell Coefficients(const Cell& cell, State /*unused*/) const { return cell; }
  DOPPIO_INLINE Acc Apply(const Cell& cell, std::array<Acc, 2> values) const {
    return Masked(cell, values) * cell[1];
  }
};

// One pass gives dx, and `rows` partial sums for each parameter, which a second, small one adds up.
template <class T>
struct GradientPlan {
  using Acc = Wide<T>;

  SlicePlan slices;
  int64_t rows = 0;
  int64_t stride = 0;   // from dgamma's partial sums to dbeta's
  bool direct = false;  // a slice has all of its parameter, so there is nothing to add up

  GradientPlan(BackendContext& context, const NormShape& shape) {
    const SliceLayout layout = shape.Layout();
    if (layout.elements() == 0) return;
    if (shape.is_rows()) {
      slices = PlanSlices(context, layout, TraitsOf<RowGradientProgram<Acc>, T>());
      rows = slices.column_sum_rows;
    } else {
      slices = PlanSlices(context, layout, TraitsOf<ChannelGradientProgram<Acc>, T>());
      rows = shape.batch * (shape.channels == 1 ? 1 : slices.layers());
      direct = rows == 1;
    }
    if (!direct) stride = RoundUp(rows * shape.parameters(), 4);
  }
};

}  // namespace

template <class Context>
int64_t NormalizeGradientScratch(Context& context, const NormShape& shape, ScalarType dtype) {
  int64_t bytes = 0;
  Dispatch(kFloats, dtype, [&]<class T>() {
    const GradientPlan<T> plan(context, shape);
    bytes = 2 * plan.stride * sizeof(Wide<T>);
  });
  return bytes;
}
DOPPIO_INSTANTIATE(NormalizeGradientScratch);

template <class Context>
void NormalizeGradient(Context& context, const NormalizeGradientArgs& args) {
  Dispatch(kFloats, args.x.dtype, [&]<class T>() {
    using Acc = Wide<T>;
    const GradientPlan<T> plan(context, args.shape);
    const bool wanted = args.dgamma.pointer != nullptr || args.dbeta.pointer != nullptr;
    const bool in_parts = wanted && !plan.direct;
    Acc* dgamma_parts = in_parts ? context.template scratch<Acc>(2 * plan.stride) : nullptr;
    Acc* dbeta_parts = in_parts ? dgamma_parts + plan.stride : nullptr;
    const std::array inputs = {args.dy.pointer, args.x.pointer};

    if (plan.rows > 0 && args.shape.is_rows()) {
      RunPlanned<T>(context, plan.slices, RowGradientProgram<Acc>(args),
                    {inputs, args.dx.pointer, {dgamma_parts, dbeta_parts}});
    } else if (plan.rows > 0) {
      const ChannelGradientProgram<Acc> program(args,
                                                in_parts ? Data{dgamma_parts, kTypeOf<Acc>} : args.dgamma,
                                                in_parts ? Data{dbeta_parts, kTypeOf<Acc>} : args.dbeta);
      RunPlanned<T>(context, plan.slices, program, {inputs, args.dx.pointer});
    }
    if (in_parts) {
      SliceLayout layout;
      layout.Push(args.shape.parameters(), SliceLayout::Role::kKept);
      layout.Push(plan.rows, SliceLayout::Role::kReduced);
      const TwoSumsProgram<Acc, 2> program{.first = args.dgamma, .second = args.dbeta};
      RunSlices<Acc>(context, layout, program, {{dgamma_parts, dbeta_parts}});
    }
  });
}
DOPPIO_INSTANTIATE(NormalizeGradient);

template <class Context>
void ChannelAffineGradient(Context& context, const ChannelAffine& affine, ConstData dy, ConstData x,
                           const ChannelAffineGradients& gradients) {
  Dispatch(kFloats, x.dtype, [&]<class T>() {
    const AffineGradientProgram<Wide<T>> program{
        .offset = affine.offset,
        .mean = affine.mean,
        .inv_std = affine.inv_std,
        .scale = affine.scale,
        .bias = affine.bias,
        .doffset = gradients.doffset,
        .dscale = gradients.dscale,
        .dbias = gradients.dbias,
        .floor = affine.relu ? 0 : std::numeric_limits<Wide<T>>::quiet_NaN(),
    };
    RunSlices<T>(context, affine.shape.Layout(), program, {{dy.pointer, x.pointer}, gradients.dx.pointer});
  });
}
DOPPIO_INSTANTIATE(ChannelAffineGradient);

}  // namespace doppio::math
