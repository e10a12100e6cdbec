// Fills whose elements are computed: ranges and random numbers.
#include "doppio/operators/shape/filled_shape.h"
#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/random.h"

namespace doppio {
namespace {

template <class T>
struct Progression {
  T start;
  T step;
  T* y;

  DOPPIO_INLINE void operator()(int64_t i) const { y[i] = static_cast<T>(i) * step + start; }
};

template <class Context>
class RangeOp final : public Operator<Context> {
  using Types = TypeList<float, double, int32_t, int64_t>;

 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(Types());
    for (const Input& x : in) {
      x.ExpectTypeOf(in[0]);
      x.ExpectCount(1);
    }
    long double count = 0;  // which holds every int64
    Dispatch(Types(), in[0].dtype, [&]<class T>() {
      const Progression<T> range = RangeOf<T>(in);
      Enforce(range.step != 0, "the step is 0");
      using Exact = std::conditional_t<std::is_integral_v<T>, long double, T>;
      const Exact steps = (static_cast<Exact>(*in[in.has(1) ? 1 : 0].data<T>()) - range.start) / range.step;
      count = std::is_integral_v<T> && range.step < 0 ? std::trunc(steps) : std::ceil(steps);
    });
    Enforce(count < 0x1p63L, "the range has no end");
    return {{in[0].dtype, {static_cast<int64_t>(std::max(count, 0.0L))}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dispatch(Types(), in[0].dtype,
             [&]<class T>() { math::ForEach(context, out[0].count(), RangeOf(in, out[0].data<T>())); });
  }

 private:
  template <class T>
  static Progression<T> RangeOf(Inputs in, T* y = nullptr) {
    return {in.has(1) ? *in[0].data<T>() : 0, in.has(2) ? *in[2].data<T>() : 1, y};
  }
};

template <class Context>
class RangeFillOp final : public Operator<Context> {
 public:
  explicit RangeFillOp(const Arguments& args) : shape_(args) {}

  TensorTypes Infer(Inputs in) const override { return {{ScalarType::Float, shape_.Of(in)}}; }

  void Run(Context& context, Inputs /*in*/, Outputs out) const override {
    math::ForEach(context, out[0].count(), Progression<float>{0, 1, out[0].data<float>()});
  }

 private:
  FilledShape shape_;
};

// A distribution turns 64 random bits into a value. Its Rule gives it for the inputs and the output's shape.
struct Uniform {
  float low;
  float high;

  DOPPIO_INLINE float operator()(uint64_t bits) const {
    const float share = math::UniformOf(bits);
    return math::Clamp(low * (1 - share) + high * share, low, high);
  }
};

struct UniformInt {
  int32_t low;
  int32_t high;

  DOPPIO_INLINE int32_t operator()(uint64_t bits) const {
    // The top word of bits * count, which all 64 bits keep fair.
    const uint64_t count = int64_t{high} - low + 1;
    return static_cast<int32_t>(low + (((bits >> 32) * count + ((bits & UINT32_MAX) * count >> 32)) >> 32));
  }
};

struct Normal {
  float mean;
  float deviation;

  DOPPIO_INLINE float operator()(uint64_t bits) const { return mean + deviation * math::NormalOf(bits); }
};

template <class Distribution>
struct Between {
  using T = decltype(Distribution::low);

  Distribution given;

  explicit Between(const Arguments& args) {
    Enforce(args.inputs() != 2 && (args.inputs() < 3 || !(args.Has("min") || args.Has("max"))),
            "it takes both limits as arguments, or both as inputs");
    if constexpr (std::is_integral_v<T>) {
      const int64_t low = args.Int("min", 0), high = args.Int("max", 1);
      Enforce(std::in_range<T>(low) && std::in_range<T>(high), "the limits must fit int32");
      given = {static_cast<T>(low), static_cast<T>(high)};
    } else {
      given = {args.Float32("min", 0), args.Float32("max", 1)};
    }
    Enforce(given.low <= given.high, "min is {}, and must not be above max, {}", given.low, given.high);
  }

  // As in Caffe2, limits that are inputs and leave no value make an output without rows.
  Distribution operator()(Inputs in, Dims& dims) const {
    if (!in.has(2)) return given;
    for (const Input& limit : in.slice(1)) {
      limit.ExpectType(TypeList<T>());
      limit.ExpectCount(1);
    }
    const Distribution distribution{*in[1].data<T>(), *in[2].data<T>()};
    if (distribution.low > distribution.high) {
      Enforce(!dims.empty(), "min is above max");
      dims[0] = 0;
    }
    return distribution;
  }
};

struct Gaussian {
  Normal given;

  explicit Gaussian(const Arguments& args) : given{args.Float32("mean", 0), args.Float32("std", 1)} {
    Enforce(given.deviation >= 0, "std is {}, but must not be negative", given.deviation);
  }

