// Merges partial States within a warp or a block. The order never depends on timing, so results repeat to the
// bit.
#pragma once

#include <cub/warp/warp_reduce.cuh>

#include "doppio/utils/math/cuda/hardware.h"

namespace doppio::math {

template <class Program>
struct MergeStates {
  using State = typename Program::State;
  __device__ State operator()(const State& a, const State& b) const { return Program::Merge(a, b); }
};

// Merges the threads of a warp whose numbers differ only in the bits of `mask`, which are neighbours. The
// first of them gets the result. The whole warp must call.
template <class Program, class State = typename Program::State>
__device__ inline State MergeSomeLanes(State state, int mask) {
#pragma unroll 1
  for (int distance = mask & -mask; distance & mask; distance *= 2) {
    state = Program::Merge(state, cub::ShuffleDown<kWarp>(state, distance, kWarp - 1, ~0U));
  }
  return state;
}

// The same with more code, and faster if that is the whole warp.
template <class Program, class State = typename Program::State>
__device__ inline State MergeLanes(State state, int mask) {
  if (mask != kWarp - 1) return MergeSomeLanes<Program>(state, mask);
  typename cub::WarpReduce<State>::TempStorage unused;  // a full warp shuffles
  return cub::WarpReduce<State>(unused).Reduce(state, MergeStates<Program>{});
}

// For each of `items`, calls store(item, the merge of load(part, item) over all parts). The whole block must
// call, and is synchronised on return.
template <class Program, class Load, class Store>
__device__ inline void MergeParts(int parts, int items, const Load& load, const Store& store) {
  // As many lanes to an item as there are pairs of parts, and threads for.
  const int shift = max(min(min(30 - __clz(parts), 5), __clz(items - 1) - __clz(blockDim.x) - 1), 0);
  const int mask = (1 << shift) - 1;
  const int lane = threadIdx.x & mask;
#pragma unroll 1
  for (int thread = threadIdx.x; (thread & -kWarp) >> shift < items; thread += blockDim.x) {
    const int item = thread >> shift;
    typename Program::State state{};
    if (item < items) {
      state = load(lane, item);
#pragma unroll 1
      for (int part = lane + mask + 1; part < parts; part += mask + 1)
        state = Program::Merge(state, load(part, item));
    }
    state = MergeSomeLanes<Program>(state, mask);
    if (lane == 0 && item < items) store(item, state);
  }
  __syncthreads();
}

}  // namespace doppio::math
