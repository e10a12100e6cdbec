// Operators that pool a region of a feature map into a grid of bins.
#include "doppio/operators/detection/boxes.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

struct Bins {
  FixedDivisor<int64_t> rows;
  FixedDivisor<int64_t> columns;
  float scale;

  explicit Bins(const Arguments& args)
      : rows(args.Positive("pooled_h", 1)),
        columns(args.Positive("pooled_w", 1)),
        scale(args.Float32("spatial_scale", 1)) {
    Enforce(scale > 0, "spatial_scale must be positive");
  }

  static void Declare(OperatorSchema& schema) {
    schema.Inputs({"X", "rois"})
        .Arg("pooled_h", "The rows of bins. Default 1.")
        .Arg("pooled_w", "The columns. Default 1.")
        .Arg("spatial_scale", "The size of X over that of the image that the regions are on. Default 1.")
        .ChecksIndices();
  }

  int64_t count() const { return Product({rows.divisor(), columns.divisor()}); }
};

struct FeatureMap {
  int64_t images, height, width, channels;
};

// The evenly spaced samples of one bin along one of its region's axes.
struct Samples {
  float start, spacing, count;
  int64_t first, end;  // those that can be on the map, so that a huge region costs no more than the map

  // Places count from the region's origin, from which the middle of the map is `middle` away.
  DOPPIO_INLINE Samples(float region_start, float bin_size, int64_t bin, int64_t given, float middle,
                        float reach)
      : start(region_start + static_cast<float>(bin) * bin_size),
        count(given > 0 ? static_cast<float>(given) : std::ceil(bin_size)) {
    spacing = bin_size / count;
    const auto index = [&](float place) {
      const float exact = (place - start) / spacing;
      return static_cast<int64_t>(exact > 0 ? math::Min(exact, count) : 0);
    };
    first = given > 0 ? 0 : count < 1e9F ? index(middle - reach) : 0;
    end = given > 0 ? given : count < 1e9F ? index(middle + reach) : 0;
  }

  DOPPIO_INLINE float operator[](int64_t i) const { return start + (static_cast<float>(i) + 0.5F) * spacing; }
};

// One bin, with the channels last.
template <class T>
struct AlignBin {
  Bins bins;
  FeatureMap map;
  bool rotated, aligned;
  int64_t sampling, region_size;
  InputCheck check;
  const float* regions;
  const T* x;
  T* y;

  struct Neighbours {
    int64_t before, after;
    float share;  // of `after`
  };

  DOPPIO_INLINE static Neighbours Around(float place, int64_t size) {
    const auto before = static_cast<int64_t>(place > 0 ? place : 0);
    if (before >= size - 1) return {size - 1, size - 1, 0};
    return {before, before + 1, (place > 0 ? place : 0) - static_cast<float>(before)};
  }

  DOPPIO_INLINE void operator()(int64_t bin, math::Strip strip) const {
    const auto [line, column] = bins.columns.DivMod(bin);
    const auto [region, row] = bins.rows.DivMod(line);
    const float* box = regions + (region + 1) * region_size - (rotated ? 5 : 4);
    const int64_t image = ImageOf(region_size > (rotated ? 5 : 4) ? box[-1] : 0, map.images, check);
    if (image < 0) return;

    // An upright region's origin is its corner, and a rotated one's its centre.
    const float shift = aligned ? 0.5F : 0, least = aligned ? 0 : 1;
    const float origin_x = box[0] * bins.scale - shift, origin_y = box[1] * bins.scale - shift;
    const float width =
        math::Max(rotated ? box[2] * bins.scale : box[2] * bins.scale - shift - origin_x, least);
    const float height =
        math::Max(rotated ? box[3] * bins.scale : box[3] * bins.scale - shift - origin_y, least);
    const float cosine = rotated ? std::cos(box[4] * kRadiansPerDegree) : 1;
    const float sine = rotated ? std::sin(box[4] * kRadiansPerDegree) : 0;
    const auto map_width = static_cast<float>(map.width), map_height = static_cast<float>(map.height);
    const float dx = map_width / 2 - origin_x, dy = map_height / 2 - origin_y,
                reach = (map_width + map_height) / 2 + 4;
    const Samples across(rotated ? -width / 2 : 0, width / static_cast<float>(bins.columns.divisor()), column,
                         sampling, dx * cosine - dy * sine, reach);
    const Samples down(rotated ? -height / 2 : 0, height / static_cast<float>(bins.rows.divisor()), row,
                       sampling, dx * sine + dy * cosine, reach);

    Wide<T> sums[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t /*channel*/) { sums[slot] = 0; });
    for (int64_t i = down.first; i < down.end; ++i) {
      for (int64_t j = across.first; j < across.end; ++j) {
        const float at_x = across[j] * cosine + down[i] * sine + origin_x;
        const float at_y = down[i] * cosine - across[j] * sine + origin_y;
        if (!(at_x >= -1 && at_x <= map_width && at_y >= -1 && at_y <= map_height)) continue;
        const Neighbours v = Around(at_y, map.height), h = Around(at_x, map.width);
        const auto pixel = [&](int64_t r, int64_t c) {
          return x + ((image * map.height + r) * map.width + c) * map.channels;
        };
        const T *a = pixel(v.before, h.before), *b = pixel(v.before, h.after);
        const T *c = pixel(v.after, h.before), *d = pixel(v.after, h.after);
        const float wa = (1 - v.share) * (1 - h.share), wb = (1 - v.share) * h.share;
        const float wc = v.share * (1 - h.share), wd = v.share * h.share;
        strip.Each([&](int slot, int64_t k) {
          sums[slot] += wa * Wide<T>(a[k]) + wb * Wide<T>(b[k]) + wc * Wide<T>(c[k]) + wd * Wide<T>(d[k]);
        });
      }
    }
    const float share = 1 / math::Max(across.count * down.count, 1.0F);
    strip.Each([&](int slot, int64_t channel) { y[bin * map.channels + channel] = sums[slot] * share; });
  }
};

