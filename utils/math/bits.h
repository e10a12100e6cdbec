#pragma once

#include <cstdint>
#include <cstring>

namespace doppio::math {

// A value's bytes, for kernels that move elements without looking at them.
template <class T>
uint64_t BitsOf(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

}  // namespace doppio::math
