// A scale and a shift for each channel. AffineChannel is CWiseLinear with both, and without its options.
#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/linear/fusion.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/normalize.h"

namespace doppio {
namespace {

struct Linear {
  bool has_scale = true;
  bool has_bias = true;
  bool bias_first = false;
  bool relu = false;

  static Linear From(const Arguments& args) {
    return {args.Flag("has_scale", true), args.Flag("has_bias", true), args.Flag("bias_first"),
            args.Flag("relu")};
  }

  static void Declare(OperatorSchema& schema) {
    schema.Order()
        .Arg("has_scale", "Whether A is given. Default 1.")
        .Arg("has_bias", "Whether B is given. Default 1.")
        .Arg("bias_first", "Whether B is added before A scales. Default 0.")
        .Arg("relu", "Whether a ReLU follows. Default 0.");
  }

  int parameters() const { return (has_scale ? 1 : 0) + (has_bias ? 1 : 0); }

  // Options only select operands, so the loop has no branch.
  template <class T>
  DOPPIO_INLINE T operator()(T x, T a, T b) const {
    const T before = has_bias & bias_first ? b : 0;
    const T after = has_bias & !bias_first ? b : 0;
    return math::Max<T>((x + before) * (has_scale ? a : 1) + after, relu ? 0 : math::kBottom<T>);
  }
};

template <class Context, bool kHasOptions>
class ChannelAffineOp final : public Operator<Context> {
 public:
  explicit ChannelAffineOp(const Arguments& args)
      : channels_last_(args.ChannelsLast()), linear_(kHasOptions ? Linear::From(args) : Linear()) {
    Enforce(args.inputs() == 1 + linear_.parameters(), "has_scale and has_bias call for {} inputs",
            1 + linear_.parameters());
  }

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    const int64_t channels = ChannelLayout(in[0], channels_last_).channels;
    for (const Input& parameters : in.slice(1)) {
      ExpectParameters(in[0], parameters, channels);
      parameters.ExpectTypeOf(in[1]);
    }
    return {in[0]};
  }

  void State(Inputs in, Facts& facts) const override {
    StateEitherOrder(channels_last_, facts);
    if (!HasConstantParameters(in)) return;
    Affine& affine = facts.affine.emplace(Affine{.axis = ChannelAxis(in[0], channels_last_)});
    if (linear_.has_scale) affine.scale = Affine::NumbersOf(in[1]);
    if (linear_.has_bias) (linear_.bias_first ? affine.center : affine.shift) = Affine::NumbersOf(in.back());
    for (double& center : affine.center) center = -center;
    if (linear_.relu) facts.limits = math::kRelu;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const ChannelLayout layout(in[0], channels_last_);
    const Dims dims = layout.dims();
    // An absent parameter is not looked at, so any input can stand in for it.
    const Dims per_channel = in.has(1) ? layout.per_channel() : Dims();
    const Input &a = in[in.has(1) ? 1 : 0], &b = in.back();
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      Dispatch(TypeList<T, Wide<T>>(), a.dtype, [&]<class P>() {
        math::Map(context, linear_, out[0].as<T>(dims), in[0].as<T>(dims), a.as<P>(per_channel),
                  b.as<P>(per_channel));
      });
    });
  }

 private:
  bool channels_last_;
  Linear linear_;
};

struct ScaleAround {
  math::Limits limits;

  DOPPIO_INLINE float operator()(float x, float center, float scale, float shift) const {
    return limits((x - center) * scale + shift);
  }
};

template <class Context>
class ScaleChannelsOp final : public Operator<Context> {
  static constexpr TypeList<float, Half, BFloat16> kTypes{};

 public:
  explicit ScaleChannelsOp(const Arguments& args)
      : channels_last_(args.ChannelsLast()), limits_(LimitsFrom(args)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kTypes);
    for (const Input& parameters : in.slice(1)) {
      parameters.ExpectType(kFloat32);
      parameters.ExpectCount(ChannelLayout(in[0], channels_last_).channels);
    }
    return {in[0]};
  }

  void State(Inputs in, Facts& facts) const override {
    StateEitherOrder(channels_last_, facts);
    facts.limits = limits_;
    if (!HasConstantParameters(in)) return;
    facts.affine = {0, ChannelAxis(in[0], channels_last_), Affine::NumbersOf(in[1]), Affine::NumbersOf(in[2]),
                    Affine::NumbersOf(in[3])};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const ChannelLayout layout(in[0], channels_last_);
    const Dims dims = layout.dims(), vector = layout.per_channel();
    Dispatch(kTypes, in[0].dtype, [&]<class T>() {
      math::Map(context, ScaleAround{limits_}, out[0].as<T>(dims), in[0].as<T>(dims), in[1].as<float>(vector),
                in[2].as<float>(vector), in[3].as<float>(vector));
    });
  }

 private:
  bool channels_last_;
  math::Limits limits_;
};