  Normal operator()(Inputs /*in*/, Dims& /*dims*/) const { return given; }
};

// The elements for each entry along one axis of a layer's weights.
float Fan(const Dims& dims, size_t axis) {
  Enforce(dims.size() > axis, "the shape {} has too few axes for a layer's weights", dims);
  return static_cast<float>(Product(dims)) / static_cast<float>(dims[axis]);
}

struct Xavier {
  explicit Xavier(const Arguments& /*args*/) {}

  Uniform operator()(Inputs /*in*/, Dims& dims) const {
    const float limit = std::sqrt(3 / Fan(dims, 0));
    return {-limit, limit};
  }
};

struct MSRA {
  explicit MSRA(const Arguments& /*args*/) {}

  Normal operator()(Inputs /*in*/, Dims& dims) const { return {0, std::sqrt(2 / Fan(dims, 1))}; }
};

template <class Distribution>
struct Draw {
  Distribution distribution;
  const uint64_t* key;
  decltype(distribution(0))* y;

  DOPPIO_INLINE void operator()(int64_t /*row*/, math::Strip strip) const {
    strip.Each([&, key = *key](int /*slot*/, int64_t i) { y[i] = distribution(math::RandomBits(key, i)); });
  }
};

struct NextKey {
  uint64_t* key;

  DOPPIO_INLINE void operator()(int64_t /*only*/) const { *key = math::RandomBits(~*key, 0); }
};

template <class Context, class Rule>
class RandomFillOp final : public Operator<Context> {
  using Distribution = std::invoke_result_t<Rule, Inputs, Dims&>;
  using T = std::invoke_result_t<Distribution, uint64_t>;

 public:
  explicit RandomFillOp(const Arguments& args) : shape_(args), rule_(args), seed_(args.RandomSeed()) {}

  TensorTypes Infer(Inputs in) const override {
    Dims dims = shape_.Of(in);
    rule_(in, dims);
    return {{kTypeOf<T>, dims}};
  }

  int64_t Prepare(Context& context, Inputs /*in*/, Outputs /*out*/) override {
    if (key_) return 0;
    key_ = context.Allocate(sizeof(uint64_t));
    math::Fill<Context, uint64_t>(context, 1, seed_ ? *seed_ : context.NextSeed(), key());
    return 0;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dims dims = out[0].dims;
    math::ForEach(context, 1, NextKey{key()});
    math::ForEachStrip(context, 1, out[0].count(), 8,
                       Draw<Distribution>{rule_(in, dims), key(), out[0].data<T>()});
  }

 private:
  uint64_t* key() const { return static_cast<uint64_t*>(key_.get()); }

  FilledShape shape_;
  Rule rule_;
  std::optional<uint32_t> seed_;
  c10::DataPtr key_;  // on the device, so that a replayed run draws anew
};

DOPPIO_OPERATOR(Range, RangeOp<Context>)
    .Doc(
        "The values from start up to stop, a step apart. A single input is the stop. As in Caffe2, integers "
        "that count down "
        "stop a whole step or more above it.")
    .Inputs({"start", "[stop]", "[step]"})
    .Outputs({"Y"})
    .HostInput(0)
    .HostInput(1)
    .HostInput(2);

DOPPIO_OPERATOR(RangeFill, RangeFillOp<Context>)
    .Doc("A float32 tensor that counts up from 0.")
    .Inputs({"[like]"})
    .With(FilledShape::Declare);

void DeclareLimits(OperatorSchema& schema) {
  schema.Inputs({"[like]", "[min]", "[max]"})
      .Arg("min", "The lowest value, unless it is an input. Default 0.")
      .Arg("max", "The highest. Default 1.")
      .HostInput(1)
      .HostInput(2);
}

#define DOPPIO_RANDOM_FILL(Name, Rule, doc)          \
  DOPPIO_OPERATOR(Name, RandomFillOp<Context, Rule>) \
      .Doc(doc)                                      \
      .Inputs({"[like]"})                            \
      .With(FilledShape::Declare)                    \
      .Impure()

DOPPIO_RANDOM_FILL(UniformFill, Between<Uniform>, "Uniform random float32 values.").With(DeclareLimits);
DOPPIO_RANDOM_FILL(UniformIntFill, Between<UniformInt>, "Uniform random int32 values.").With(DeclareLimits);
DOPPIO_RANDOM_FILL(GaussianFill, Gaussian, "Normal random float32 values.")
    .Arg("mean", "Default 0.")
    .Arg("std", "The standard deviation. Default 1.");
DOPPIO_RANDOM_FILL(XavierFill, Xavier,
                   "Uniform random weights, whose variance is the size of axis 0 over their number.");
DOPPIO_RANDOM_FILL(MSRAFill, MSRA,
                   "Normal random weights, whose variance is twice the size of axis 1 over their number.");

}  // namespace
}  // namespace doppio
