// The figures that the CPU's convolutions are planned by, measured on Zen 5.
#pragma once

#include "doppio/utils/math/cpu/conv/floats.h"

namespace doppio::math::conv {

// One core's rates.
inline constexpr double kProductsPerCycle = 2 * kLanes;
inline constexpr double kWeightsPerCycle = 1.25;    // from memory
inline constexpr double kActivationsPerCycle = 1;   // from another core's cache
inline constexpr double kCyclesPerTransformed = 4;  // a register, into or out of Winograd's form
inline constexpr double kCyclesToWakeTeam = 5000;

// Sizes, in floats.
inline constexpr int64_t kMostDepth = 768;             // of a panel; longer sums are taken in turns
inline constexpr int64_t kResidentWeights = 96 << 10;  // that stay in the L2 cache from block to block
inline constexpr int64_t kSmallBlock = 6 << 10;        // of activations, beside resident weights
inline constexpr int64_t kLargeBlock = 64 << 10;       // and beside weights that stream past
inline constexpr int64_t kTransformedBlock = 192 << 10;

// Winograd takes this many tiles at a time, or more, past weights that come from memory.
inline constexpr int64_t kLeastTilesForColdWeights = 48;

}  // namespace doppio::math::conv
