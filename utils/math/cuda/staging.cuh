// Moves contiguous runs between global and shared memory, 16 bytes at a time whatever their alignment. The
// trick is that a run sits in shared memory at the same distance from a 16-byte boundary as in the tensor.
#pragma once

#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/cuda/packet.cuh"

namespace doppio::math {

// Starts to copy one granule, of which only the first `bytes` are read.
__device__ inline void CopyGranuleAsync(void* to_shared, const void* from_global, int bytes) {
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(to_shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from_global), "r"(bytes) : "memory");
}

// Waits until the granules of all threads have arrived.
__device__ inline void AwaitGranules() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// `rows` runs of a tensor, and their place in a buffer.
template <class T>
struct StagedRuns {
  static constexpr int kStep = kPerGranule<T>;

  int64_t offset;
  int64_t pitch;
  int staged_pitch;            // equal to pitch, modulo kStep
  FixedDivisor<int> granules;  // that cover any one run
  int rows;
  int run;

  // Where the first element lies in the buffer.
  __device__ int skew() const { return static_cast<int>(offset) & (kStep - 1); }

  // Calls body(index in the tensor, index in the buffer, place in the run) for the first element of each granule.
  // The place is negative if the granule starts before the run.
  template <class Body>
  __device__ void ForEachGranule(const Body& body) const {
    if (rows == 1) {
#pragma unroll 2
      for (int place = threadIdx.x * kStep - skew(); place < run; place += kThreads * kStep) {
        body(offset + place, skew() + place, place);
      }
      return;
    }
#pragma unroll 2
    for (int index = threadIdx.x; index < rows * granules.divisor(); index += kThreads) {
      const auto [row, granule] = granules.DivMod(index);
      const int start = skew() + row * staged_pitch;
      const int place = granule * kStep - (start & (kStep - 1));
      if (place < run) body(offset + row * pitch + place, start + place, place);
    }
  }

  // Follow with AwaitGranules.
  __device__ void StartLoad(const T* tensor, T* buffer) const {
    ForEachGranule([&](int64_t from, int to, int place) {
      CopyGranuleAsync(buffer + to, tensor + from, min(run - place, kStep) * sizeof(T));
    });
  }

  __device__ void Store(const T* buffer, T* tensor) const {
    ForEachGranule([&](int64_t to, int from, int place) {
      if (place >= 0 && place + kStep <= run) StorePacket(LoadPacket<kStep>(buffer + from), tensor + to);
    });
    if (((skew() | staged_pitch | run) & (kStep - 1)) == 0) return;
    // Granules that a run shares with its neighbours go element by element.
    for (int index = threadIdx.x; index < rows * 2 * kStep; index += kThreads) {
      const int row = index / (2 * kStep);
      const int start = skew() + row * staged_pitch;
      const int edge = index & kStep ? start + run : start;
      const int at = (edge & -kStep) + (index & (kStep - 1));
      const bool repeated = (index & kStep) && (start & (kStep - 1)) != 0 && (edge ^ start) < kStep;
      if ((edge & (kStep - 1)) != 0 && !repeated && at >= start && at < start + run) {
        tensor[offset + row * pitch + (at - start)] = buffer[at];
      }
    }
  }
};

}  // namespace doppio::math
