// Copies a few bytes by moves of a fixed size, which is far cheaper than a call.
#pragma once

#include "doppio/utils/math/cpu/pack.h"

namespace doppio::math {

// At least kMove bytes. The last move overlaps the one before.
template <int kMove>
DOPPIO_INLINE void CopyByMoves(const char* from, int64_t bytes, char* to) {
  asm volatile("");  // or GCC vectorises the loops around this, and makes them several times slower
  std::memcpy(to, from, kMove);
  if constexpr (kMove == kPackBytes) {
    for (int64_t at = kMove; at + kMove < bytes; at += kMove) std::memcpy(to + at, from + at, kMove);
  }
  if (bytes > kMove) std::memcpy(to + bytes - kMove, from + bytes - kMove, kMove);
}

// Calls `body.template operator()<kMove>()` with the move for that many bytes.
template <int kMove = kPackBytes, class Body>
void DispatchMove(int64_t bytes, const Body& body) {
  if constexpr (kMove > 1) {
    if (bytes < kMove) return DispatchMove<kMove / 2>(bytes, body);
  }
  body.template operator()<kMove>();
}

}  // namespace doppio::math
