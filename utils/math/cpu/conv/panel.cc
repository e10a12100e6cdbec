#include "doppio/utils/math/cpu/conv/panel.h"

#include <array>

#include "doppio/utils/math/cpu/conv/tuning.h"

namespace doppio::math::conv {
namespace {

struct Prefetcher {
  const char* at;
  int64_t step;  // for each row of the panel that a tile takes
};

// Takes `tiles` tiles of kRows rows, from `row` on.
template <int kRows, int kVectors>
[[gnu::flatten]] void MultiplyTiles(const PanelProduct& product, int64_t row, int64_t tiles,
                                    Prefetcher& prefetcher) {
  // An address can reach three rows from one register, so these need few.
  constexpr int kBases = CeilDiv(kRows, 3);
  const int64_t pitch = product.x.pitch * int64_t{sizeof(float)};
  const Lanes last(product.columns - (kVectors - 1) * kLanes);
  const auto load = [&](const float* from, int vector) {
    return vector + 1 < kVectors ? Load(from + vector * kLanes) : last.Load(from + vector * kLanes);
  };
  const int64_t line_depth = product.lines > 1 ? product.depth / product.lines : product.depth;
  auto [ahead, step] = prefetcher;
  for (const int64_t end = row + tiles * kRows; row < end; row += kRows) {
    Floats sums[kRows][kVectors];
    Unrolled<kVectors>([&](int v) {
      const Floats bias = product.bias != nullptr ? load(product.bias, v) : Floats{};
      Unrolled<kRows>([&](int r) { sums[r][v] = bias; });
    });
    const Pixels<const float> addend = product.addend.From(row, 0);
    if (addend.data != nullptr) {
      for (int r = 0; r < kRows; ++r)
        Unrolled<kVectors>([&](int v) { __builtin_prefetch(addend[r] + v * kLanes); });
    }

    const char* bases[kBases];
    Unrolled<kBases>([&](int b) { bases[b] = reinterpret_cast<const char*>(product.x[row + 3 * b]); });
    const float* weights = product.panel;
    for (int64_t left = product.lines; left > 0; --left) {
      const float* const end_of_line = weights + line_depth * kVectors * kLanes;
      do {
        Floats filters[kVectors];
        Unrolled<kVectors>([&](int v) { filters[v] = Load(weights + v * kLanes); });
        Unrolled<kRows>([&](int r) {
          const Floats x = Splat(*reinterpret_cast<const float*>(bases[r / 3] + r % 3 * pitch));
          Unrolled<kVectors>([&](int v) { sums[r][v] += x * filters[v]; });
        });
        Unrolled<kBases>([&](int b) {
          bases[b] += sizeof(float);
          asm("" : "+r"(bases[b]));  // or the compiler keeps a pointer for each row, and spills them
        });
        __builtin_prefetch(ahead, 0, 2);
        ahead += step;
        weights += kVectors * kLanes;
      } while (weights != end_of_line);
      Unrolled<kBases>(
          [&](int b) { bases[b] += (product.line_pitch - line_depth) * int64_t{sizeof(float)}; });
    }

    if (const float* from = addend.data) {
      Unrolled<kRows>([&](int r) {
        Unrolled<kVectors>([&](int v) { sums[r][v] += load(from, v); });
        from += addend.pitch;
      });
    }
    const Clamp clamp(product.limits);
    const int64_t y_pitch = product.y.pitch;
    float* to = product.y[row];
    Unrolled<kRows>([&](int r) {
      Unrolled<kVectors - 1>([&](int v) { Store(to + v * kLanes, clamp(sums[r][v])); });
      last.Store(to + (kVectors - 1) * kLanes, clamp(sums[r][kVectors - 1]));
      to += y_pitch;
    });
  }
  prefetcher.at = ahead;
}

// The tiles differ by one row at most, as a short one would leave the multipliers idle.
template <int kVectors>
void MultiplyRows(const PanelProduct& product) {
  static constexpr auto kKernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{MultiplyTiles<kIndex + 1, kVectors>...};
  }(std::make_integer_sequence<int, TileRows(kVectors)>());
  const int64_t tiles = CeilDiv(product.rows, TileRows(kVectors));
  const int64_t rows = product.rows / tiles, taller = product.rows % tiles;
  Prefetcher prefetcher{reinterpret_cast<const char*>(product.panel), 0};
  if (product.next_panel != nullptr) {
    prefetcher = {reinterpret_cast<const char*>(product.next_panel),
                  std::min(kCacheLine, CeilDiv<int64_t>(kVectors * kSimdBytes, tiles))};
  }
  if (taller > 0) kKernels[rows](product, 0, taller, prefetcher);
  kKernels[rows - 1](product, taller * (rows + 1), tiles - taller, prefetcher);
}

}  // namespace

void PackPanel(const ConvProblem& problem, const float* weights, int64_t filter, int64_t columns,
               int64_t begin, int64_t end, float* panel) {
  const int64_t channels = problem.group_channels(), taps = problem.window.kernel_area();
  const int64_t width = RoundUp(columns, kLanes);
  for (int64_t row = begin; row < end; ++row, panel += width) {
    const float* from = weights + problem.WeightIndex(filter, row / channels, row % channels, taps);
    for (int64_t column = 0; column < columns; ++column) panel[column] = from[column * taps * channels];
    std::fill(panel + columns, panel + width, 0.0F);
  }
}

void Multiply(const PanelProduct& product) {
  static constexpr auto kByWidth = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{MultiplyRows<kIndex + 1>...};
  }(std::make_integer_sequence<int, kMostVectors>());
  kByWidth[(product.columns - 1) / kLanes](product);
}

Shares::Shares(const CPUContext& context, int64_t rows, int64_t panels, Costs costs)
    : context_(context), rows_(rows), panels_(panels) {
  const auto cycles = [&](int64_t row_parts, int64_t panel_parts) {
    const auto own_rows = static_cast<double>(CeilDiv(rows, row_parts));
    const auto own_panels = static_cast<double>(CeilDiv(panels, panel_parts));
    return own_rows * costs.row + own_panels * costs.panel + own_rows * own_panels * costs.pair +
           (row_parts * panel_parts > 1 ? kCyclesToWakeTeam : 0);
  };
  for (int64_t panel_parts = 1; panel_parts <= std::min<int64_t>(context.threads(), panels); ++panel_parts) {
    const int64_t row_parts = std::min(context.threads() / panel_parts, rows);
    if (cycles(row_parts, panel_parts) >= cycles(row_parts_, panel_parts_)) continue;
    row_parts_ = row_parts;
    panel_parts_ = panel_parts;
  }
}

void Shares::Run(c10::function_ref<void(Range, Range)> body) const {
  const auto part_of = [](int64_t count, int64_t part, int64_t parts) {
    return Range{count * part / parts, count * (part + 1) / parts};
  };
  context_.ParallelFor(row_parts_ * panel_parts_, CPUContext::kWorthAThread, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part)
      body(part_of(rows_, part / panel_parts_, row_parts_),
           part_of(panels_, part % panel_parts_, panel_parts_));
  });
}

}  // namespace doppio::math::conv
