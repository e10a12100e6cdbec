#include "doppio/utils/math/reduce_programs.h"

#include <gtest/gtest.h>

namespace doppio::math {
namespace {

TEST(MomentsReducer, MergesMeansNearTheLargestFloat) {
  using Reducer = MomentsReducer<float>;
  EXPECT_FLOAT_EQ(Reducer::Mean(Reducer::Merge({20000, 0, 0}, {20000, 1e35F, 0})), 5e34F);
  EXPECT_FLOAT_EQ(Reducer::Mean(Reducer::Merge({1, 3e38F, 0}, {3, 2e38F, 0})), 2.25e38F);
}

}  // namespace
}  // namespace doppio::math
