// Reductions. Each takes the input's dims and the output's: the same, with 1 where an axis is reduced.
// Half types accumulate in float, and their results may be stored in either type. NaN propagates.
#pragma once

#include "doppio/utils/dims.h"

namespace doppio::math {

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin, kL1, kL2 };

// Sums and extrema take kNumbers, the others kFloats. With nothing to reduce, an extremum is the furthest
// finite value on the other side, and everything else is 0.
template <class Context>
void Reduce(Context& context, Reduction reduction, IntArrayRef x_dims, IntArrayRef y_dims, ConstData x,
            Data y);

// The mean and the biased variance, which is computed stably.
template <class Context>
void Moments(Context& context, IntArrayRef x_dims, IntArrayRef y_dims, ConstData x, Data mean, Data variance);

// `scale` times the sums of x and of its square.
template <class Context>
void PowerSums(Context& context, IntArrayRef x_dims, IntArrayRef y_dims, double scale, ConstData x, Data sum,
               Data sum_of_squares);

// 1 / sqrt(variance + epsilon), which may overwrite the variance.
template <class Context>
void InvStd(Context& context, int64_t count, double epsilon, ConstData variance, Data inv_std);

}  // namespace doppio::math
