#include "doppio/tests/harness/allocations.h"

#include <atomic>
#include <cerrno>

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(bugprone-reserved-identifier): glibc's own entry points
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  allocations.fetch_add(1, std::memory_order_relaxed);
  return __libc_malloc(bytes);
}

int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  allocations.fetch_add(1, std::memory_order_relaxed);
  *memory = __libc_memalign(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace doppio::testing {

int64_t AllocationsOf(const std::function<void()>& body) {
  const int64_t before = allocations;
  body();
  return allocations - before;
}

}  // namespace doppio::testing
