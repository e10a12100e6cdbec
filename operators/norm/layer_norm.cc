#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/linear/fusion.h"
#include "doppio/utils/math/normalize.h"

namespace doppio {
namespace {

struct LayerNormArguments {
  int64_t axis;
  double epsilon;
  bool affine;

  explicit LayerNormArguments(const Arguments& args)
      : axis(args.Int("axis", 1)),
        epsilon(args.Float("epsilon", 1e-5)),
        affine(args.Flag("elementwise_affine")) {}

  static void Declare(OperatorSchema& schema) {
    schema.Arg("axis", "This axis and all after it are normalised together. Default 1.")
        .Arg("epsilon", "Added to the variance. Default 1e-5.")
        .Arg("elementwise_affine", "Whether gamma and beta are given. Default 0.");
  }

  math::NormShape Shape(const Input& x) const {
    return {.batch = x.count(0, x.Axis(axis)), .channels = x.count(x.Axis(axis), x.rank())};
  }
};

template <class Context>
class LayerNormOp final : public Operator<Context> {
 public:
  explicit LayerNormOp(const Arguments& args) : args_(args), relu_(args.Flag("relu")) {
    Enforce(args.inputs() == (args_.affine ? 3 : 1),
            "it takes gamma and beta exactly if elementwise_affine is set");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    for (const Input& parameters : in.slice(1)) ExpectParameters(x, parameters, args_.Shape(x).parameters());
    if (args_.affine) in[2].ExpectTypeOf(in[1]);
    TensorType statistics{in.back().dtype, Dims(x.dims.begin(), x.dims.begin() + x.Axis(args_.axis))};
    statistics.dims.push_back(1);
    return {x, statistics, statistics};
  }

  void State(Inputs /*in*/, Facts& facts) const override {
    facts.has_optional_outputs = facts.takes_relu = true;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Normalize(context, {.shape = args_.Shape(in[0]),
                              .epsilon = args_.epsilon,
                              .x = in[0],
                              .gamma = in[1],
                              .beta = in[2],
                              .y = out[0],
                              .saved = {.mean = out[1], .spread = out[2], .spread_is_std = true},
                              .relu = relu_});
  }

 private:
  LayerNormArguments args_;
  bool relu_;
};

template <class Context>
class LayerNormGradientOp final : public Operator<Context> {
 public:
  explicit LayerNormGradientOp(const Arguments& args) : args_(args) {
    Enforce(args.inputs() == (args_.affine ? 6 : 5), "it takes gamma exactly if elementwise_affine is set");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[4], &gamma = in[5];
    x.ExpectType(kFloats);
    in[0].ExpectLike(x);
    for (const Input& statistics : in.slice(2, 2))
      ExpectParameters(x, statistics, args_.Shape(x).statistics());
    if (!args_.affine) return {x};
    ExpectParameters(x, gamma, args_.Shape(x).parameters());
    return {x, gamma, gamma};
  }

  int64_t Prepare(Context& context, Inputs in, Outputs /*out*/) override {
    return math::NormalizeGradientScratch(context, args_.Shape(in[4]), in[4].dtype);
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::NormalizeGradient(context, {.shape = args_.Shape(in[4]),
                                      .dy = in[0],
                                      .x = in[4],
                                      .mean = in[2],
                                      .spread = in[3],
                                      .spread_is_std = true,
                                      .gamma = in[5],
                                      .dx = out[0],
                                      .dgamma = out[1],
                                      .dbeta = out[2]});
  }

 private:
  LayerNormArguments args_;
};

DOPPIO_OPERATOR(LayerNorm, LayerNormOp<Context>)
    .Doc(
        "Normalises the trailing axes to mean 0 and variance 1. Gamma and beta then scale and shift each "
        "element. std is sqrt(variance + epsilon).")
    .Inputs({"X", "[gamma]", "[beta]"})
    .Outputs({"Y", "[mean]", "[std]"})
    .With(LayerNormArguments::Declare)
    .With(DeclareRelu)
    .InPlace(0, 0);

DOPPIO_OPERATOR(LayerNormGradient, LayerNormGradientOp<Context>)
    .Doc("The gradient of LayerNorm. Y is not read.")
    .Inputs({"dY", "Y", "mean", "std", "X", "[gamma]"})
    .Outputs({"dX", "[dgamma]", "[dbeta]"})
    .With(LayerNormArguments::Declare)
    .InPlace(0, 0);

DOPPIO_GRADIENT(LayerNorm) {
  RefuseRelu(g.arguments());
  if (LayerNormArguments(g.arguments()).affine) {
    g.Add("LayerNormGradient", {g.GO(0), g.O(0), g.O(1), g.O(2), g.I(0), g.I(1)},
          {g.GI(0), g.GI(1), g.GI(2)});
  } else {
    g.Add("LayerNormGradient", {g.GO(0), g.O(0), g.O(1), g.O(2), g.I(0)}, {g.GI(0)});
  }
}

}  // namespace
}  // namespace doppio
