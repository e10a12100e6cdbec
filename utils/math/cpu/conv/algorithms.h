#pragma once

#include "doppio/utils/math/packed_conv.h"

namespace doppio::math::conv {

std::unique_ptr<PackedConv> PlanDirect(const ConvProblem& problem);

// For one channel and one filter in each group.
std::unique_ptr<PackedConv> PlanDepthwise(const ConvProblem& problem);

// For dense 3 by 3 windows with stride 1, in one group. It makes `tile` by `tile` pixels at once: 2 or 4.
std::unique_ptr<PackedConv> PlanWinograd(const ConvProblem& problem, int tile);

}  // namespace doppio::math::conv