// A sample reads all channels of four pixels, so NCHW is transposed on the way in and out.
template <class Context>
class RoIAlignOp final : public ScratchOperator<Context> {
 public:
  explicit RoIAlignOp(const Arguments& args)
      : bins_(args),
        rotated_(args.type() == "RoIAlignRotated"),
        aligned_(args.Flag("aligned")),
        channels_last_(args.ChannelsLast()),
        sampling_(args.Int("sampling_ratio", -1)) {
    constexpr int64_t kMostSamples = 1024;
    Enforce(sampling_ <= kMostSamples, "sampling_ratio must be at most {}", kMostSamples);
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[0], &regions = in[1];
    x.ExpectType(kFloats);
    x.ExpectRank(4, 4);
    regions.ExpectType(kFloat32);
    const FeatureMap map = MapOf(x);
    if (map.height == 0 || map.width == 0) x.Refuse("have pixels");
    regions.ExpectRank(regions.count() > 0 ? 2 : 1, 2);
    const int size = rotated_ ? 5 : 4;
    if (regions.count() > 0 && regions.dims[1] != size) regions.ExpectDims({regions.dims[0], size + 1});
    const int64_t count = regions.count() > 0 ? regions.dims[0] : 0;
    Dims dims = {count, bins_.rows.divisor(), bins_.columns.divisor()};
    dims.insert(channels_last_ ? dims.end() : dims.begin() + 1, map.channels);
    return {{x.dtype, dims}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input &x = in[0], &regions = in[1];
    const Output& y = out[0];
    if (y.count() == 0) return;
    const FeatureMap map = MapOf(x);
    // A multiple of 16 regions keeps each pass aligned.
    const int64_t step =
        channels_last_ ? y.dims[0] : RoundUp(ItemsInPass<Context>(y.dims[0], y.row_bytes()), 16);
    void* const moved = channels_last_ ? nullptr : scratch.Take<char>(x.bytes());
    void* const pooled = channels_last_ ? y.pointer : scratch.Take<char>(step * y.row_bytes());
    if (scratch.measures()) return;
    if (!channels_last_) math::Transpose(context, x.dims, {0, 2, 3, 1}, x, {moved, x.dtype});
    for (int64_t first = 0; first < y.dims[0]; first += step) {
      const int64_t count = std::min(step, y.dims[0] - first);
      Dispatch(kFloats, x.dtype, [&]<class T>() {
        math::ForEachStrip(
            context, count * bins_.count(), map.channels, 8,
            AlignBin<T>{bins_, map, rotated_, aligned_, sampling_, regions.dims[1], InputCheck(context, 1),
                        regions.data<float>() + first * regions.dims[1],
                        static_cast<const T*>(channels_last_ ? x.pointer : moved), static_cast<T*>(pooled)});
      });
      if (channels_last_) return;
      math::Transpose(context, {count, bins_.count(), map.channels}, {0, 2, 1}, {pooled, x.dtype},
                      {y.data<char>() + first * y.row_bytes(), x.dtype});
    }
  }

 private:
  FeatureMap MapOf(const Input& x) const {
    const Dims& d = x.dims;
    return channels_last_ ? FeatureMap{d[0], d[1], d[2], d[3]} : FeatureMap{d[0], d[2], d[3], d[1]};
  }

  Bins bins_;
  bool rotated_;
  bool aligned_;
  bool channels_last_;
  int64_t sampling_;
};

// One bin of one channel.
template <class T>
struct PoolBin {
  Bins bins;
  FeatureMap map;
  FixedDivisor<int64_t> channels;
  InputCheck check;
  const float* regions;
  const T* x;
  T* y;
  int32_t* places;

