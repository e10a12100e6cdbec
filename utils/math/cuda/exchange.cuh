// How the blocks that share a tile merge their totals, which are one State for each slice.
#pragma once

#include <bit>
#include <cub/block/block_reduce.cuh>
#include <cuda/ptx>

#include "doppio/utils/math/cuda/block_merge.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/row_plan.h"

namespace doppio::math {

// Counts the bytes that a cluster's blocks send to one block's shared memory. Unlike the cluster's own
// barrier, it involves no fence, which would wait for global memory.
class Mailbox {
 public:
  __device__ explicit Mailbox(uint64_t* barriers) : barrier_(barriers) {}

#if __CUDA_ARCH__ >= 900
  // The whole block opens `count` neighbouring ones, and later awaits those of the other blocks.
  __device__ void Open(int count) const {
    if (threadIdx.x < count) {
      cuda::ptx::mbarrier_init(barrier_ + threadIdx.x, 1);
      cuda::ptx::fence_mbarrier_init(cuda::ptx::sem_release, cuda::ptx::scope_cluster);
    }
    __cluster_barrier_arrive_relaxed();
  }
  __device__ static void AwaitAllOpen() { __cluster_barrier_wait(); }

  template <class Value>
  __device__ void Send(const Value& value, int block, Value* slot) const {
    auto* to = static_cast<uint32_t*>(__cluster_map_shared_rank(slot, block));
    auto* its_barrier = static_cast<uint64_t*>(__cluster_map_shared_rank(barrier_, block));
    const auto words = std::bit_cast<std::array<uint32_t, sizeof(Value) / sizeof(uint32_t)>>(value);
#pragma unroll
    for (const uint32_t word : words) cuda::ptx::st_async(to++, word, its_barrier);
  }

  // The whole block must call. Deliveries count from 0.
  __device__ void Await(int bytes, int delivery) const {
    using namespace cuda::ptx;
    if (threadIdx.x == 0) mbarrier_arrive_expect_tx(sem_release, scope_cta, space_shared, barrier_, bytes);
    while (!mbarrier_try_wait_parity(sem_acquire, scope_cluster, barrier_, delivery & 1)) continue;
  }
#endif

 private:
  uint64_t* barrier_;
};

// Each block of a cluster sends its totals to the inboxes of those that need them.
template <class Program>
class ClusterInbox {
  using State = typename Program::State;
  static constexpr bool kAllNeedResults = Program::kWrites == Writes::kAfterReducing;

 public:
  __device__ explicit ClusterInbox(uint64_t* shared) : barrier_(shared) {}

  // Before the kernel first waits for anything.
  __device__ void Open() const {
#if __CUDA_ARCH__ >= 900
    Mailbox(barrier_).Open(1);
#endif
  }

  // Replaces `totals` by the cluster's: in all blocks if the program writes with them, otherwise in the
  // first. The whole block must call.
  __device__ void Merge(const FixedDivisor<int>& blocks, int part, int slices, State* totals) const {
#if __CUDA_ARCH__ >= 900
    const int parts = blocks.divisor();
    auto* inbox = reinterpret_cast<State*>(barrier_ + 1);
    Mailbox::AwaitAllOpen();
#pragma unroll 1
    for (int index = threadIdx.x; index < (kAllNeedResults ? parts : 1) * slices; index += blockDim.x) {
      const int slice = kAllNeedResults ? blocks.Divide(index) : index;
      const int block = kAllNeedResults ? index - slice * parts : 0;
      Mailbox(barrier_).Send(State(totals[slice]), block, inbox + slice * parts + part);
    }
    if (!kAllNeedResults && part != 0) return;
    __syncthreads();
    Mailbox(barrier_).Await(parts * slices * sizeof(State), 0);
    MergeParts<Program>(
        parts, slices, [&](int from, int slice) { return inbox[slice * parts + from]; },
        [&](int slice, const State& state) { totals[slice] = state; });
#endif
  }

 private:
  uint64_t* barrier_;
};

// Merges one State of each block of a cluster, round after round. Two mailboxes take turns: a block can be a
// round ahead of another, but not two.
template <class Program>
class ClusterRounds {
  using State = typename Program::State;

 public:
  __device__ static void Open() {
#if __CUDA_ARCH__ >= 900
    Mailbox(shared().barriers).Open(2);
    Mailbox::AwaitAllOpen();
#endif
  }

