#include "doppio/operators/detection/region_op.h"

namespace doppio {
namespace {

template <class T>
struct PoolBin {
  RegionPass pass;
  const T* x;
  T* y;
  int32_t* places;

  // The pixels of a bin along one axis.
  DOPPIO_INLINE std::array<int64_t, 2> Extent(const float* ends, int64_t bin, int64_t count,
                                              int64_t size) const {
    const float low = std::round(ends[0] * pass.bins.scale), high = std::round(ends[2] * pass.bins.scale);
    const float bin_size = math::Max(high - low + 1, 1.0F) / static_cast<float>(count);
    const auto inside = [&](float place) {
      return place > 0 ? std::min(static_cast<int64_t>(math::Min(place, 1e18F)), size) : 0;
    };
    return {inside(std::floor(static_cast<float>(bin) * bin_size) + low),
            inside(std::ceil(static_cast<float>(bin + 1) * bin_size) + low)};
  }

  DOPPIO_INLINE void operator()(int64_t bin, math::Strip strip) const {
    const FeatureMap& map = pass.map;
    const RegionPass::Bin where = pass[bin];
    if (where.image < 0) return;
    const auto across = Extent(where.box, where.column, pass.bins.columns.divisor(), map.width);
    const auto down = Extent(where.box + 1, where.row, pass.bins.rows.divisor(), map.height);
    Wide<T> best[math::Strip::kWidth];
    int32_t best_place[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t /*channel*/) { best[slot] = 0, best_place[slot] = -1; });
    for (int64_t h = down[0]; h < down[1]; ++h) {
      for (int64_t at = h * map.width + across[0]; at < h * map.width + across[1]; ++at) {
        const T* pixel = x + (where.image * map.height * map.width + at) * map.channels;
        strip.Each([&](int slot, int64_t channel) {
          const Wide<T> value = pixel[channel], held = best[slot];
          const bool wins = (best_place[slot] < 0) | (!(value <= held) & !math::IsNan(held));
          best[slot] = wins ? value : held;
          best_place[slot] = wins ? static_cast<int32_t>(at) : best_place[slot];
        });
      }
    }
    strip.Each([&](int slot, int64_t channel) { y[bin * map.channels + channel] = best[slot]; });
    if (places != nullptr)
      strip.Each([&](int slot, int64_t channel) { places[bin * map.channels + channel] = best_place[slot]; });
  }
};

template <class Context>
class RoIPoolOp final : public RegionOp<Context> {
 public:
  explicit RoIPoolOp(const Arguments& args) : RegionOp<Context>(args, 4) {}

 private:
  void Pool(Context& context, const RegionPass& pass, int64_t bins, ConstData x, Outputs out) const override {
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::ForEachStrip(
          context, bins, pass.map.channels, 8,
          PoolBin<T>{pass, static_cast<const T*>(x.pointer), out[0].data<T>(), out[1].data<int32_t>()});
    });
  }
};

DOPPIO_OPERATOR(RoIPool, RoIPoolOp<Context>)
    .Doc(
        "Cuts each region, ([image,] x1, y1, x2, y2), into bins of whole pixels, and takes the largest in "
        "each. An empty one gives 0.")
    .With(Bins::Declare)
    .Outputs({"Y", "[argmaxes]"});

}  // namespace
}  // namespace doppio
