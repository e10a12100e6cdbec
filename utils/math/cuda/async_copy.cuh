// From global to shared memory, without a stop in registers.
#pragma once

namespace doppio::math {

// Takes no cache policy: even the normal one, if it is spelled out, makes reads 8% slower on an H200.
__device__ inline void CopyGranuleAsync(void* to_shared, const void* from_global) {
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(to_shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from_global));
}

// To an address in shared memory. Unless `is_real`, it reads nothing and writes zeros.
template <int kBytes>
__device__ void CopyOrZeroAsync(unsigned to, const void* from_global, bool is_real = true) {
  const int bytes = is_real ? kBytes : 0;
  if constexpr (kBytes < 16) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from_global), "r"(bytes),
                 "n"(kBytes));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from_global), "r"(bytes));
  }
}

// Makes a group of the thread's copies since the last.
__device__ inline void CloseCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but the thread's last few groups.
template <int kPending>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Waits until every thread's copies have arrived.
__device__ inline void AwaitGranules() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

}  // namespace doppio::math
