#pragma once

#include <cstdint>
#include <functional>

namespace doppio::testing {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kCountsAllocations = false;
#else
inline constexpr bool kCountsAllocations = true;
#endif

// How often any thread asks the C library for memory meanwhile.
int64_t AllocationsOf(const std::function<void()>& body);

}  // namespace doppio::testing