  // The pixels of a bin along one axis.
  DOPPIO_INLINE std::array<int64_t, 2> Extent(const float* ends, int64_t bin, int64_t count,
                                              int64_t size) const {
    const float low = std::round(ends[0] * bins.scale), high = std::round(ends[2] * bins.scale);
    const float bin_size = math::Max(high - low + 1, 1.0F) / static_cast<float>(count);
    const auto inside = [&](float place) {
      return place > 0 ? static_cast<int64_t>(math::Min(place, static_cast<float>(size))) : 0;
    };
    return {inside(std::floor(static_cast<float>(bin) * bin_size) + low),
            std::min(inside(std::ceil(static_cast<float>(bin + 1) * bin_size) + low), size)};
  }

  DOPPIO_INLINE void operator()(int64_t item) const {
    const auto [line, column] = bins.columns.DivMod(item);
    const auto [plane, row] = bins.rows.DivMod(line);
    const auto [region, channel] = channels.DivMod(plane);
    const float* box = regions + 5 * region + 1;
    const int64_t image = ImageOf(box[-1], map.images, check);
    if (image < 0) return;
    const auto across = Extent(box, column, bins.columns.divisor(), map.width);
    const auto down = Extent(box + 1, row, bins.rows.divisor(), map.height);
    const T* pixels = x + (image * map.channels + channel) * map.height * map.width;
    math::Champion<Wide<T>> best;
    for (int64_t h = down[0]; h < down[1]; ++h) {
      for (int64_t at = h * map.width + across[0]; at < h * map.width + across[1]; ++at) {
        if (const math::Champion<Wide<T>> pixel{pixels[at], at}; pixel.Beats(best)) best = pixel;
      }
    }
    const bool is_empty = best.index == INT64_MAX;
    y[item] = is_empty ? 0 : best.score;
    if (places != nullptr) places[item] = is_empty ? -1 : static_cast<int32_t>(best.index);
  }
};

template <class Context>
class RoIPoolOp final : public Operator<Context> {
 public:
  explicit RoIPoolOp(const Arguments& args) : bins_(args) {
    Enforce(!args.ChannelsLast(), "it takes only the order NCHW");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[0], &regions = in[1];
    x.ExpectType(kFloats);
    x.ExpectRank(4, 4);
    regions.ExpectType(kFloat32);
    regions.ExpectDims({regions.count() / 5, 5});
    const Dims dims = {regions.dims[0], x.dims[1], bins_.rows.divisor(), bins_.columns.divisor()};
    return {{x.dtype, dims}, {ScalarType::Int, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    if (out[0].count() == 0) return;
    const Dims& d = in[0].dims;
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      math::ForEach(context, out[0].count(),
                    PoolBin<T>{bins_,
                               {d[0], d[2], d[3], d[1]},
                               FixedDivisor<int64_t>(d[1]),
                               InputCheck(context, 1),
                               in[1].data<float>(),
                               in[0].data<T>(),
                               out[0].data<T>(),
                               out[1].data<int32_t>()});
    });
  }

 private:
  Bins bins_;
};

DOPPIO_OPERATOR(RoIAlign, RoIAlignOp<Context>)
    .Doc(
        "Cuts each region into bins, and averages bilinear samples of X in each. A region is ([image,] x1, "
        "y1, x2, y2).")
    .With(Bins::Declare)
    .Outputs({"Y"})
    .Order()
    .Arg("sampling_ratio", "The samples along each side of a bin. Default: one for each pixel, rounded up.")
    .Arg("aligned",
         "Whether a pixel's centre is half a pixel in. Otherwise regions are at least a pixel large. Default "
         "0.");

DOPPIO_SCHEMA(RoIAlignRotated)
    .RunsAs("RoIAlign")
    .Doc("RoIAlign for regions that are ([image,] x, y, width, height, degrees).");

DOPPIO_OPERATOR(RoIPool, RoIPoolOp<Context>)
    .Doc(
        "Cuts each region, (image, x1, y1, x2, y2), into bins of whole pixels, and takes the largest in "
        "each. An empty one gives 0.")
    .With(Bins::Declare)
    .Outputs({"Y", "[argmaxes]"})
    .Arg("order", "Only NCHW.");

}  // namespace
}  // namespace doppio
