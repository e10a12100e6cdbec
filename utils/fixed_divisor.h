#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "doppio/utils/types.h"

namespace doppio {

// Division by a number that is known ahead, as a multiplication and a shift (Granlund and Montgomery, 1994).
// Int is int32_t or int64_t. The divisor is positive, and the dividends are not negative.
template <class Int>
class FixedDivisor {
 public:
  struct Result {
    Int quotient;
    Int remainder;
  };

  FixedDivisor() = default;
  explicit FixedDivisor(Int divisor)
      : divisor_(divisor), shift_(static_cast<int>(std::bit_width(static_cast<Word>(divisor - 1)))) {
    const DoubleWord excess = (DoubleWord{1} << shift_) - divisor;
    multiplier_ = static_cast<Word>((excess << kBits) / divisor + 1);
  }

  DOPPIO_INLINE Int divisor() const { return divisor_; }

  DOPPIO_INLINE Int Divide(Int dividend) const {
    const auto word = static_cast<Word>(dividend);
    return static_cast<Int>((MultiplyHigh(word) + word) >> shift_);  // the free sign bit takes the carry
  }

  DOPPIO_INLINE Result DivMod(Int dividend) const {
    const Int quotient = Divide(dividend);
    return {quotient, dividend - quotient * divisor_};
  }

 private:
  using Word = std::make_unsigned_t<Int>;
  using DoubleWord = std::conditional_t<sizeof(Int) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(Int);

  DOPPIO_INLINE Word MultiplyHigh(Word word) const {
#ifdef __CUDA_ARCH__
    return kBits == 32 ? __umulhi(word, multiplier_) : __umul64hi(word, multiplier_);
#else
    return static_cast<Word>(DoubleWord{word} * multiplier_ >> kBits);
#endif
  }

  Int divisor_ = 1;
  Word multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace doppio
