// Winograd's F(m x m, 3 x 3). Tiles of the image and the filters are evaluated at a few points, multiplied
// there, and interpolated. That takes (m + 2)^2 products for m^2 pixels, in place of 9 for each.
#include <array>

#include "doppio/utils/math/cpu/conv/algorithms.h"
#include "doppio/utils/math/cpu/conv/panel.h"
#include "doppio/utils/math/cpu/conv/tuning.h"

namespace doppio::math::conv {
namespace {

using Range = Shares::Range;

template <int kCount>
using Line = std::array<Floats, kCount>;

// The transforms along one axis. The last point is infinity.
template <int kTile>
struct Transform;

template <>
struct Transform<2> {
  static constexpr std::array<double, 3> kPoints = {0, 1, -1};

  DOPPIO_INLINE static Line<4> Evaluate(const Line<4>& d) {
    return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  }
  DOPPIO_INLINE static Line<2> Interpolate(const Line<4>& m) {
    return {m[0] + m[1] + m[2], m[1] - m[2] + m[3]};
  }
};

// Points near 1 and near each other's reciprocals round several times less than the usual 1 and 2.
template <>
struct Transform<4> {
  static constexpr float kA = 0.625F, kB = 1.5F, kA2 = kA * kA, kB2 = kB * kB;
  static constexpr std::array<double, 5> kPoints = {0, kA, -kA, kB, -kB};

  DOPPIO_INLINE static Line<6> Evaluate(const Line<6>& d) {
    const Floats even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    const Floats even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    return {kA2 * kB2 * d[0] + (d[4] - (kA2 + kB2) * d[2]),
            even_a + kA * odd_a,
            even_a - kA * odd_a,
            even_b + kB * odd_b,
            even_b - kB * odd_b,
            kA2 * kB2 * d[1] + (d[5] - (kA2 + kB2) * d[3])};
  }
  DOPPIO_INLINE static Line<4> Interpolate(const Line<6>& m) {
    const Floats even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, kA * odd_a + kB * odd_b, kA2 * even_a + kB2 * even_b,
            kA2 * kA * odd_a + (kB2 * kB * odd_b + m[5])};
  }
};

template <int kTile>
class WinogradConv final : public PackedConv {
  static constexpr int kSide = kTile + 2;
  static constexpr int kPlaces = kSide * kSide;
  static constexpr int kTaps = 9;

 public:
  explicit WinogradConv(const ConvProblem& problem)
      : problem_(problem),
        window_(problem_.window),
        panels_(problem.filters),
        channels_(window_.channels),
        tiles_down_(CeilDiv(window_.output[1], kTile)),
        tiles_across_(CeilDiv(window_.output[2], kTile)) {}

  std::string format() const override { return fmt::format("winograd {}", kTile); }
  int64_t packed_count() const override { return (kPlaces + kTaps) * channels_ * panels_.padded(); }

  void Pack(CPUContext& context, const float* weights, float* packed) const override {
    context.ParallelFor(panels_.count(), kPlaces * channels_ * panels_.full_width,
                        [&](int64_t begin, int64_t end) {
                          for (int64_t panel = begin; panel < end; ++panel) {
                            PackPanel(problem_, weights, panels_.first(panel), panels_.columns(panel), 0,
                                      kTaps * channels_, packed + TapAt(panel, 0));
                            EvaluateFilters(packed + TapAt(panel, 0), channels_ * panels_.width(panel),
                                            packed + PlaceAt(panel, 0));
                          }
                        });
  }

  void Run(CPUContext& context, const ConvOperands& operands) const override {
    const auto weights = static_cast<double>(kPlaces * channels_ * panels_.full_width);
    const Shares::Costs costs = {
        static_cast<double>(kPlaces * CeilDiv(channels_, kLanes)) * kCyclesPerTransformed,
        weights / kWeightsPerCycle, weights / kProductsPerCycle};
    Shares(context, window_.batch * tiles_down_ * tiles_across_, panels_.count(), costs)
        .Run([&](Range tiles, Range panels) { RunShare(operands, tiles, panels); });
  }

 private:
  struct Tile {
    int64_t image, top, left;  // in the output
  };

  // A matrix of [tiles, channels] for each place in a tile.
  struct Planes {
    float* data;
    int64_t pitch;
    int64_t plane;

    // An odd number of cache lines apart, the planes do not fight over a few of the cache's sets.
    Planes(int64_t tiles, int64_t channels)
        : data(nullptr), pitch(RoundUp(channels, kLanes)), plane(RoundUp(tiles * pitch, 16) | 16) {}

    float* At(int place, int64_t tile) const { return data + place * plane + tile * pitch; }
  };

