// How a convolution's product of [pixels, depth] by [depth, filters] is cut into blocks.
#pragma once

#include <array>

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/math/conv_problem.h"

namespace doppio::math {

inline constexpr int kSlabBytes = 128;  // of a row's depth, that a block takes at a time

// A block's eight warps share its pixels, its filters, and the depth of each slab.
struct TileShape {
  int pixels, filters;
  int warps_down, warps_across, warps_deep;
  int stages;  // slabs in shared memory

  // Blocks on a multiprocessor. The sums of a split product take twice the registers.
  constexpr int Resident(bool is_split) const { return is_split || pixels * filters > 8192 ? 2 : 3; }

  constexpr int stage_bytes() const { return (pixels + filters) * kSlabBytes; }
  constexpr int sums_pitch() const { return filters + 4; }  // which keeps a warp's rows in different banks
  constexpr int sums_bytes() const { return warps_deep * pixels * sums_pitch() * 4; }
};

inline constexpr int kMostTileFilters = 128;

// The first has no registers to spare for a split product.
inline constexpr std::array<TileShape, 5> kTileShapes = {{{128, 128, 2, 4, 1, 3},
                                                          {128, 64, 4, 2, 1, 3},
                                                          {128, 32, 8, 1, 1, 3},
                                                          {64, 64, 2, 2, 2, 4},
                                                          {32, 32, 1, 2, 4, 8}}};

struct TilePlan {
  int shape;  // in kTileShapes
  int parts;  // of the depth, each for one block of a cluster
};

// From the shapes alone, so that every run has the same bits.
TilePlan PlanTiles(const GpuTraits& gpu, const ConvProblem& problem, int64_t element_bytes, bool is_split);

}  // namespace doppio::math
