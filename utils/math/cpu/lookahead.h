// Prefetches a later piece a little at a time while this one is written, so that reads and writes overlap.
#pragma once

#include "doppio/utils/math/cpu/simd.h"
#include "doppio/utils/math/tiling.h"

namespace doppio::math {

template <size_t kInputs>
class Lookahead {
 public:
  void Aim(const std::array<const void*, kInputs>& inputs, int64_t element_bytes, const Piece& piece,
           int64_t pitch) {
    inputs_ = inputs;
    element_bytes_ = element_bytes;
    next_ = piece.offset * element_bytes;
    run_ = piece.run * element_bytes;
    run_end_ = next_ + run_;
    pitch_ = pitch * element_bytes;
    rows_ = piece.rows;
    due_ = 0;
  }

  // Call this before writing that many elements.
  DOPPIO_INLINE void Advance(int elements) {
    constexpr int kLine = 64;
    for (due_ += elements * element_bytes_; rows_ > 0 && due_ > 0; due_ -= kLine) {
      for (const void* input : inputs_) PrefetchBytes(static_cast<const char*>(input) + next_, kLine);
      next_ += kLine;
      if (next_ < run_end_) continue;
      run_end_ += pitch_;
      next_ = run_end_ - run_;
      --rows_;
    }
  }

 private:
  std::array<const void*, kInputs> inputs_{};
  int rows_ = 0;  // still to fetch; the rest count bytes
  int64_t element_bytes_ = 0;
  int64_t next_ = 0;
  int64_t run_ = 0;
  int64_t run_end_ = 0;
  int64_t pitch_ = 0;
  int64_t due_ = 0;
};

}  // namespace doppio::math
