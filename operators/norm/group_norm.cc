// GroupNorm, and InstanceNorm, which is GroupNorm with a group for each channel.
#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/linear/fusion.h"
#include "doppio/utils/math/normalize.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

enum class Kind : uint8_t { kGroup, kInstance };

struct GroupNormArguments {
  bool channels_last;
  double epsilon;
  int64_t groups;  // 0: one for each channel

  GroupNormArguments(const Arguments& args, Kind kind)
      : channels_last(args.ChannelsLast()),
        epsilon(args.Float("epsilon", 1e-5)),
        groups(kind == Kind::kGroup ? args.Positive("group", 32) : 0) {}

  static void Declare(OperatorSchema& schema) {
    schema.Order().Arg("epsilon", "Added to the variance. Default 1e-5.");
  }
  static void DeclareWithGroup(OperatorSchema& schema) {
    schema.With(Declare).Arg("group", "The number of groups, which must divide the channels. Default 32.");
  }

  math::NormShape Shape(const Input& x) const {
    const ChannelLayout layout(x, channels_last);
    if (groups > 0 && layout.channels % groups != 0)
      x.Refuse(fmt::format("have channels that split into {} groups", groups));
    return layout.OverGroups(groups > 0 ? groups : layout.channels);
  }
};

template <class Context, Kind kKind>
class GroupNormOp final : public Operator<Context> {
 public:
  explicit GroupNormOp(const Arguments& args) : args_(args, kKind), relu_(args.Flag("relu")) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    const math::NormShape shape = args_.Shape(x);
    for (const Input& parameters : in.slice(1)) ExpectParameters(x, parameters, shape.parameters());
    in[2].ExpectTypeOf(in[1]);
    const TensorType statistics{in[1].dtype, {shape.batch, shape.groups}};
    return {x, statistics, statistics};
  }

  void State(Inputs /*in*/, Facts& facts) const override {
    StateEitherOrder(args_.channels_last, facts);
    facts.has_optional_outputs = facts.takes_relu = true;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Normalize(context, {.shape = args_.Shape(in[0]),
                              .epsilon = args_.epsilon,
                              .x = in[0],
                              .gamma = in[1],
                              .beta = in[2],
                              .y = out[0],
                              .saved = {.mean = out[1], .spread = out[2]},
                              .relu = relu_});
  }

 private:
  GroupNormArguments args_;
  bool relu_;
};

template <class Context, Kind kKind>
class GroupNormGradientOp final : public Operator<Context> {
 public:
  explicit GroupNormGradientOp(const Arguments& args) : args_(args, kKind), recomputes_(args.inputs() < 6) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[kX];
    x.ExpectType(kFloats);
    in[kDy].ExpectLike(x);
    const math::NormShape shape = args_.Shape(x);
    for (const Input& parameters : in.slice(kGamma, 2)) ExpectParameters(x, parameters, shape.parameters());
    for (const Input& statistics : in.slice(4)) ExpectParameters(x, statistics, shape.statistics());
    return {x, in[kGamma], in[kGamma + 1]};
  }

  int64_t Prepare(Context& context, Inputs in, Outputs /*out*/) override {
    const math::NormShape shape = args_.Shape(in[kX]);
    statistics_at_ = math::NormalizeGradientScratch(context, shape, in[kX].dtype);
    statistics_bytes_ = recomputes_ ? shape.statistics() * SizeOf(WideType(in[kX].dtype)) : 0;
    return statistics_at_ + 2 * statistics_bytes_;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[kX];
    const math::NormShape shape = args_.Shape(x);
    ConstData mean = in[4];
    ConstData inv_std = in[5];
    if (recomputes_) {
      char* scratch = context.template scratch<char>(statistics_at_ + 2 * statistics_bytes_) + statistics_at_;
      const Data own_mean{scratch, WideType(x.dtype)};
      const Data own_spread{scratch + statistics_bytes_, WideType(x.dtype)};
      math::Moments(context, {shape.batch, shape.rows, shape.groups, shape.inner},
                    {shape.batch, 1, shape.groups, 1}, x, own_mean, own_spread);
      math::InvStd(context, shape.statistics(), args_.epsilon, own_spread, own_spread);
      mean = own_mean;
      inv_std = own_spread;
    }
    math::NormalizeGradient(context, {.shape = shape,
                                      .dy = in[kDy],
                                      .x = x,
                                      .mean = mean,
                                      .spread = inv_std,
                                      .gamma = in[kGamma],
                                      .dx = out[0],
                                      .dgamma = out[1],
                                      .dbeta = out[2]});
  }

 private:
  // The two operators order their first four inputs differently.
  static constexpr int kDy = kKind == Kind::kGroup ? 0 : 3;
  static constexpr int kX = kKind == Kind::kGroup ? 1 : 0;
  static constexpr int kGamma = kX + 1;

  GroupNormArguments args_;
  bool recomputes_;  // InstanceNorm need not have saved its statistics
  int64_t statistics_at_ = 0;
  int64_t statistics_bytes_ = 0;
};

DOPPIO_OPERATOR(GroupNorm, GroupNormOp<Context, Kind::kGroup>)
    .Doc("Normalises each group of channels in each image. Gamma and beta then scale and shift each channel.")
    .Inputs({"X", "gamma", "beta"})
    .Outputs({"Y", "[mean]", "[inv_std]"})
    .With(GroupNormArguments::DeclareWithGroup)
    .With(DeclareRelu)
    .InPlace(0, 0);

DOPPIO_OPERATOR(GroupNormGradient, GroupNormGradientOp<Context, Kind::kGroup>)
    .Doc("The gradient of GroupNorm.")
    .Inputs({"dY", "X", "gamma", "beta", "mean", "inv_std"})
    .Outputs({"dX", "dgamma", "dbeta"})
    .With(GroupNormArguments::DeclareWithGroup)
    .InPlace(0, 0);

DOPPIO_GRADIENT(GroupNorm) {
  RefuseRelu(g.arguments());
  g.Add("GroupNormGradient", {g.GO(0), g.I(0), g.I(1), g.I(2), g.O(1), g.O(2)}, {g.GI(0), g.GI(1), g.GI(2)});
}

DOPPIO_OPERATOR(InstanceNorm, GroupNormOp<Context, Kind::kInstance>)
    .Doc("Normalises each channel of each image, then scales and shifts it.")
    .Inputs({"X", "scale", "bias"})
    .Outputs({"Y", "[mean]", "[inv_std]"})
    .With(GroupNormArguments::Declare)
    .With(DeclareRelu)
    .InPlace(0, 0);

DOPPIO_OPERATOR(InstanceNormGradient, GroupNormGradientOp<Context, Kind::kInstance>)
    .Doc("The gradient of InstanceNorm. Unless both statistics are given, it computes them again.")
    .Inputs({"X", "scale", "bias", "dY", "[mean]", "[inv_std]"})
    .Outputs({"dX", "dscale", "dbias"})
    .With(GroupNormArguments::Declare)
    .InPlace(3, 0);

DOPPIO_GRADIENT(InstanceNorm) {
  RefuseRelu(g.arguments());
  GradientBuilder::Names inputs = {g.I(0), g.I(1), g.I(2), g.GO(0)};
  for (int output = 1; output < g.arguments().outputs(); ++output) inputs.push_back(g.O(output));
  g.Add("InstanceNormGradient", inputs, {g.GI(0), g.GI(1), g.GI(2)});
}

}  // namespace
}  // namespace doppio
