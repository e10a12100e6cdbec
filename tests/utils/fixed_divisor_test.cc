#include "doppio/utils/fixed_divisor.h"

#include <gtest/gtest.h>

#include <random>

#include "doppio/utils/indexer.h"

namespace doppio {
namespace {

// Small numbers, the neighbours of every power of two, the largest ones, and random ones of every length.
template <class Int>
std::vector<Int> EdgeValues() {
  constexpr Int kMost = std::numeric_limits<Int>::max();
  std::vector<Int> values = {kMost, kMost - 1, kMost / 2, kMost / 3};
  for (Int value = 0; value < 200; ++value) values.push_back(value);
  std::mt19937_64 random;
  for (int bit = 1; bit < std::numeric_limits<Int>::digits; ++bit) {
    const Int power = Int{1} << bit;
    values.insert(values.end(), {power - 1, power, power + 1});
    for (int draw = 0; draw < 8; ++draw) values.push_back(power + static_cast<Int>(random() % power));
  }
  return values;
}

template <class Int>
void ExpectPlainDivision() {
  const std::vector<Int> values = EdgeValues<Int>();
  for (const Int divisor : values) {
    if (divisor == 0) continue;
    const FixedDivisor<Int> fixed(divisor);
    const Int last_multiple = std::numeric_limits<Int>::max() / divisor * divisor;
    std::vector<Int> dividends = {last_multiple, last_multiple - 1, divisor - 1};
    dividends.insert(dividends.end(), values.begin(), values.end());
    for (const Int dividend : dividends) {
      const auto [quotient, remainder] = fixed.DivMod(dividend);
      ASSERT_EQ(quotient, dividend / divisor) << dividend << " / " << divisor;
      ASSERT_EQ(remainder, dividend % divisor) << dividend << " % " << divisor;
    }
  }
}

TEST(FixedDivisor, EqualsPlainDivisionIn32Bits) { ExpectPlainDivision<int32_t>(); }
TEST(FixedDivisor, EqualsPlainDivisionIn64Bits) { ExpectPlainDivision<int64_t>(); }
TEST(FixedDivisor, DividesByOneByDefault) { EXPECT_EQ(FixedDivisor<int32_t>().Divide(INT32_MAX), INT32_MAX); }

TEST(Indexer, GivesDotProductsOfCoordinates) {
  Indexer<int, int64_t, 2> indexer;
  indexer.Push(3, {1, int64_t{1} << 40});
  indexer.Push(1, {99, 99});
  indexer.Push(5, {10, 0});
  indexer.Push(2, {100, 7});
  EXPECT_EQ(indexer.count(), 30);
  EXPECT_EQ(indexer(29), (std::array<int64_t, 2>{142, (int64_t{2} << 40) + 7}));
}

}  // namespace
}  // namespace doppio
