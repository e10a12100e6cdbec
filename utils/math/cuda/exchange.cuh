// How the blocks that share a tile merge their totals: one function for each kind of Sharing. All take this
// block's totals, one State for each of `slices`, and leave the merged ones in `results`. The whole block
// must call.
#pragma once

#include <cuda/ptx>

#include "doppio/utils/math/cuda/block_merge.cuh"
#include "doppio/utils/math/cuda/slice_plan.h"

namespace doppio::math {

template <class Program>
class Exchange {
  using State = typename Program::State;
  static constexpr int kWords = sizeof(State) / sizeof(uint32_t);
  static constexpr bool kAllNeedResults = Program::kWrites == Writes::kAfterReducing;
  using Words = std::array<uint32_t, kWords>;

 public:
  // Before the kernel first waits for anything.
  __device__ Exchange(const GpuSlicePlan& plan, BlockExchange memory, char* shared, int part)
      : plan_(plan), memory_(memory), shared_(shared), part_(part) {
#if __CUDA_ARCH__ >= 900
    if (plan.sharing != Sharing::kCluster) return;
    if (threadIdx.x == 0) {
      cuda::ptx::mbarrier_init(barrier(), 1);
      cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
    }
    __cluster_barrier_arrive_relaxed();
#endif
  }

  // Returns whether this block is the one that stores the results.
  __device__ bool Merge(int tile, int round, int slices) const {
    if (plan_.sharing == Sharing::kAlone) return true;
    if (plan_.sharing == Sharing::kCluster) {
      InCluster(slices);
    } else if constexpr (kAllNeedResults) {
      AmongResidents(round, slices);
    } else {
      return InLastArrival(tile, slices);
    }
    return part_ == 0;
  }

  // After the last tile. The last block to leave moves the epoch past every tag that this kernel used.
  __device__ void Leave() const {
    if (!kAllNeedResults || plan_.sharing != Sharing::kResident || threadIdx.x != 0) return;
    if (atomicInc(memory_.counters, gridDim.x - 1) == gridDim.x - 1) {
      *memory_.epoch += CeilDiv(plan_.tiling.tiles(), plan_.tiles_at_once);
    }
  }

 private:
  __device__ State* totals() const { return reinterpret_cast<State*>(shared_ + plan_.totals_at); }
  __device__ State* results() const { return reinterpret_cast<State*>(shared_ + plan_.results_at); }
  __device__ uint64_t* barrier() const { return reinterpret_cast<uint64_t*>(shared_ + plan_.inbox_at); }
  __device__ int parts() const { return plan_.parts.divisor(); }

  template <class To, class From>
  __device__ static To BitCast(const From& from) {
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
  }

  // Each block sends its totals to the inboxes of those that need them. Unlike the cluster's own barrier,
  // that involves no fence, which would wait for global memory.
  __device__ void InCluster(int slices) const {
#if __CUDA_ARCH__ >= 900
    auto* inbox = reinterpret_cast<State*>(barrier() + 1);
    __cluster_barrier_wait();  // every inbox is ready
#pragma unroll 1
    for (int index = threadIdx.x; index < (kAllNeedResults ? parts() : 1) * slices; index += blockDim.x) {
      const int slice = kAllNeedResults ? plan_.parts.Divide(index) : index;
      const int block = kAllNeedResults ? index - slice * parts() : 0;
      auto* to = static_cast<uint32_t*>(__cluster_map_shared_rank(inbox + slice * parts() + part_, block));
      auto* its_barrier = static_cast<uint64_t*>(__cluster_map_shared_rank(barrier(), block));
      const auto words = BitCast<Words>(totals()[slice]);
#pragma unroll
      for (int word = 0; word < kWords; ++word) cuda::ptx::st_async(to + word, words[word], its_barrier);
    }
    if (!kAllNeedResults && part_ != 0) return;
    if (threadIdx.x == 0) {
      cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_release, cuda::ptx::scope_cta,
                                           cuda::ptx::space_shared, barrier(),
                                           parts() * slices * sizeof(State));
    }
    while (!cuda::ptx::mbarrier_try_wait_parity(barrier(), 0)) {
    }
    MergeParts<Program>(
        parts(), slices, [&](int from, int slice) { return inbox[slice * parts() + from]; },
        [&](int slice, const State& state) { results()[slice] = state; });
#endif
  }

