#pragma once

#include "doppio/utils/types.h"

namespace doppio::math {

// Starts to bring a line of the CPU's, or a sector of the GPU's, into the L2 cache. On the GPU every write
// goes through that cache, so this is safe even while an earlier kernel still runs.
DOPPIO_INLINE void Prefetch(const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
  __builtin_prefetch(address, 0, 2);
#endif
}

}  // namespace doppio::math
