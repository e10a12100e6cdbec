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
  int64_t run;  // if above 1, each input but the first has a single element for every run of this many
};

// For x86-64, x86-64-v3 and x86-64-v4. The math library calls the one that it was itself built for.
using MapLoopSet = std::array<void (*)(const MapBlock&), 3>;

// That index.
int SimdLevel();

// Runs a small job as a single block, if it is one as it stands. Planning would take longer than the work.
bool MapAtOnce(IntArrayRef y_dims, ArrayRef<IntArrayRef> x_dims, const MapLoopSet& loops, MapBlock block);

// Cuts the job into blocks, spelling out broadcast inputs and converting half types on the way.
void RunMap(CPUContext& context, const BroadcastLayout& layout, const MapLoopSet& loops, const void* functor,
            Data y, ArrayRef<ConstData> x);

}  // namespace doppio::math
