// Moves contiguous runs between global and shared memory, 16 bytes at a time whatever their alignment. The
// trick is that a run is aligned in shared memory as it is in the tensor, and that the granules at its ends
// are read whole. Allocations are whole granules, so those never leave the tensor's memory.
#pragma once

#include "doppio/utils/math/cuda/async_copy.cuh"
#include "doppio/utils/math/cuda/packet.cuh"
#include "doppio/utils/math/cuda/slice_plan.h"
#include "doppio/utils/math/prefetch.h"

namespace doppio::math {

// One thread's share of the runs of one piece.
template <class T>
class StagedRuns {
 public:
  static constexpr int kStep = kPerGranule<T>;

  __device__ StagedRuns(const Staging& plan, const Piece& piece)
      : plan_(plan), piece_(piece), skew_(static_cast<int>(piece.offset) & plan.skew_mask) {
    const auto [row, lane] = plan.lanes.DivMod(threadIdx.x);
    row_ = row;
    const int start = skew_ + row * plan.pitch;
    place_ = lane * kStep - (plan.pitch == 0 ? start : start & (kStep - 1));
    in_tensor_ = piece.offset + row * plan.tensor_pitch;
    in_buffer_ = start;
    loads_ = FirstSweep(1 - kStep, piece.run);
  }

  // Where the first element lies in the buffer.
  __device__ int skew() const { return skew_; }

  __device__ void StartLoad(const T* tensor, T* buffer) const {
    Follow(loads_, piece_.run, tensor, buffer, [](const T* from, T* to) { CopyGranuleAsync(to, from); });
  }

  __device__ void StartPrefetch(const T* tensor) const {
    Follow(loads_, piece_.run, tensor, nullptr, [](const T* from, T* /*to*/) { Prefetch(from); });
  }

  __device__ void Store(T* buffer, T* tensor) const {
    const int end = piece_.run - (kStep - 1);
    Follow(FirstSweep(0, end), end, tensor, buffer, [](T* to, const T* from) {
      __stwb(reinterpret_cast<uint4*>(to), *reinterpret_cast<const uint4*>(from));
    });
    if (((skew_ | plan_.pitch | piece_.run) & (kStep - 1)) == 0) return;
    // Granules that a run shares with its neighbours go element by element.
#pragma unroll 1
    for (int index = threadIdx.x; index < piece_.rows * 2 * kStep; index += blockDim.x) {
      const int row = index / (2 * kStep);
      const int start = skew_ + row * plan_.pitch;
      const int edge = index & kStep ? start + piece_.run : start;
      const int at = (edge & -kStep) + (index & (kStep - 1));
      const bool repeated = (index & kStep) && (start & (kStep - 1)) != 0 && (edge ^ start) < kStep;
      if ((edge & (kStep - 1)) != 0 && !repeated && at >= start && at < start + piece_.run) {
        tensor[piece_.offset + row * plan_.tensor_pitch + (at - start)] = buffer[at];
      }
    }
  }

 private:
  // Granules of one alignment: along a single run, or else at one place of several.
  struct Sweep {
    int place;
    int count;
  };

  // For the granules that start from `begin` to before `end`, within their runs.
  __device__ Sweep FirstSweep(int begin, int end) const {
    const int place = place_ < begin ? place_ + plan_.lanes.divisor() * kStep : place_;
    const int step = plan_.sweep.divisor();
    const int left = plan_.pitch == 0 ? end - place : row_ < step ? piece_.rows - row_ : 0;
    return {place, plan_.sweep.Divide(max(left, 0) + step - 1)};
  }

  // Calls body(place in the tensor, place in the buffer) for each of this thread's granules.
  template <class Global, class Body>
  __device__ void Follow(const Sweep& first, int end, Global* tensor, T* buffer, const Body& body) const {
#pragma unroll 1
    for (int place = first.place; place < end; place += plan_.lanes.divisor() * kStep) {
      Global* global = tensor + (in_tensor_ + place);
      T* shared = buffer + (in_buffer_ + place);
      const auto next = [&](bool wanted) {
        if (wanted) body(global, shared);
        global += plan_.tensor_step;
        shared += plan_.buffer_step;
      };
      int left = first.count;
#pragma unroll 1
      for (; left > 4; left -= 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) next(true);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) next(i < left);
      if (plan_.pitch == 0) break;
    }
  }

  const Staging& plan_;
  const Piece& piece_;
  int skew_;
  int row_;
  int place_;          // of this thread's first granule within that row's run
  int64_t in_tensor_;  // where that run starts
  int in_buffer_;
  Sweep loads_;
};

}  // namespace doppio::math
