// What the GPU's planners were tuned to, on an H200. Any values give right results.
#pragma once

#include <array>
#include <cstdint>

namespace doppio::math::tuning {

// Up to this many bytes for each multiprocessor an input is small: latency counts, and bandwidth does not.
inline constexpr int64_t kSmallBytes = 64 << 10;
inline constexpr int64_t kSmallPieceBytes = 8 << 10;   // at least
inline constexpr int64_t kSmallWholeBytes = 32 << 10;  // a slice up to about this is not worth sharing
inline constexpr int kSmallRowLanes = 128;

inline constexpr int kMostClusterBlocks = 16;

// A block's share of a multiprocessor, and the narrowest strip that it reads where there is a choice.
struct Occupancy {
  int blocks;
  int threads;
  int run_bytes;
};

// Each piece has a fixed cost, so they are large; but a block does not compute while it waits for its first.
inline constexpr Occupancy kReduceWhole = {5, 256, 128};
inline constexpr Occupancy kReduceStream = {2, 256, 128};
inline constexpr Occupancy kWriteWhole = {4, 256, 256};
inline constexpr Occupancy kWriteStream = {4, 256, 256};

// A norm takes the first of these that holds a slice: in one block, in a cluster, or in half of the GPU.
inline constexpr std::array<Occupancy, 2> kHoldAlone = {{{4, 256, 128}, {2, 512, 128}}};
inline constexpr std::array<Occupancy, 4> kHoldInCluster = {
    {{4, 256, 256}, {4, 256, 128}, {2, 512, 256}, {2, 512, 128}}};
inline constexpr std::array<Occupancy, 2> kHoldResident = {{{2, 512, 256}, {2, 512, 128}}};
inline constexpr Occupancy kReadTwice = {2, 256, 256};

// Staging gives a thread more elements between merges, so a pure reduction takes the row kernel only for rows
// this short.
inline constexpr int kMostGranulesToReduceInRows = 4;

// Merging in two levels costs a round trip through memory, so it must save a thread more loads than this.
inline constexpr int kMostLoadsOfLastArrival = 12;
inline constexpr int kMostPollsOfResidents = 1;

inline constexpr int64_t kLeastTransposeBytes = 4 << 10;  // in a block's box
inline constexpr int64_t kMostTransposeBytes = 16 << 10;

}  // namespace doppio::math::tuning