  // The packed weights are [panel, place], and then, as they were, [panel, tap].
  int64_t PlaceAt(int64_t panel, int place) const {
    return channels_ * (kPlaces * panels_.first(panel) + place * panels_.width(panel));
  }
  int64_t TapAt(int64_t panel, int tap) const {
    return channels_ *
           (kPlaces * panels_.padded() + kTaps * panels_.first(panel) + tap * panels_.width(panel));
  }

  // From kTaps to kPlaces arrays of `count`, in float64.
  static void EvaluateFilters(const float* taps, int64_t count, float* places) {
    static constexpr auto kPowers = [] {
      std::array<std::array<double, 3>, kSide> powers{};
      for (int index = 0; const double point : Transform<kTile>::kPoints) {
        double gaps = 1;
        for (const double other : Transform<kTile>::kPoints) gaps *= other == point ? 1 : point - other;
        powers[index++] = {1 / gaps, point / gaps, point * point / gaps};
      }
      powers.back() = {0, 0, 1};
      return powers;
    }();
    for (int place = 0; place < kPlaces; ++place) {
      double factors[kTaps];
      for (int tap = 0; tap < kTaps; ++tap)
        factors[tap] = kPowers[place / kSide][tap / 3] * kPowers[place % kSide][tap % 3];
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        double sum = 0;
        for (int tap = 0; tap < kTaps; ++tap) sum += factors[tap] * taps[tap * count + i];
        places[place * count + i] = static_cast<float>(sum);
      }
    }
  }

  Tile TileAt(int64_t index) const {
    const int64_t line = index / tiles_across_;
    return {line / tiles_down_, line % tiles_down_ * kTile, index % tiles_across_ * kTile};
  }

  // Null in the padding.
  const float* InputAt(Pixels<const float> x, const Tile& tile, int64_t down, int64_t across) const {
    const int64_t row = tile.top + down - window_.pad_before[1],
                  column = tile.left + across - window_.pad_before[2];
    if (row < 0 || row >= window_.input[1] || column < 0 || column >= window_.input[2]) return nullptr;
    return x[(tile.image * window_.input[1] + row) * window_.input[2] + column];
  }

