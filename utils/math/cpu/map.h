// What cpu/functors.h calls into.
#pragma once

#include <array>

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/broadcast_layout.h"

namespace doppio::math {

// Contiguous Wide elements, small enough for the L1 cache.
struct MapBlock {
  const void* functor;
  void* y;
  const void* const* x;
  int64_t count;
};

// For x86-64, x86-64-v3 and x86-64-v4. The math library calls the one that it was itself built for.
using MapLoopSet = std::array<void (*)(const MapBlock&), 3>;

// Cuts the job into blocks, spelling out broadcast inputs and converting half types on the way.
void RunMap(CPUContext& context, const BroadcastLayout& layout, const MapLoopSet& loops, const void* functor,
            Data y, ArrayRef<ConstData> x);

// Copies the listed rows of x to consecutive rows of y, and skips negative ones. They are part of
// `all_bytes`.
void CopyListedRows(IntArrayRef rows, int64_t row_bytes, const void* x, void* y, int64_t all_bytes);

}  // namespace doppio::math
