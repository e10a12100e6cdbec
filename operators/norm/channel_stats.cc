// Per-channel sums, from which batch normalisation across several devices is put together.
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/normalize.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

double ShareOf(const ChannelLayout& layout) {
  return 1 / static_cast<double>(std::max<int64_t>(layout.batch * layout.area, 1));
}

template <class Context, bool kAverages>
class ChannelStatsOp final : public Operator<Context> {
 public:
  explicit ChannelStatsOp(const Arguments& args) : channels_last_(args.ChannelsLast()) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    // Sums of squares soon overflow float16.
    const TensorType sums{kAverages ? in[0].dtype : WideType(in[0].dtype),
                          {ChannelLayout(in[0], channels_last_).channels}};
    return {sums, sums};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const ChannelLayout layout(in[0], channels_last_);
    math::PowerSums(context, layout.dims(), layout.per_channel(), kAverages ? ShareOf(layout) : 1, in[0],
                    out[0], out[1]);
  }

 private:
  bool channels_last_;
};

struct BatchMomentsGradient {
  double share;

  template <class T>
  DOPPIO_INLINE T operator()(T dmean, T dmean_of_squares, T x) const {
    return (dmean + 2 * x * dmean_of_squares) * static_cast<T>(share);
  }
};

template <class Context>
class BatchMomentsGradientOp final : public Operator<Context> {
 public:
  explicit BatchMomentsGradientOp(const Arguments& args) : channels_last_(args.ChannelsLast()) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[2];
    x.ExpectType(kFloats);
    for (const Input& gradient : in.slice(0, 2)) {
      gradient.ExpectTypeOf(x);
      gradient.ExpectCount(ChannelLayout(x, channels_last_).channels);
    }
    return {x};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const ChannelLayout layout(in[2], channels_last_);
    const Dims dims = layout.dims();
    const Dims per_channel = layout.per_channel();
    Dispatch(kFloats, in[2].dtype, [&]<class T>() {
      math::Map(context, BatchMomentsGradient{ShareOf(layout)}, out[0].as<T>(dims), in[0].as<T>(per_channel),
                in[1].as<T>(per_channel), in[2].as<T>(dims));
    });
  }

 private:
  bool channels_last_;
};

template <class Context>
class ChannelBackpropStatsOp final : public Operator<Context> {
 public:
  explicit ChannelBackpropStatsOp(const Arguments& args) : channels_last_(args.ChannelsLast()) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    in[3].ExpectLike(x);
    const TensorType sums{in[1].dtype, {ChannelLayout(x, channels_last_).channels}};
    for (const Input& statistics : in.slice(1, 2)) ExpectParameters(x, statistics, sums.count());
    return {sums, sums};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const math::ChannelAffine affine{
        .shape = ChannelLayout(in[0], channels_last_).OverBatch(), .mean = in[1], .inv_std = in[2]};
    math::ChannelAffineGradient(context, affine, in[3], in[0], {.dscale = out[0], .dbias = out[1]});
  }

 private:
  bool channels_last_;
};

DOPPIO_OPERATOR(ChannelStats, ChannelStatsOp<Context, false>)
    .Doc(
        "Each channel's sum and sum of squares, for SpatialBN's num_batches. Half-type data gives float32 "
        "sums.")
    .Inputs({"X"})
    .Outputs({"sum", "sum_of_squares"})
    .Order();

DOPPIO_OPERATOR(ChannelBackpropStats, ChannelBackpropStatsOp<Context>)
    .Doc("One batch's share of the gradients of SpatialBN's scale and bias.")
    .Inputs({"X", "mean", "inv_std", "dY"})
    .Outputs({"dscale", "dbias"})
    .Order();

DOPPIO_OPERATOR(BatchMoments, ChannelStatsOp<Context, true>)
    .Doc("Each channel's mean and mean of squares.")
    .Inputs({"X"})
    .Outputs({"mean", "mean_of_squares"})
    .Order();

DOPPIO_OPERATOR(BatchMomentsGradient, BatchMomentsGradientOp<Context>)
    .Doc("The gradient of BatchMoments.")
    .Inputs({"dmean", "dmean_of_squares", "X"})
    .Outputs({"dX"})
    .Order();

DOPPIO_GRADIENT(BatchMoments) { g.Add("BatchMomentsGradient", {g.GO(0), g.GO(1), g.I(0)}, {g.GI(0)}); }

}  // namespace
}  // namespace doppio
