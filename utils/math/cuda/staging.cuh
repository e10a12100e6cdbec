// Moves contiguous runs between global and shared memory, 16 bytes at a time whatever their alignment. The
// trick is that a run is aligned in shared memory as it is in the tensor, and that the granules at its ends
// are read whole. Allocations are whole granules, so those never leave the tensor's memory.
#pragma once

#include "doppio/utils/math/cuda/packet.cuh"
#include "doppio/utils/math/cuda/slice_plan.h"

namespace doppio::math {

__device__ inline void CopyGranuleAsync(void* to_shared, const void* from_global) {
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(to_shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from_global));
}

// How long the L2 cache keeps what an access touches.
__device__ inline uint64_t CachePolicy(bool evict_first) {
  uint64_t first;
  uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return evict_first ? first : normal;
}

__device__ inline void CopyGranuleAsync(void* to_shared, const void* from_global, uint64_t policy) {
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(to_shared));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from_global),
               "l"(policy));
}

__device__ inline void StoreGranule(void* to_global, uint4 words, uint64_t policy) {
  asm volatile("st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to_global), "r"(words.x),
               "r"(words.y), "r"(words.z), "r"(words.w), "l"(policy));
}

// Ends a batch of copies, which may be empty.
__device__ inline void CommitGranules() { asm volatile("cp.async.commit_group;"); }

// Waits until every thread's batches have arrived, but for the last `kPending`.
template <int kPending>
__device__ inline void AwaitGranules() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  __syncthreads();
}

// Into the L2 cache. Every write goes through that cache, so this is safe even while an earlier kernel still
// runs.
__device__ inline void Prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// The runs of one piece.
template <class T>
class StagedRuns {
 public:
  static constexpr int kStep = kPerGranule<T>;

  __device__ StagedRuns(const Staging& plan, int64_t pitch, const Piece& piece)
      : plan_(plan), offset_(piece.offset), pitch_(pitch), rows_(piece.rows), run_(piece.run) {}

  // Where the first element lies in the buffer.
  __device__ int skew() const { return static_cast<int>(offset_) & plan_.skew_mask; }

  __device__ void StartLoad(const T* tensor, T* buffer, uint64_t policy) const {
    ForEachGranule<false>(tensor, buffer, [=](const T* from, T* to) { CopyGranuleAsync(to, from, policy); });
  }

  __device__ void StartPrefetch(const T* tensor) const {
    ForEachGranule<false>(tensor, nullptr, [](const T* from, T* /*to*/) { Prefetch(from); });
  }

  __device__ void Store(T* buffer, T* tensor, uint64_t policy) const {
    ForEachGranule<true>(tensor, buffer, [=](T* to, const T* from) {
      StoreGranule(to, *reinterpret_cast<const uint4*>(from), policy);
    });
    if (((skew() | plan_.pitch | run_) & (kStep - 1)) == 0) return;
    // Granules that a run shares with its neighbours go element by element.
#pragma unroll 1
    for (int index = threadIdx.x; index < rows_ * 2 * kStep; index += blockDim.x) {
      const int row = index / (2 * kStep);
      const int start = skew() + row * plan_.pitch;
      const int edge = index & kStep ? start + run_ : start;
      const int at = (edge & -kStep) + (index & (kStep - 1));
      const bool repeated = (index & kStep) && (start & (kStep - 1)) != 0 && (edge ^ start) < kStep;
      if ((edge & (kStep - 1)) != 0 && !repeated && at >= start && at < start + run_) {
        tensor[offset_ + row * pitch_ + (at - start)] = buffer[at];
      }
    }
  }

 private:
  // Calls body(place in the tensor, place in the buffer) for each granule that a run touches, or with kWhole
  // fills. A thread keeps its alignment from one granule to the next, so the inner loops only add.
  template <bool kWhole, class Global, class Body>
  __device__ void ForEachGranule(Global* tensor, T* buffer, const Body& body) const {
    const int end = kWhole ? run_ - (kStep - 1) : run_;
    if (plan_.pitch == 0) {
      const int sweep = blockDim.x * kStep;
      int place = threadIdx.x * kStep - skew();
      if (place < (kWhole ? 0 : 1 - kStep)) place += sweep;
      const int count = (end - place + sweep - 1) >> (__ffs(sweep) - 1);
      Sweep(tensor + (offset_ + place), sweep, buffer + (skew() + place), sweep, count, body);
      return;
    }
    const auto [row, lane] = plan_.lanes.DivMod(threadIdx.x);
    const int sweep = plan_.rows_at_once.divisor();
    if (row >= min(sweep, rows_)) return;
    const int start = skew() + row * plan_.pitch;
    const int count = plan_.rows_at_once.Divide(rows_ - row + sweep - 1);
#pragma unroll 1
    for (int place = lane * kStep - (start & (kStep - 1)); place < end;
         place += plan_.lanes.divisor() * kStep) {
      if (kWhole && place < 0) continue;
      Sweep(tensor + (offset_ + row * pitch_ + place), sweep * pitch_, buffer + (start + place),
            sweep * plan_.pitch, count, body);
    }
  }

  template <class Global, class Body>
  __device__ static void Sweep(Global* global, int64_t global_step, T* shared, int shared_step, int count,
                               const Body& body) {
#pragma unroll 1
    for (; count >= 4; count -= 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i, global += global_step, shared += shared_step) body(global, shared);
    }
#pragma unroll
    for (int i = 0; i < 3; ++i, global += global_step, shared += shared_step) {
      if (i < count) body(global, shared);
    }
  }

  const Staging& plan_;
  int64_t offset_;
  int64_t pitch_;
  int rows_;
  int run_;
};

}  // namespace doppio::math
