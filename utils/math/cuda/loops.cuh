// The GPU's half of math/loops.h.
#pragma once

#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "doppio/utils/math/cuda/functors.cuh"

namespace doppio::math {

// A thread's columns lie `step` apart, so that neighbouring threads touch neighbouring elements.
struct Strip {
  static constexpr int kWidth = 4;

  int64_t first;
  int64_t step;
  int64_t columns;

  template <class Body>
  DOPPIO_INLINE void Each(const Body& body) const {
    Each(0, columns, body);
  }

  template <class Body>
  DOPPIO_INLINE void Each(int64_t begin, int64_t end, const Body& body) const {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
    for (int slot = 0; slot < kWidth; ++slot) {
      const int64_t column = first + slot * step;
      if (column >= begin && column < end && column < columns) body(slot, column);
    }
  }

  // Other warps hide the wait.
  DOPPIO_INLINE void Prefetch(const void* /*row*/, int /*bits*/) const {}
};

template <class Functor>
struct StripOfThread {
  Functor functor;
  FixedDivisor<int64_t> threads_in_row;
  int64_t columns;

  __device__ void operator()(int64_t thread) const {
    const auto [row, first] = threads_in_row.DivMod(thread);
    functor(row, Strip{first, threads_in_row.divisor(), columns});
  }
};

template <class Functor>
void ForEachStrip(CUDAContext& context, int64_t rows, int64_t columns, int64_t /*cost*/,
                  const Functor& functor) {
  if (columns == 0) return;
  // Where the GPU would not be full, each column gets a thread of its own.
  const bool is_small = rows * columns <= int64_t{context.traits().multiprocessors} * 8 * kThreads;
  const int64_t threads_in_row = is_small ? columns : CeilDiv(columns, Strip::kWidth);
  ForEach(context, rows * threads_in_row,
          StripOfThread<Functor>{functor, FixedDivisor<int64_t>(threads_in_row), columns});
}

// A warp, or a whole block. Functors are compiled for the host too, where these do nothing.
class Team {
 public:
  DOPPIO_INLINE explicit Team(int size) : size_(size) {}

  template <class Body>
  DOPPIO_INLINE void Each(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t i = begin + Rank(); i < end; i += size_) body(i);
    Wait();
  }

  template <class Body>
  DOPPIO_INLINE void Once(const Body& body) const {
    Wait();
    if (Rank() == 0) body();
    Wait();
  }

  template <class Term>
  DOPPIO_INLINE auto Sum(int64_t count, const Term& term) const {
    using Value = decltype(term(0));
    const int64_t stretch = int64_t{256} * size_;  // summed apart, so that a long sum stays accurate
    Value total = 0;
    for (int64_t start = 0; start < count; start += stretch) {
      Value sum = 0;
      for (int64_t i = start + Rank(); i < std::min(start + stretch, count); i += size_) sum += term(i);
      total += sum;
    }
    return Merge(total, [](Value a, Value b) { return a + b; });
  }

  template <class Score>
  DOPPIO_INLINE auto Best(int64_t count, const Score& score) const {
    using Value = Champion<decltype(score(0))>;
    const auto better = [](const Value& a, const Value& b) { return b.Beats(a) ? b : a; };
    Value best;
    for (int64_t i = Rank(); i < count; i += size_) best = better(best, Value{score(i), i});
    return Merge(best, better);
  }

  // Each member takes a run of neighbours, and learns from a scan how many are wanted before it.
  template <class Wanted, class Body>
  DOPPIO_INLINE int64_t Select(int64_t count, const Wanted& wanted, const Body& body) const {
    const int64_t run = CeilDiv(count, size_), begin = Rank() * run, end = std::min(begin + run, count);
    int64_t own = 0;
    for (int64_t i = begin; i < end; ++i) own += wanted(i) ? 1 : 0;
    int64_t place = 0;
    int64_t total = 0;
#ifdef __CUDA_ARCH__
    __shared__ cub::WarpScan<int64_t>::TempStorage storage[kWarps];
    __shared__ int64_t of_warp[kWarps];
    const int warp = threadIdx.x / kWarp;
    cub::WarpScan<int64_t>(storage[warp]).ExclusiveSum(own, place, total);
    if (size_ > kWarp) {
      if (threadIdx.x % kWarp == 0) of_warp[warp] = total;
      Wait();
      total = 0;
      for (int other = 0; other < kWarps; total += of_warp[other++])
        place += other < warp ? of_warp[other] : 0;
    }
#endif
    for (int64_t i = begin; i < end; ++i) {
      if (wanted(i)) body(i, place++);
    }
    Wait();
    return total;
  }

 private:
  static constexpr int kWarps = kThreads / kWarp;

  DOPPIO_INLINE int Rank() const {
#ifdef __CUDA_ARCH__
    return threadIdx.x & (size_ - 1);
#else
    return 0;
#endif
  }

  DOPPIO_INLINE void Wait() const {
#ifdef __CUDA_ARCH__
    size_ == kWarp ? __syncwarp() : __syncthreads();
#endif
  }

  // Gives every member the result.
  template <class Value, class Combine>
  DOPPIO_INLINE Value Merge(Value value, [[maybe_unused]] const Combine& combine) const {
#ifdef __CUDA_ARCH__
    __shared__ typename cub::WarpReduce<Value>::TempStorage storage[kWarps];
    __shared__ cub::Uninitialized<Value> of_warp[kWarps];
    const int warp = threadIdx.x / kWarp;
    value = cub::WarpReduce<Value>(storage[warp]).Reduce(value, combine);
    if (threadIdx.x % kWarp == 0) of_warp[warp].Alias() = value;
    Wait();
    value = of_warp[size_ == kWarp ? warp : 0].Alias();
    for (int other = 1; other < size_ / kWarp; ++other) value = combine(value, of_warp[other].Alias());
    Wait();
#endif
    return value;
  }

  int size_;
};

template <class Functor>
__global__ void __launch_bounds__(kThreads)
    TeamKernel(int64_t items, int size, const __grid_constant__ Functor functor) {
  AwaitPreviousKernel();
  const int64_t item = size == kWarp ? ThreadIndex() / kWarp : blockIdx.x;
  if (item < items) functor(item, Team(size));
}

template <class Functor>
void ForEachTeam(CUDAContext& context, int64_t items, int64_t cost, const Functor& functor) {
  constexpr int64_t kMostForWarp = 1024;
  const int size = cost <= kMostForWarp ? kWarp : kThreads;
  Launch(context, TeamKernel<Functor>, {CeilDiv(items, kThreads / size)}, items, size, functor);
}

}  // namespace doppio::math
