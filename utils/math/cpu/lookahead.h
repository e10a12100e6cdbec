#pragma once

#include "doppio/utils/dims.h"
#include "doppio/utils/types.h"

namespace doppio::math {

// Prefetches later work a little at a time, so that memory is busy while this work computes and writes. It
// goes along several rows at once: the hardware then runs ahead on each, and one core reads a third faster.
class Lookahead {
 public:
  // All in elements.
  struct Rows {
    int64_t offset = 0;
    int64_t count = 1;
    int64_t run = 0;
    int64_t pitch = 0;
    const int64_t* list = nullptr;  // if given, row r starts at offset + list[r] * pitch
  };

  Lookahead(ArrayRef<const void*> inputs, int64_t element_bytes)
      : inputs_(inputs.begin(), inputs.end()), element_bytes_(element_bytes) {}

  // These rows of every input arrive while `passes` times as many elements are worked on.
  void Aim(const Rows& rows, int passes = 1);

  // Call this before working on that many elements, a few KB at most.
  DOPPIO_INLINE void Advance(int64_t elements) {
    slack_ -= elements;
    if (slack_ < 0) CatchUp();
  }

 private:
  static constexpr int64_t kIdle = std::numeric_limits<int64_t>::max();
  static constexpr int kStreams = 4;

  void StartStreams();
  void CatchUp();

  SmallVector<const void*, 8> inputs_;
  int64_t element_bytes_;
  Rows rows_;
  int64_t next_row_ = 0;
  int64_t steps_ = 0;      // along a row
  int64_t step_cost_ = 0;  // in elements
  int64_t slack_ = kIdle;  // elements until the next step is due

  std::array<int64_t, kStreams> starts_{};  // in bytes
  int64_t streams_ = 0;
  int64_t step_ = 0;
};

}  // namespace doppio::math