  // The whole block must call, with one State, and must meet at a barrier between rounds.
  __device__ static State Merge(State state, int round, int part, int parts) {
#if __CUDA_ARCH__ >= 900
    const Mailbox mailbox(shared().barriers + (round & 1));
    State* inbox = shared().inboxes[round & 1];
    if (threadIdx.x < parts) mailbox.Send(state, threadIdx.x, inbox + part);
    mailbox.Await(parts * sizeof(State), round >> 1);
    const int lane = threadIdx.x % kWarp;
    state = MergeSomeLanes<Program>(lane < parts ? inbox[lane] : Program::Empty(), kMostRowCluster - 1);
    state = cub::ShuffleIndex<kWarp>(state, 0, ~0U);
#endif
    return state;
  }

 private:
  struct Shared {
    uint64_t barriers[2];
    State inboxes[2][kMostRowCluster];
  };

  __device__ static Shared& shared() {
    __shared__ Shared storage;
    return storage;
  }
};

inline constexpr int kMergingThreads = 512;
inline constexpr int kMergedAtOnce = 8;  // by a thread

// Merges partials[part][slice] into partials[0][slice], and gives that to the program. A block takes
// 2^width_bits slices, and its threads are numbered (crew, slice).
template <class Program, class State = typename Program::State>
__global__ void __launch_bounds__(kMergingThreads)
    MergePartialsKernel(const __grid_constant__ Program program, State* partials, int slices, int parts,
                        int width_bits) {
  const int width = 1 << width_bits;
  const int crews = kMergingThreads >> width_bits;
  const int crew = threadIdx.x >> width_bits;
  const int column = threadIdx.x & (width - 1);
  const int first_slice = blockIdx.x * width;
  const State* own = partials + min(first_slice + column, slices - 1);
  if (crew == 0) program.Prefetch(own - partials, 0);
#pragma unroll 1
  for (int part = crew; part < parts; part += crews) Prefetch(own + part * slices);
  AwaitPreviousKernel();

  State state = Program::Empty();
#pragma unroll 1
  for (int first = crew; first < parts; first += kMergedAtOnce * crews) {
    State batch[kMergedAtOnce];
#pragma unroll
    for (int i = 0; i < kMergedAtOnce; ++i) {
      batch[i] = Program::Empty();
      if (first + i * crews < parts) batch[i] = own[(first + i * crews) * slices];
    }
#pragma unroll
    for (int i = 0; i < kMergedAtOnce - 1; ++i) {
      batch[i] = Program::Merge(batch[2 * i % kMergedAtOnce], batch[(2 * i + 1) % kMergedAtOnce]);  // a tree
    }
    state = Program::Merge(state, batch[kMergedAtOnce - 2]);
  }

  const auto store = [&](int index, const State& total) {
    if (first_slice + index >= slices) return;
    if constexpr (Program::kWrites == Writes::kAfterReducing) partials[first_slice + index] = total;
    program.Store(first_slice + index, total);
  };
  if (width == 1) {
    using BlockReduce = cub::BlockReduce<State, kMergingThreads>;
    __shared__ typename BlockReduce::TempStorage storage;
    state = BlockReduce(storage).Reduce(state, MergeStates<Program>{});
    if (threadIdx.x == 0) store(0, state);
    return;
  }
  const int shuffles = max(kWarp - width, 0);
  const int sharing = max(width, kWarp);  // the threads whose States are one share
  auto* shares = reinterpret_cast<State*>(DynamicShared());
  state = MergeSomeLanes<Program>(state, shuffles);
  if ((threadIdx.x & shuffles) == 0) shares[(threadIdx.x >> max(width_bits, 5)) * width + column] = state;
  __syncthreads();
  MergeParts<Program>(
      kMergingThreads / sharing, width, [&](int share, int index) { return shares[share * width + index]; },
      store);
}

template <class Program, class State = typename Program::State>
void MergePartials(CUDAContext& context, const Program& program, State* partials, int slices, int parts) {
  const unsigned crews = std::bit_ceil<unsigned>(CeilDiv(parts, kMergedAtOnce));
  const int width = std::clamp<int>(kMergingThreads / crews, 1, std::bit_ceil<unsigned>(slices));
  const Grid grid = {CeilDiv(slices, width), kMergingThreads * sizeof(State), kMergingThreads};
  Launch(context, MergePartialsKernel<Program>, grid, program, partials, slices, parts,
         std::countr_zero<unsigned>(width));
}

}  // namespace doppio::math
