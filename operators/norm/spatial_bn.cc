// Batch normalisation: with stored statistics, with this batch's, and with sums over several batches.
#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/normalize.h"
#include "doppio/utils/math/reduce.h"
#include "doppio/utils/math/vector.h"

namespace doppio {
namespace {

using math::Vector;

struct BatchNormArguments {
  bool channels_last;
  bool is_test;
  double epsilon;
  double momentum;
  int64_t batches;

  explicit BatchNormArguments(const Arguments& args)
      : channels_last(args.ChannelsLast()),
        is_test(args.Flag("is_test")),
        epsilon(args.Float("epsilon", 1e-5)),
        momentum(args.Float("momentum", 0.9)),
        batches(args.Positive("num_batches", 1)) {}

  static void Declare(OperatorSchema& schema) {
    schema.Order()
        .Arg("is_test", "Whether to use the stored mean and variance. Default 0.")
        .Arg("epsilon", "Added to the variance. Default 1e-5.")
        .Arg("momentum", "The old value's weight in the running statistics. Default 0.9.")
        .Arg("num_batches",
             "Above 1, training uses sums over that many batches, given as inputs. Default 1.");
  }

  bool uses_sums() const { return !is_test && batches > 1; }
};

// Where statistics are known ahead, a small kernel boils them down to a few numbers a channel, in scratch,
// and a Map applies those.
template <class Acc, int kCount>
struct ChannelTable {
  Acc* data;
  int64_t stride;

  static int64_t Bytes(int64_t channels) { return kCount * RoundUp(channels, 4) * sizeof(Acc); }
  ChannelTable(DeviceContext& context, int64_t channels)
      : data(context.scratch<Acc>(kCount * RoundUp(channels, 4))), stride(RoundUp(channels, 4)) {}

  DOPPIO_INLINE Acc* operator[](int row) const { return data + row * stride; }
  Span<const Acc> Row(int row, const Dims& dims) const { return {(*this)[row], dims}; }
};

template <class Acc>
struct TabulateForward {
  ChannelTable<Acc, 3> table;
  Vector<Acc> scale, bias, mean, spread;
  bool spread_is_variance;
  Acc epsilon;

  DOPPIO_INLINE void operator()(int64_t c) const {
    table[0][c] = mean[c];
    table[1][c] = scale[c] * (spread_is_variance ? math::Rsqrt(spread[c] + epsilon) : spread[c]);
    table[2][c] = bias[c];
  }
};

struct ApplyForward {
  template <class T>
  DOPPIO_INLINE T operator()(T x, T mean, T gain, T bias) const {
    return (x - mean) * gain + bias;
  }
};

template <class Context>
class SpatialBNOp final : public Operator<Context> {
 public:
  explicit SpatialBNOp(const Arguments& args) : args_(args) {
    Enforce(args.outputs() == (args_.is_test ? 1 : 5),
            "it must have one output with is_test, and five without");
    Enforce(args_.is_test || args.inputs() == (args_.uses_sums() ? 7 : 5),
            "it takes the two sums exactly if num_batches is above 1");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    const int64_t channels = ChannelLayout(x, args_.channels_last).channels;
    for (size_t index = 1; index < in.size(); ++index) {
      const bool may_start_anew =
          !args_.is_test && (index == 3 || index == 4) && in[index].count() != channels;
      if (!may_start_anew) ExpectParameters(x, in[index], channels);
    }
    const TensorType statistics{in[1].dtype, {channels}};
    const auto running = [&](const Input& old) {
      return old.count() == channels ? TensorType(old) : statistics;
    };
    return {x, running(in[3]), running(in[4]), statistics, statistics};
  }

  void State(Inputs in, Facts& facts) const override {
    if (!args_.is_test) return;
    StateEitherOrder(args_.channels_last, facts);
    if (!HasConstantParameters(in)) return;
    Affine& affine =
        facts.affine.emplace(Affine{0, ChannelAxis(in[0], args_.channels_last), Affine::NumbersOf(in[3]),
                                    Affine::NumbersOf(in[1]), Affine::NumbersOf(in[2])});
    for (size_t c = 0; c < affine.scale.size(); ++c)
      affine.scale[c] /= std::sqrt(in[4].data<float>()[c] + args_.epsilon);
  }

