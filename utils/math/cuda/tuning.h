// What the GPU's planners were tuned to, on an H200. The values change only the speed.
#pragma once

#include <array>
#include <cstdint>

namespace doppio::math::tuning {

// Up to this many bytes for each multiprocessor an input is small: latency counts, and bandwidth does not.
inline constexpr int64_t kSmallBytes = 64 << 10;
inline constexpr int64_t kSmallPieceBytes = 8 << 10;   // at least
inline constexpr int64_t kSmallWholeBytes = 32 << 10;  // a slice up to about this is not worth sharing
inline constexpr int kSmallRowLanes = 64;

// A block's share of a multiprocessor, and the narrowest strip that it reads where there is a choice.
struct Occupancy {
  int blocks;   // at most 8
  int threads;  // whole warps, up to kMostBlockThreads
  int run_bytes;
};

// Each piece has a fixed cost, so they are large; but a block does not compute while it waits for one.
inline constexpr Occupancy kNarrow = {4, 256, 128};
inline constexpr Occupancy kMedium = {4, 256, 256};
inline constexpr Occupancy kWide = {4, 256, 512};

// A norm takes the first of these that holds a slice, in one block or in a cluster. Otherwise it reads twice.
inline constexpr std::array<Occupancy, 3> kHoldAlone = {{kNarrow, {3, 256, 128}, {2, 384, 128}}};
inline constexpr std::array<Occupancy, 5> kHoldInCluster = {
    {kMedium, kNarrow, {2, 384, 256}, {2, 384, 128}, {1, 512, 128}}};

// Within a block.
inline constexpr int kMostAccessesOfOneWarp = 256;  // sharing so short a cell would cost more than it saves
inline constexpr int kLeastCellElements = 48;       // in a piece: with fewer, merging is most of the work
inline constexpr int kLeastDepthToStoreQuads = 10;
inline constexpr int kItemCost = 6;  // in accesses to single elements

// For sharing long slices. Costs count in the time that a chunk takes on a full GPU.
inline constexpr double kSaturatingWave = 0.5;  // the share of the blocks that still keeps the memory busy
inline constexpr double kStraggling = 0.07;     // the share of a block's life by which the last one ends late
inline constexpr double kIdleWorthShrinking = 0.2;  // of the work: beyond that, smaller pieces are tried
inline constexpr double kShrinkingCost = 0.02;      // of the work, for each eighth
inline constexpr double kMergeCost = 0.3;
inline constexpr double kPartialsCost = 6;  // of a byte, in bytes of input

inline constexpr int kEarlyBytes = 4 << 20;  // what a kernel prefetches while the one before it ends

// Staging gives a thread more elements between merges, so a pure reduction takes the row kernel only for rows
// that fill a warp or two.
inline constexpr int kLeastGranulesToReduceInRows = 96;
inline constexpr int kMostGranulesToReduceInRows = 256;
inline constexpr int kMostRowsPerBlock = 2048;    // with column sums
inline constexpr int kClusteredRowThreads = 256;  // in each block, where a row takes several
inline constexpr int kGroupMultiprocessors = 16;  // that share their clusters
inline constexpr int kRoundsAhead = 2;            // that a team with column sums prefetches

inline constexpr int64_t kLeastTransposeBytes = 4 << 10;  // in a block's box
inline constexpr int64_t kMostTransposeBytes = 16 << 10;

}  // namespace doppio::math::tuning