  // A word travels with the tag of its round in one 8-byte access, so a reader polls the data itself, and
  // nobody needs a fence. A block is never more than a round ahead of another, so two sets of letters take
  // turns.
  __device__ void AmongResidents(int round, int slices) const {
    const uint32_t tag = *static_cast<volatile uint32_t*>(memory_.epoch) + round + 1;
    const int row = parts() + 1;  // every part's State of one slice, then the result
    const int slot = 2 * plan_.parts.Divide(blockIdx.x) + (round & 1);
    volatile uint64_t* letters = memory_.letters + int64_t{slot} * plan_.max_slices * row * kWords;
    const auto post = [&](int slice, int place, const State& state) {
      const auto words = BitCast<Words>(state);
#pragma unroll
      for (int word = 0; word < kWords; ++word)
        letters[(slice * kWords + word) * row + place] = uint64_t{tag} << 32 | words[word];
    };
    const auto collect = [&](int place, int slice) {
      Words words;
      for (bool whole = false; !whole;) {
        whole = true;
#pragma unroll
        for (int word = 0; word < kWords; ++word) {
          const uint64_t letter = letters[(slice * kWords + word) * row + place];
          words[word] = static_cast<uint32_t>(letter);
          whole &= letter >> 32 == tag;
        }
      }
      return BitCast<State>(words);
    };

#pragma unroll 1
    for (int slice = threadIdx.x; slice < slices; slice += blockDim.x) post(slice, part_, totals()[slice]);
    // Where that would be too much for every block to read, each merges a few slices for all.
    const bool deals = plan_.groups > 1;
    const auto slice_of = [&](int item) { return deals ? part_ + item * parts() : item; };
    MergeParts<Program>(
        parts(), deals ? plan_.parts.Divide(slices - part_ + parts() - 1) : slices,
        [&](int from, int item) { return collect(from, slice_of(item)); },
        [&](int item, const State& state) {
          deals ? post(slice_of(item), parts(), state) : void(results()[item] = state);
        });
    if (!deals) return;
#pragma unroll 1
    for (int slice = threadIdx.x; slice < slices; slice += blockDim.x)
      results()[slice] = collect(parts(), slice);
    __syncthreads();
  }

  // The last block of each group merges that, and the last of those merges the groups.
  __device__ bool InLastArrival(int tile, int slices) const {
    const int row = parts() + plan_.groups;  // every part's State of one slice, then every group's
    State* published = static_cast<State*>(memory_.values) + int64_t{tile} * row * plan_.max_slices;
    unsigned* counters = memory_.counters + tile * (plan_.groups + 1);
#pragma unroll 1
    for (int slice = threadIdx.x; slice < slices; slice += blockDim.x)
      published[slice * row + part_] = totals()[slice];
    const int group = part_ / plan_.fan_in;
#pragma unroll 1
    for (bool of_groups = false;; of_groups = true) {
      const int first = of_groups ? parts() : group * plan_.fan_in;
      const int count = of_groups ? plan_.groups : min(plan_.fan_in, parts() - first);
      const bool top = of_groups || plan_.groups == 1;
      if (!ArriveLast(counters + (of_groups ? 0 : 1 + group), count)) return false;
      MergeParts<Program>(
          count, slices,
          [&](int from, int slice) { return LoadPublished(published + slice * row + first + from); },
          [&](int slice, const State& state) {
            (top ? results()[slice] : published[slice * row + parts() + group]) = state;
          });
      if (top) return true;
    }
  }

  // Reads what another block wrote, past this multiprocessor's L1 cache.
  __device__ static State LoadPublished(const State* from) {
    State state;
#pragma unroll
    for (int word = 0; word < state.size(); ++word) state[word] = __ldcg(from->data() + word);
    return state;
  }

  // Publishes this block's writes, and tells whether it is the last of `blocks` to do so. The counter ends at
  // 0.
  __device__ static bool ArriveLast(unsigned* counter, int blocks) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      last = atomicInc(counter, blocks - 1) == blocks - 1;
      if (last) __threadfence();
    }
    return __syncthreads_or(last);
  }

  const GpuSlicePlan& plan_;
  BlockExchange memory_;
  char* shared_;
  int part_;
};

}  // namespace doppio::math
