#pragma once

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/math/permutation.h"

namespace doppio::math {

// For large tensors with long runs on both sides, however those are aligned. Does nothing, and returns false,
// for any other.
bool TrySkewedTranspose(CUDAContext& context, const Permutation& permutation, const void* x, void* y);

}  // namespace doppio::math
