// Pointwise functions whose further inputs are parameters for each channel or feature.
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/pointwise/unary_op.h"

namespace doppio {
namespace {

// X is seen with these three dims, and each parameter is a vector along the middle one.
struct Features {
  int64_t outer;
  int64_t count;
  int64_t inner;
};

struct PRelu {
  static constexpr int kParameters = 1;

  bool channels_last;

  static PRelu From(const Arguments& args) { return {args.ChannelsLast()}; }

  Features FeaturesOf(Inputs in) const {
    if (in[1].count() == 1) return {1, 1, in[0].count()};
    const ChannelLayout layout(in[0], channels_last);
    return {layout.outer(), layout.channels, layout.inner()};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x, T slope) const {
    return x < 0 ? x * slope : x;
  }
};

struct NormalizePlanarYUV {
  static constexpr int kParameters = 2;

  static Features FeaturesOf(Inputs in) {
    const ChannelLayout layout(in[0], false);
    return {layout.outer(), layout.channels, layout.inner()};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x, T mean, T deviation) const {
    return (x - mean) / deviation;
  }
};

struct ElementwiseLinear {
  static constexpr int kParameters = 2;

  int64_t axis;

  static ElementwiseLinear From(const Arguments& args) { return {args.Int("axis", 1)}; }

  Features FeaturesOf(Inputs in) const {
    const Input& x = in[0];
    return {x.count(0, x.Axis(axis)), x.count(x.Axis(axis), x.rank()), 1};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x, T weight, T bias) const {
    return x * weight + bias;
  }
};

struct BatchBoxCox {
  static constexpr int kParameters = 2;

  static Features FeaturesOf(Inputs in) {
    in[0].ExpectRank(1);
    return {in[0].dims[0], in[0].row_count(), 1};
  }

  template <class T>
  DOPPIO_INLINE T operator()(T x, T power, T shift) const {
    const T logarithm = std::log(math::Max<T>(x + shift, 1e-6F));
    return math::Blend(power == 0, logarithm, std::expm1(power * logarithm) / power);
  }
};

template <class Context, class Functor>
class ParametricOp final : public Operator<Context> {
 public:
  explicit ParametricOp(const Arguments& args) : functor_(FunctorFrom<Functor>(args)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    for (const Input& parameter : in.slice(1)) {
      parameter.ExpectTypeOf(in[0]);
      parameter.ExpectCount(functor_.FeaturesOf(in).count);
    }
    return {in[0]};
  }

  void State(Inputs in, Facts& facts) const override {
    if constexpr (std::is_same_v<Functor, PRelu>) StateEitherOrder(functor_.channels_last, facts);
    if constexpr (std::is_same_v<Functor, NormalizePlanarYUV>) {
      if (!HasConstantParameters(in)) return;
      facts.affine = {.axis = 1, .center = Affine::NumbersOf(in[1]), .scale = Affine::NumbersOf(in[2])};
      for (double& scale : facts.affine->scale) scale = 1 / scale;
    }
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Features features = functor_.FeaturesOf(in);
    const Dims dims = {features.outer, features.count, features.inner};
    const Dims vector = {features.count, 1};
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      if constexpr (Functor::kParameters == 1) {
        math::Map(context, functor_, out[0].as<T>(dims), in[0].as<T>(dims), in[1].as<T>(vector));
      } else {
        math::Map(context, functor_, out[0].as<T>(dims), in[0].as<T>(dims), in[1].as<T>(vector),
                  in[2].as<T>(vector));
      }
    });
  }

 private:
  Functor functor_;
};

#define DOPPIO_PARAMETRIC(Name, doc) \
  DOPPIO_OPERATOR(Name, ParametricOp<Context, Name>).Doc(doc).Outputs({"Y"}).InPlace(0, 0)

DOPPIO_PARAMETRIC(PRelu, "X, or slope * X where X is negative. There is one slope, or one for each channel.")
    .Inputs({"X", "slope"})
    .Order()
    .Ignores({"alpha"});

DOPPIO_PARAMETRIC(NormalizePlanarYUV, "(X - mean) / deviation, for each channel of NCHW images.")
    .Inputs({"X", "mean", "deviation"});

DOPPIO_PARAMETRIC(ElementwiseLinear, "X * w + b, for each feature.")
    .Inputs({"X", "w", "b"})
    .Arg("axis", "X's axes from this one on are the features. Default 1.");

DOPPIO_PARAMETRIC(BatchBoxCox,
                  "The Box-Cox transform of each feature. With z = max(X + lambda2, 1e-6), it is "
                  "(z^lambda1 - 1) / lambda1, or log(z) where lambda1 is 0.")
    .Inputs({"X", "lambda1", "lambda2"})
    .Ignores({"min_block_size", "naive"});

}  // namespace
}  // namespace doppio