  void RunShare(const ConvOperands& operands, Range tiles, Range panels) const {
    const int64_t weights = kPlaces * channels_ * panels.size() * panels_.full_width;
    const int64_t fitting = kTransformedBlock / (kPlaces * (channels_ + panels_.full_width));
    const int64_t most = std::max(fitting, weights > 2 * kResidentWeights ? kLeastTilesForColdWeights : 1);
    const int64_t rows = panels_.tile_rows();
    const int64_t block = rows * EvenPiece(CeilDiv(tiles.size(), rows), std::max<int64_t>(most / rows, 1));
    Planes inputs(block, channels_), sums(block, panels_.full_width);
    inputs.data = static_cast<float*>(
        ThreadBuffer((kPlaces * (inputs.plane + sums.plane) + inputs.pitch) * sizeof(float)));
    sums.data = inputs.At(kPlaces, 0);
    float* zeros = sums.At(kPlaces, 0);
    std::fill_n(zeros, inputs.pitch, 0.0F);

    for (int64_t first = tiles.begin; first < tiles.end; first += block) {
      const int64_t count = std::min(block, tiles.end - first);
      for (int64_t tile = 0; tile < count; ++tile)
        EvaluateTile(operands.x, TileAt(first + tile), zeros, inputs.At(0, tile), inputs.plane);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        for (int place = 0; place < kPlaces; ++place) {
          const bool is_last = place + 1 == kPlaces && panel + 1 == panels.end;
          Multiply({.rows = count,
                    .depth = channels_,
                    .columns = panels_.width(panel),
                    .x = {inputs.At(place, 0), inputs.pitch},
                    .panel = operands.packed + PlaceAt(panel, place),
                    .y = {sums.At(place, 0), sums.pitch},
                    .next_panel =
                        operands.packed + (is_last ? PlaceAt(panels.begin, 0) : PlaceAt(panel, place + 1))});
        }
        for (int64_t tile = 0; tile < count; ++tile)
          InterpolateTile(operands, TileAt(first + tile), panel, zeros, sums.At(0, tile), sums.plane);
      }
    }
  }

  [[gnu::flatten]] void EvaluateTile(Pixels<const float> x, const Tile& tile, const float* zeros, float* to,
                                     int64_t plane) const {
    const float* corner = InputAt(x, tile, 0, 0);
    if (corner != nullptr && InputAt(x, tile, kSide - 1, kSide - 1) != nullptr) {
      const auto inside = [=, line = window_.input[2] * x.pitch](int down, int across) {
        return corner + down * line + across * x.pitch;
      };
      return EvaluatePixels(inside, to, plane);
    }
    const float* pixels[kSide][kSide];
    Unrolled<kPlaces>([&](int at) {
      const float* pixel = InputAt(x, tile, at / kSide, at % kSide);
      pixels[at / kSide][at % kSide] = pixel != nullptr ? pixel : zeros;
    });
    EvaluatePixels([&](int down, int across) { return pixels[down][across]; }, to, plane);
  }

  void EvaluatePixels(const auto& pixel_at, float* to, int64_t plane) const {
    for (int64_t channel = 0; channel < channels_; channel += kLanes) {
      const Lanes lanes(channels_ - channel);
      Line<kSide> rows[kSide], line;
      Unrolled<kSide>([&](int down) {
        Unrolled<kSide>([&](int across) { line[across] = lanes.Load(pixel_at(down, across) + channel); });
        rows[down] = Transform<kTile>::Evaluate(line);
      });
      Unrolled<kSide>([&](int across) {
        Unrolled<kSide>([&](int down) { line[down] = rows[down][across]; });
        line = Transform<kTile>::Evaluate(line);
        Unrolled<kSide>([&](int down) { Store(to + (down * kSide + across) * plane + channel, line[down]); });
      });
    }
  }

  [[gnu::flatten]] void InterpolateTile(const ConvOperands& operands, const Tile& tile, int64_t panel,
                                        const float* zeros, const float* from, int64_t plane) const {
    const int64_t width = window_.output[2];
    const int64_t downs = window_.output[1] - tile.top, acrosses = width - tile.left;
    const int64_t corner = (tile.image * window_.output[1] + tile.top) * width + tile.left;
    const Clamp clamp(operands.limits);
    for (int64_t column = 0; column < panels_.columns(panel); column += kLanes) {
      Line<kTile> columns[kSide], results[kTile];
      Line<kSide> line;
      Unrolled<kSide>([&](int across) {
        Unrolled<kSide>(
            [&](int down) { line[down] = Load(from + (down * kSide + across) * plane + column); });
        columns[across] = Transform<kTile>::Interpolate(line);
      });
      Floats total{};
      Unrolled<kTile>([&](int down) {
        Unrolled<kSide>([&](int across) { line[across] = columns[across][down]; });
        results[down] = Transform<kTile>::Interpolate(line);
        Floats sum = results[down][0];
        Unrolled<kTile - 1>([&](int across) { sum += results[down][across + 1]; });
        total += sum;
      });
      // An infinity or a NaN has spoilt the whole tile, and not only the pixels whose windows hold it.
      if (!AllZero(total * 0)) [[unlikely]] {
        Unrolled<kTile * kTile>([&](int at) {
          results[at / kTile][at % kTile] =
              SumDirectly(operands, tile, at / kTile, at % kTile, panel, column, zeros);
        });
      }

      const int64_t filter = panels_.first(panel) + column;
      const Lanes lanes(problem_.filters - filter);
      const Floats bias = operands.bias != nullptr ? lanes.Load(operands.bias + filter) : Floats{};
      const Pixels<const float> residual = operands.residual.From(corner, filter);
      const Pixels<float> y = operands.y.From(corner, filter);
      Unrolled<kTile * kTile>([&](int at) {
        const int down = at / kTile, across = at % kTile;
        if (down >= downs || across >= acrosses) return;
        Floats sum = results[down][across] + bias;
        if (residual.data != nullptr) sum += lanes.Load(residual[down * width + across]);
        lanes.Store(y[down * width + across], clamp(sum));
      });
    }
  }

  [[gnu::noinline]] Floats SumDirectly(const ConvOperands& operands, const Tile& tile, int down, int across,
                                       int64_t panel, int64_t column, const float* zeros) const {
    const int64_t width = panels_.width(panel);
    Floats sum{};
    for (int tap = 0; tap < kTaps; ++tap) {
      const float* found = InputAt(operands.x, tile, down + tap / 3, across + tap % 3);
      const float *pixel = found != nullptr ? found : zeros,
                  *weights = operands.packed + TapAt(panel, tap) + column;
      Floats part{};
      for (int64_t channel = 0; channel < channels_; ++channel)
        part += pixel[channel] * Load(weights + channel * width);
      sum += part;
    }
    return sum;
  }

  const ConvProblem problem_;
  const Window& window_;
  Panels panels_;
  int64_t channels_;
  int64_t tiles_down_;
  int64_t tiles_across_;
};

}  // namespace

std::unique_ptr<PackedConv> PlanWinograd(const ConvProblem& problem, int tile) {
  if (tile == 2) return std::make_unique<WinogradConv<2>>(problem);
  return std::make_unique<WinogradConv<4>>(problem);
}

}  // namespace doppio::math::conv
