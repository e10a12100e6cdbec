// What each back end supplies to math::Transpose.
#pragma once

#include "doppio/utils/backend.h"
#include "doppio/utils/math/permutation.h"

namespace doppio::math {

inline constexpr bool kOnGpu = BackendContext::kDeviceType == DeviceType::CUDA;
inline constexpr int64_t kWidestTileElement = kOnGpu ? 16 : 8;

// Whether an unmoved last axis is long enough to be copied row by row, with no tiles.
constexpr bool MovesAsRows(int64_t row_bytes, int64_t bytes) {
  if (!kOnGpu) return row_bytes >= (bytes < (8 << 20) ? 128 : 512);
  return bytes > (4 << 20) &&
         ((row_bytes >= 128 && row_bytes % 16 == 0) || (row_bytes >= 512 && row_bytes % 4 == 0));
}

// The permutation has at least two axes.
void TransposeTiles(BackendContext& context, const Permutation& permutation, const void* x, void* y);

}  // namespace doppio::math