  int64_t Prepare(Context& /*context*/, Inputs in, Outputs /*out*/) override {
    return ChannelTable<double, 3>::Bytes(in[1].count());
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const ChannelLayout layout(in[0], args_.channels_last);
    if (args_.is_test) return ApplyKnown(context, layout, in, in[3], in[4], out[0]);
    const auto usable = [&](const Input& old) {
      return old.count() == layout.channels ? ConstData(old) : ConstData();
    };
    const math::SavedStatistics saved{
        .mean = out[3],
        .spread = out[4],
        .running = {args_.momentum, usable(in[3]), usable(in[4]), out[1], out[2]}};
    if (args_.uses_sums()) {
      const int64_t count = Product({args_.batches, layout.batch, layout.area});
      math::SaveStatisticsOfSums(context, layout.channels, count, args_.epsilon, in[5], in[6], saved);
      // The saved ones may be rounded to a half type, so the table's first two rows get them too.
      const ScalarType wide = WideType(in[0].dtype);
      const int64_t row_bytes = RoundUp(layout.channels, 4) * SizeOf(wide);
      char* table = context.template scratch<char>(2 * row_bytes);
      const math::SavedStatistics exact{.mean = {table, wide}, .spread = {table + row_bytes, wide}};
      math::SaveStatisticsOfSums(context, layout.channels, count, args_.epsilon, in[5], in[6], exact);
      return ApplyKnown(context, layout, in, exact.mean, exact.spread, out[0]);
    }
    math::Normalize(context, {layout.OverBatch(), args_.epsilon, in[0], in[1], in[2], out[0], saved});
  }

 private:
  void ApplyKnown(Context& context, const ChannelLayout& layout, Inputs in, ConstData mean, ConstData spread,
                  const Output& y) const {
    const Dims dims = layout.dims();
    const Dims per_channel = layout.per_channel();
    Dispatch(kFloats, y.dtype, [&]<class T>() {
      using Acc = Wide<T>;
      const ChannelTable<Acc, 3> table(context, layout.channels);
      math::ForEach(context, layout.channels,
                    TabulateForward<Acc>{table, ConstData(in[1]), ConstData(in[2]), mean, spread,
                                         args_.is_test, static_cast<Acc>(args_.epsilon)});
      math::Map(context, ApplyForward{}, y.as<T>(dims), in[0].as<T>(dims), table.Row(0, per_channel),
                table.Row(1, per_channel), table.Row(2, per_channel));
    });
  }

  BatchNormArguments args_;
};

template <class Acc>
struct TabulateBackward {
  ChannelTable<Acc, 4> table;
  Vector<Acc> scale, mean, inv_std, dscale_sum, dbias_sum, dscale, dbias;
  Acc per_batch;
  Acc per_element;

  DOPPIO_INLINE void operator()(int64_t c) const {
    const Acc scale_gradient = dscale_sum[c] * per_batch;
    const Acc bias_gradient = dbias_sum[c] * per_batch;
    const Acc gain = scale[c] * inv_std[c];
    table[0][c] = mean[c];
    table[1][c] = gain;
    table[2][c] = -gain * inv_std[c] * scale_gradient * per_element;
    table[3][c] = -gain * bias_gradient * per_element;
    dscale.Set(c, scale_gradient);
    dbias.Set(c, bias_gradient);
  }
};

struct ApplyBackward {
  template <class T>
  DOPPIO_INLINE T operator()(T dy, T x, T mean, T gain, T slope, T shift) const {
    return dy * gain + ((x - mean) * slope + shift);
  }
};

template <class Context>
class SpatialBNGradientOp final : public Operator<Context> {
 public:
  explicit SpatialBNGradientOp(const Arguments& args) : args_(args) {
    Enforce(args.inputs() == (args_.uses_sums() ? 7 : 5),
            "it takes the two sums exactly if num_batches is above 1");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[0], &scale = in[1];
    x.ExpectType(kFloats);
    in[2].ExpectLike(x);
    const int64_t channels = ChannelLayout(x, args_.channels_last).channels;
    ExpectParameters(x, scale, channels);
    for (const Input& statistics : in.slice(3)) ExpectParameters(x, statistics, channels);
    return {x, scale, scale};
  }

