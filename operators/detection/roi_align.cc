#include "doppio/operators/detection/region_op.h"

namespace doppio {
namespace {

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

template <class T>
struct AlignBin {
  RegionPass pass;
  bool aligned;
  int64_t sampling;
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
    const Bins& bins = pass.bins;
    const FeatureMap& map = pass.map;
    const RegionPass::Bin where = pass[bin];
    const int64_t image = where.image;
    if (image < 0) return;
    const float* box = where.box;
    const bool rotated = pass.box_size == 5;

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
    const Samples across(rotated ? -width / 2 : 0, width / static_cast<float>(bins.columns.divisor()),
                         where.column, sampling, dx * cosine - dy * sine, reach);
    const Samples down(rotated ? -height / 2 : 0, height / static_cast<float>(bins.rows.divisor()), where.row,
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

template <class Context>
class RoIAlignOp final : public RegionOp<Context> {
 public:
  explicit RoIAlignOp(const Arguments& args)
      : RegionOp<Context>(args, args.type() == "RoIAlignRotated" ? 5 : 4),
        aligned_(args.Flag("aligned")),
        sampling_(args.Int("sampling_ratio", -1)) {
    constexpr int64_t kMostSamples = 1024;
    Enforce(sampling_ <= kMostSamples, "sampling_ratio must be at most {}", kMostSamples);
  }

 private:
  void Pool(Context& context, const RegionPass& pass, int64_t bins, ConstData x, Outputs out) const override {
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::ForEachStrip(
          context, bins, pass.map.channels, 8,
          AlignBin<T>{pass, aligned_, sampling_, static_cast<const T*>(x.pointer), out[0].data<T>()});
    });
  }

  bool aligned_;
  int64_t sampling_;
};

DOPPIO_OPERATOR(RoIAlign, RoIAlignOp<Context>)
    .Doc(
        "Cuts each region into bins, and averages bilinear samples of X in each. A region is ([image,] x1, "
        "y1, x2, y2).")
    .With(Bins::Declare)
    .Outputs({"Y"})
    .Arg("sampling_ratio", "The samples along each side of a bin. Default: one for each pixel, rounded up.")
    .Arg("aligned",
         "Whether a pixel's centre is half a pixel in. Otherwise regions are at least a pixel large. Default "
         "0.");

DOPPIO_SCHEMA(RoIAlignRotated)
    .RunsAs("RoIAlign")
    .Doc("RoIAlign for regions that are ([image,] x, y, width, height, degrees).");

}  // namespace
}  // namespace doppio
