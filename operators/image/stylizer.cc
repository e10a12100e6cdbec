// The first and last operators of the mobile style-transfer nets.
#include "doppio/core/operator.h"
#include "doppio/operators/device_table.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/random.h"

namespace doppio {
namespace {

constexpr int kColours = 3;
constexpr int kPacked = 4;  // with alpha

void ExpectMean(const Input& mean) {
  mean.ExpectType(kFloat32);
  mean.ExpectCount(kColours);
}

// A row is one plane of one image.
struct Unpack {
  int64_t area;
  FixedDivisor<int64_t> noise_size;
  const float *noise, *mean;
  const uint8_t* x;
  float* y;

  DOPPIO_INLINE void operator()(int64_t plane, math::Strip strip) const {
    const int64_t colour = plane % kColours;
    const uint8_t* from = x + plane / kColours * area * kPacked + colour;
    const auto unpack = [&](int64_t begin, int64_t end, const auto& noise_at) {
      strip.Each(begin, end, [&, to = y + plane * area, shift = mean[colour]](int /*slot*/, int64_t i) {
        to[i] = static_cast<float>(from[i * kPacked]) - shift + noise[noise_at(i)];
      });
    };
    // Most strips lie within two periods of the noise, where no division keeps them from being vectorised.
    const int64_t size = noise_size.divisor();
    int64_t start = strip.first - noise_size.DivMod(plane * area + strip.first).remainder;
    for (int period = 0; period < 2; ++period, start += size)
      unpack(start, start + size, [=](int64_t i) { return i - start; });
    unpack(start, area, [&](int64_t i) { return noise_size.DivMod(i - start).remainder; });
  }
};

template <class Context>
class PreprocessOp final : public Operator<Context> {
 public:
  explicit PreprocessOp(const Arguments& args) : noise_(Noise(args)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(TypeList<uint8_t>());
    x.ExpectRank(4, 4);
    x.ExpectDims({x.dims[0], x.dims[1], x.dims[2], kPacked});
    ExpectMean(in[1]);
    return {{ScalarType::Float, {x.dims[0], kColours, x.dims[1], x.dims[2]}}};
  }

  int64_t Prepare(Context& context, Inputs /*in*/, Outputs /*out*/) override {
    noise_.Upload(context);
    return 0;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const int64_t area = out[0].count(2, 4);
    math::ForEachStrip(context, out[0].count(0, 2), area, 2,
                       Unpack{area, FixedDivisor<int64_t>(noise_.view().size), noise_.view().values,
                              in[1].data<float>(), in[0].data<uint8_t>(), out[0].data<float>()});
  }

 private:
  static std::vector<float> Noise(const Arguments& args) {
    constexpr int64_t kMostNoise = 1 << 24;
    const int64_t size = args.Positive("noise_size", 491);
    Enforce(size <= kMostNoise, "noise_size must be at most {}", kMostNoise);
    const float deviation = args.Float32("noise_std", 10);
    std::vector<float> noise(size);
    for (uint64_t i = 0, key = args.RandomSeed().value_or(0); float& value : noise)
      value = deviation * math::NormalOf(math::RandomBits(key, i++));
    return noise;
  }

  DeviceTable<float> noise_;
};

struct Pack {
  int64_t area;
  const float *mean, *x;
  uint32_t* y;

  DOPPIO_INLINE void operator()(int64_t image, math::Strip strip) const {
    strip.Each([&](int /*slot*/, int64_t i) {
      uint32_t pixel = 0xff000000;
      for (int colour = 0; colour < kColours; ++colour) {
        const float value = x[(image * kColours + colour) * area + i] + mean[colour];
        pixel |= static_cast<int>(value >= 255 ? 255 : value > 0 ? value : 0) << 8 * colour;
      }
      y[image * area + i] = pixel;
    });
  }
};

template <class Context>
class DeprocessOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloat32);
    x.ExpectRank(4, 4);
    x.ExpectDims({x.dims[0], kColours, x.dims[2], x.dims[3]});
    ExpectMean(in[1]);
    return {{ScalarType::Byte, {x.dims[0], x.dims[2], x.dims[3], kPacked}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const int64_t area = in[0].count(2, 4);
    math::ForEachStrip(context, in[0].dims[0], area, kColours,
                       Pack{area, in[1].data<float>(), in[0].data<float>(), out[0].data<uint32_t>()});
  }
};

DOPPIO_OPERATOR(PackedInt8BGRANHWCToNCHWCStylizerPreprocess, PreprocessOp<Context>)
    .Doc(
        "Makes uint8 BGRA images in NHWC float32 BGR ones in NCHW, less a mean and plus noise. The noise is "
        "the same on every run.")
    .Inputs({"X", "mean"})
    .Outputs({"Y"})
    .Arg("noise_std", "The noise's standard deviation. Default 10.")
    .Arg("noise_size", "After how many values it repeats. Default 491.");

DOPPIO_OPERATOR(BRGNCHWCToPackedInt8BGRAStylizerDeprocess, DeprocessOp<Context>)
    .Doc("Adds a mean to float32 BGR images in NCHW, and makes them opaque uint8 BGRA ones in NHWC.")
    .Inputs({"X", "mean"})
    .Outputs({"Y"});

}  // namespace
}  // namespace doppio
