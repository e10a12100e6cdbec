// Sizes that planners and kernels agree on.
#pragma once

namespace doppio::math {

inline constexpr int kThreads = 256;  // in a block
inline constexpr int kWarp = 32;
inline constexpr int kGranule = 16;              // bytes in the widest access
inline constexpr int kSector = 32;               // bytes that the L2 cache moves at a time
inline constexpr int kLine = 128;                // bytes in a cache line
inline constexpr int kStaticSharedBytes = 1024;  // at most, beside a kernel's dynamic shared memory

}  // namespace doppio::math
