#pragma once

#include "doppio/utils/types.h"

namespace doppio::math {

// Starts to bring a sector into the GPU's L2 cache. Every write goes through that cache, so this is safe even
// while an earlier kernel still runs.
DOPPIO_INLINE void Prefetch([[maybe_unused]] const void* global) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
#endif
}

}  // namespace doppio::math
