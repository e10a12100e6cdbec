// The product that convolutions come down to: rows of activations times a panel, which is the weights of a
// few registers' worth of filters, stored as [depth, filters].
#pragma once

#include "doppio/utils/math/cpu/conv/floats.h"
#include "doppio/utils/math/packed_conv.h"

namespace doppio::math::conv {

inline constexpr int kMostVectors = kSimdLevel == 2 ? 4 : 2;

// How many rows of sums fit the registers, beside a row of the panel.
constexpr int TileRows(int vectors) { return std::min(12, (kSimdLevel == 2 ? 24 : 12) / vectors); }

// Filters, cut into panels. All but the last are equally wide.
struct Panels {
  int64_t filters;
  int64_t full_width;

  explicit Panels(int64_t filters)
      : filters(filters), full_width(kLanes * EvenPiece(CeilDiv(filters, kLanes), kMostVectors)) {}

  int64_t count() const { return CeilDiv(filters, full_width); }
  int64_t padded() const { return RoundUp(filters, kLanes); }
  int64_t first(int64_t panel) const { return panel * full_width; }
  int64_t columns(int64_t panel) const { return std::min(full_width, filters - first(panel)); }
  int64_t width(int64_t panel) const { return RoundUp(columns(panel), kLanes); }
  int64_t tile_rows() const { return TileRows(static_cast<int>(full_width / kLanes)); }
};

// Writes the rows from `begin` up to `end` of the panel for `columns` filters from `filter` on. A row is a
// channel of a tap.
void PackPanel(const ConvProblem& problem, const float* weights, int64_t filter, int64_t columns,
               int64_t begin, int64_t end, float* panel);

// y = limits(x panel + bias + addend)
struct PanelProduct {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Pixels<const float> x;
  const float* panel;
  Pixels<float> y;
  const float* bias = nullptr;
  Pixels<const float> addend{};
  Limits limits{};
  const float* next_panel = nullptr;  // fetched meanwhile, at an even pace

  // A row of x may be made of several lines, which lie that far apart.
  int64_t lines = 1;
  int64_t line_pitch = 0;
};

void Multiply(const PanelProduct& product);

// How threads share a job of rows times panels.
class Shares {
 public:
  struct Range {
    int64_t begin, end;
    int64_t size() const { return end - begin; }
  };

  // In cycles: what a thread spends on each of its rows, each of its panels, and each pair of them.
  struct Costs {
    double row, panel, pair;
  };

  Shares(const CPUContext& context, int64_t rows, int64_t panels, Costs costs);

  void Run(c10::function_ref<void(Range rows, Range panels)> body) const;

 private:
  const CPUContext& context_;
  int64_t rows_, panels_;
  int64_t row_parts_ = 1, panel_parts_ = 1;
};

}  // namespace doppio::math::conv
