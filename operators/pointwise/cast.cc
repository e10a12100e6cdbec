#include "doppio/operators/pointwise/unary_op.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

// Between the types that Map converts in registers.
template <class T>
constexpr bool kIsNarrowFloat = std::is_same_v<Wide<T>, float>;

struct Limit {
  float largest;

  DOPPIO_INLINE float operator()(float x) const { return math::Clamp(x, -largest, largest); }
};

template <class From, class To>
struct Convert {
  const From* x;
  To* y;

  DOPPIO_INLINE void operator()(int64_t /*row*/, math::Strip strip) const {
    strip.Each([&](int /*slot*/, int64_t i) { y[i] = Converted(x[i]); });
  }

  // C++ leaves a float that does not fit undefined. Like a GPU, this saturates at int32 or int64 and makes
  // NaN 0; narrower types take the low bits of that.
  DOPPIO_INLINE static To Converted(Wide<From> value) {
    using Value = Wide<From>;
    if constexpr (std::is_floating_point_v<Value> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
      using Whole = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
      constexpr auto kLowest = static_cast<Value>(math::kBottom<Whole>);
      const auto whole = static_cast<Whole>(value > kLowest && value < -kLowest ? value : 0);
      return static_cast<To>(value <= kLowest    ? math::kBottom<Whole>
                             : value >= -kLowest ? math::kTop<Whole>
                                                 : whole);
    } else {
      return static_cast<Wide<To>>(value);
    }
  }
};

template <class Context>
class CastOp final : public Operator<Context> {
 public:
  explicit CastOp(const Arguments& args) {
    if (args.type() == "Cast") to_ = args.Type("to", ScalarType::Float);
    if (args.type() == "FloatToBFloat16") to_ = ScalarType::BFloat16;
    if (args.type() == "FloatToHalf") {
      to_ = ScalarType::Half;
      if (args.Flag("clip")) limit_.largest = std::numeric_limits<Half>::max();
    }
  }

  TensorTypes Infer(Inputs in) const override {
    to_ == ScalarType::BFloat16 ? in[0].ExpectType(kFloat32) : in[0].ExpectType(kAllTypes);
    return {{to_, in[0].dims}};
  }

  void State(Inputs in, Facts& facts) const override { StatePointwise(in, facts); }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    if (x.dtype == to_) return context.Copy(out[0].pointer, x.pointer, x.bytes());
    Dispatch(kAllTypes, x.dtype, [&]<class From>() {
      Dispatch(kAllTypes, to_, [&]<class To>() {
        if constexpr (std::is_same_v<From, To> || (std::is_same_v<To, BFloat16> && !kIsNarrowFloat<From>)) {
          return;  // copied above, or refused
        } else if constexpr (kIsNarrowFloat<From> && kIsNarrowFloat<To>) {
          math::Map(context, limit_, out[0].as<To>(), x.as<From>());
        } else {
          math::ForEachStrip(context, 1, x.count(), 1, Convert<From, To>{x.data<From>(), out[0].data<To>()});
        }
      });
    });
  }

 private:
  ScalarType to_ = ScalarType::Float;
  Limit limit_{math::kTop<float>};
};

DOPPIO_OPERATOR(Cast, CastOp<Context>)
    .Doc("Converts to another type. Floats round towards zero, and saturate at the limits of int32 or int64.")
    .With(DeclareUnary)
    .Arg("to", "The type, as a TensorProto.DataType or its name. Default float.")
    .Ignores({"from_type"});

DOPPIO_OPERATOR(FloatToHalf, CastOp<Context>)
    .Doc("Converts to float16.")
    .With(DeclareUnary)
    .Arg("clip",
         "Whether values that are too large become the largest float16, and not infinite. Default 0.");

DOPPIO_OPERATOR(FloatToBFloat16, CastOp<Context>)
    .Doc("Converts to bfloat16. Caffe2 does not have it.")
    .With(DeclareUnary);

DOPPIO_OPERATOR(HalfToFloat, CastOp<Context>).Doc("Converts to float32.").With(DeclareUnary);

}  // namespace
}  // namespace doppio
