// From global to shared memory, without a stop in registers.
#pragma once

namespace doppio::math {

// Takes no cache policy: even the normal one, if it is spelled out, makes reads 8% slower on an H200.
__device__ inline void CopyGranuleAsync(void* to_shared, const void* from_global) {
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(to_shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from_global));
}

// Waits until every thread's copies have arrived.
__device__ inline void AwaitGranules() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

}  // namespace doppio::math
