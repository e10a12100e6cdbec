// Random numbers as a function of a key and a position, so that they are the same on every device and at
// every thread count.
#pragma once

#include <numbers>

#include "doppio/utils/math/elementary.h"

namespace doppio::math {

// The output function of SplitMix64 (Steele, Lea and Flood, 2014).
DOPPIO_INLINE uint64_t RandomBits(uint64_t key, uint64_t position) {
  uint64_t bits = key + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// From 0 up to 1, out of the lowest 24 bits.
DOPPIO_INLINE float UniformOf(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits) & 0xffffff) * 0x1p-24F;
}

// Standard normal, by Box and Muller's method.
DOPPIO_INLINE float NormalOf(uint64_t bits) {
  const float above_zero = (static_cast<float>(static_cast<int32_t>(bits >> 33)) + 1) * 0x1p-31F;
  return std::sqrt(-2 * std::log(above_zero)) * std::cos(2 * std::numbers::pi_v<float> * UniformOf(bits));
}

}  // namespace doppio::math