  int64_t Prepare(Context& context, Inputs in, Outputs /*out*/) override {
    const ChannelLayout layout(in[0], args_.channels_last);
    return std::max(ChannelTable<double, 4>::Bytes(layout.channels),
                    math::NormalizeGradientScratch(context, layout.OverBatch(), in[0].dtype));
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &x = in[0], &scale = in[1], &dy = in[2], &mean = in[3], &spread = in[4];
    const ChannelLayout layout(x, args_.channels_last);
    if (args_.uses_sums()) return RunFromSums(context, layout, in, out);
    if (!args_.is_test) {
      return math::NormalizeGradient(
          context, {layout.OverBatch(), dy, x, mean, spread, false, scale, out[0], out[1], out[2]});
    }
    const Data inv_std{context.template scratch<double>(layout.channels), WideType(x.dtype)};
    math::InvStd(context, layout.channels, args_.epsilon, spread, inv_std);
    math::ChannelAffineGradient(
        context, {.shape = layout.OverBatch(), .mean = mean, .inv_std = inv_std, .scale = scale}, dy, x,
        {.dx = out[0], .dscale = out[1], .dbias = out[2]});
  }

 private:
  void RunFromSums(Context& context, const ChannelLayout& layout, Inputs in, Outputs out) const {
    const Dims dims = layout.dims();
    const Dims per_channel = layout.per_channel();
    const int64_t count = layout.batch * layout.area;
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      using Acc = Wide<T>;
      const ChannelTable<Acc, 4> table(context, layout.channels);
      const Acc per_batch = count == 0 ? 0 : 1 / static_cast<Acc>(args_.batches);
      math::ForEach(context, layout.channels,
                    TabulateBackward<Acc>{table, ConstData(in[1]), ConstData(in[3]), ConstData(in[4]),
                                          ConstData(in[5]), ConstData(in[6]), Data(out[1]), Data(out[2]),
                                          per_batch, 1 / static_cast<Acc>(count)});
      math::Map(context, ApplyBackward{}, out[0].as<T>(dims), in[2].as<T>(dims), in[0].as<T>(dims),
                table.Row(0, per_channel), table.Row(1, per_channel), table.Row(2, per_channel),
                table.Row(3, per_channel));
    });
  }

  BatchNormArguments args_;
};

DOPPIO_OPERATOR(SpatialBN, SpatialBNOp<Context>)
    .Doc(
        "Batch normalisation: normalises each channel, then scales and shifts it. In training it uses the "
        "batch's statistics, saves them, and updates the running ones, which start from zero if they have "
        "the wrong size.")
    .Inputs({"X", "scale", "bias", "mean", "variance", "[sum]", "[sum_of_squares]"})
    .Outputs({"Y", "[mean]", "[variance]", "[saved_mean]", "[saved_inv_std]"})
    .With(BatchNormArguments::Declare)
    .InPlace(0, 0)
    .InPlace(3, 1)
    .InPlace(4, 2);

DOPPIO_OPERATOR(SpatialBNGradient, SpatialBNGradientOp<Context>)
    .Doc("The gradient of SpatialBN. With is_test, the fifth input is the stored variance.")
    .Inputs({"X", "scale", "dY", "mean", "inv_std", "[dscale_sum]", "[dbias_sum]"})
    .Outputs({"dX", "dscale", "dbias"})
    .With(BatchNormArguments::Declare)
    .InPlace(2, 0)
    .InPlace(5, 1)
    .InPlace(6, 2);

DOPPIO_GRADIENT(SpatialBN) {
  const BatchNormArguments args(g.arguments());
  GradientBuilder::Names inputs = {g.I(0), g.I(1), g.GO(0), args.is_test ? g.I(3) : g.O(3),
                                   args.is_test ? g.I(4) : g.O(4)};
  // As in Caffe2, whoever sums over the batches leaves ChannelBackpropStats' totals in these.
  if (args.uses_sums()) inputs.insert(inputs.end(), {g.GI(1), g.GI(2)});
  g.Add("SpatialBNGradient", inputs, {g.GI(0), g.GI(1), g.GI(2)});
}

}  // namespace
}  // namespace doppio