template <class Context>
class CWiseLinearGradientOp final : public Operator<Context> {
 public:
  explicit CWiseLinearGradientOp(const Arguments& args)
      : channels_last_(args.ChannelsLast()), linear_(Linear::From(args)) {
    Enforce(args.inputs() == 2 + linear_.parameters() && args.outputs() == 1 + linear_.parameters(),
            "has_scale and has_bias call for {} inputs and {} outputs", 2 + linear_.parameters(),
            1 + linear_.parameters());
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[1];
    x.ExpectType(kFloats);
    in[0].ExpectLike(x);
    const int64_t channels = ChannelLayout(x, channels_last_).channels;
    TensorTypes types = {x};
    for (const Input& parameters : in.slice(2)) {
      ExpectParameters(x, parameters, channels);
      types.push_back(parameters);
    }
    return types;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::ChannelAffine affine{.shape = ChannelLayout(in[1], channels_last_).OverBatch(),
                               .relu = linear_.relu};
    math::ChannelAffineGradients gradients{.dx = out[0]};
    if (linear_.has_scale) {
      affine.scale = in[2];
      (linear_.bias_first ? affine.offset : affine.bias) = in[3];
      gradients.dscale = out[1];
      (linear_.bias_first ? gradients.doffset : gradients.dbias) = out[2];
    } else {
      gradients.dbias = out[1];  // the second input is Y, which has the bias in it
    }
    math::ChannelAffineGradient(context, affine, in[0], in[1], gradients);
  }

 private:
  bool channels_last_;
  Linear linear_;
};

template <class Context>
class AffineChannelGradientOp final : public Operator<Context> {
 public:
  explicit AffineChannelGradientOp(const Arguments& args) : channels_last_(args.ChannelsLast()) {
    const bool learnable = args.Flag("is_learnable");
    Enforce(args.inputs() == (learnable ? 3 : 2) && args.outputs() == (learnable ? 3 : 1),
            "it takes X, and gives dscale and dbias, exactly if is_learnable is set");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &dy = in[0], &scale = in.back();
    dy.ExpectType(kFloats);
    in[in.size() - 2].ExpectLike(dy);
    ExpectParameters(dy, scale, ChannelLayout(dy, channels_last_).channels);
    return {dy, scale, scale};
  }

  // Without X, dY stands in for it: only dscale would look at it.
  void Run(Context& context, Inputs in, Outputs out) const override {
    math::ChannelAffineGradient(
        context, {.shape = ChannelLayout(in[0], channels_last_).OverBatch(), .scale = in.back()}, in[0],
        in[in.size() - 2], {.dx = out[0], .dscale = out[1], .dbias = out[2]});
  }

 private:
  bool channels_last_;
};

void DeclareAffineChannel(OperatorSchema& schema) {
  schema.Order().Arg("is_learnable", "Whether scale and bias get gradients. Default 0.").InPlace(0, 0);
}

DOPPIO_OPERATOR(AffineChannel, ChannelAffineOp<Context, false>)
    .Doc("Y = scale * X + bias, for each channel.")
    .Inputs({"X", "scale", "bias"})
    .Outputs({"Y"})
    .With(DeclareAffineChannel);

DOPPIO_OPERATOR(AffineChannelGradient, AffineChannelGradientOp<Context>)
    .Doc("The gradient of AffineChannel.")
    .Inputs({"dY", "[X]", "scale"})
    .Outputs({"dX", "[dscale]", "[dbias]"})
    .With(DeclareAffineChannel);

DOPPIO_GRADIENT(AffineChannel) {
  if (g.arguments().Flag("is_learnable")) {
    g.Add("AffineChannelGradient", {g.GO(0), g.I(0), g.I(1)}, {g.GI(0), g.GI(1), g.GI(2)});
  } else {
    g.Add("AffineChannelGradient", {g.GO(0), g.I(1)}, {g.GI(0)});
  }
}

DOPPIO_OPERATOR(ScaleChannels, ScaleChannelsOp<Context>)
    .Doc(
        "Y = (X - center) * scale + shift, for each channel, between limits. The compiler merges "
        "affine operators into it.")
    .Inputs({"X", "center", "scale", "shift"})
    .Outputs({"Y"})
    .Order()
    .With(DeclareLimits)
    .InPlace(0, 0);

DOPPIO_OPERATOR(CWiseLinear, ChannelAffineOp<Context, true>)
    .Doc("Y = A * X + B, or A * (X + B), for each channel, with an optional ReLU. Caffe2 does not have it.")
    .Inputs({"X", "[A]", "[B]"})
    .Outputs({"Y"})
    .With(Linear::Declare)
    .InPlace(0, 0);

DOPPIO_OPERATOR(CWiseLinearGradient, CWiseLinearGradientOp<Context>)
    .Doc(
        "The gradient of CWiseLinear, in one pass. Without has_scale the second input is Y, so X need not be "
        "kept.")
    .Inputs({"dY", "X", "[A]", "[B]"})
    .Outputs({"dX", "[dA]", "[dB]"})
    .With(Linear::Declare)
    .InPlace(0, 0);

DOPPIO_GRADIENT(CWiseLinear) {
  GradientBuilder::Names inputs = {g.GO(0), Linear::From(g.arguments()).has_scale ? g.I(0) : g.O(0)};
  GradientBuilder::Names outputs = {g.GI(0)};
  for (int input = 1; input < g.arguments().inputs(); ++input) {
    inputs.push_back(g.I(input));
    outputs.push_back(g.GI(input));
  }
  g.Add("CWiseLinearGradient", inputs, outputs);
}

}  // namespace
}  // namespace doppio
