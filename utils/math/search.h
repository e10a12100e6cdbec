#pragma once

#include "doppio/utils/types.h"

namespace doppio {

// The first i below `count` that is not before(i), or else `count`. All that are must come first.
template <class Before>
DOPPIO_INLINE int64_t PartitionPoint(int64_t count, const Before& before) {
  if (count == 0) return 0;
  int64_t first = 0;
  for (; count > 1; count -= count / 2) first += before(first + count / 2 - 1) ? count / 2 : 0;
  return first + (before(first) ? 1 : 0);
}

}  // namespace doppio
