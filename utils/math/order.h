// Running sums and sorting. Each class takes its scratch when it is made, and queues work when it is run.
#pragma once

#include <bit>

#include "doppio/utils/scratch.h"

namespace doppio::math {

// Unsigned keys that order as the values do. NaN comes last, and the two zeros are equal.
template <class T>
DOPPIO_INLINE uint64_t KeyOf(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(value) ^ kSign;
  } else {
    const auto bits = __builtin_bit_cast(Key, value + T{0});
    return value != value ? ~Key{0} : (bits & kSign) != 0 ? ~bits : bits | kSign;  // NOLINT
  }
}

// The other way round: the largest value has the smallest key.
template <class T>
DOPPIO_INLINE uint64_t FallingKeyOf(T value) {
  return KeyOf(value) ^ (sizeof(T) == 8 ? UINT64_MAX : UINT32_MAX);
}

inline int KeyBits(ScalarType dtype) { return SizeOf(dtype) == 8 ? 64 : 32; }
inline int BitsFor(int64_t largest_key) { return std::bit_width(static_cast<uint64_t>(largest_key) | 1); }

// Write `count` values to values(), and Run: sums()[i] is then the sum of those before i, up to i = count.
template <class Context>
class RunningSums {
 public:
  RunningSums(Context& context, Scratch& scratch, int64_t count);

  int64_t* values() const { return sums_ + 1; }
  void Run() const;
  const int64_t* sums() const { return sums_; }

 private:
  Context& context_;
  int64_t count_;
  int64_t* sums_;
  size_t spare_bytes_ = 0;
  void* spare_ = nullptr;
};

// Write rows of keys to keys(), and Run: each row of order() then starts with the columns of that row's
// `wanted` smallest keys, smallest first. Equal keys keep their order, and keys() stays as it was.
template <class Context>
class Ranking {
 public:
  struct Shape {
    int64_t rows;
    int64_t columns;
    int64_t wanted;
    int key_bits;  // higher ones must be 0
  };

  Ranking(Context& context, Scratch& scratch, const Shape& shape);

  uint64_t* keys() const { return keys_; }
  void Run() const;
  const int32_t* order() const { return order_; }  // its rows are as long as those of the keys

 private:
  Context& context_;
  Shape shape_;
  uint64_t* keys_;
  int32_t* order_;
  size_t spare_bytes_ = 0;
  void* spare_ = nullptr;
};

}  // namespace doppio::math
