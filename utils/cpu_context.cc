#include "doppio/utils/cpu_context.h"

#include <c10/util/ScopeExit.h>
#include <omp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace doppio {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;

}  // namespace

c10::DataPtr AllocateOnHost(int64_t bytes) {
  // Huge pages make the first touch of a large tensor several times cheaper, and strided walks faster.
  const bool huge = bytes >= 2 * kHugePage;
  void* memory = nullptr;
  Enforce(posix_memalign(&memory, huge ? kHugePage : kCacheLine, std::max(bytes, kCacheLine)) == 0,
          "the host has no room for {} more bytes", bytes);
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return {memory, memory, std::free, kHost};
}

std::shared_ptr<void> AllocateHot(int64_t bytes) {
  constexpr int64_t kSlab = 4 * kHugePage;
  static std::mutex mutex;
  static std::weak_ptr<c10::DataPtr> last_slab;
  static int64_t used = 0;
  bytes = RoundUp(bytes, kCacheLine);
  const bool is_small = bytes < kSlab / 2;
  const std::lock_guard lock(mutex);
  std::shared_ptr<c10::DataPtr> slab = is_small && used + bytes <= kSlab ? last_slab.lock() : nullptr;
  if (slab == nullptr) {
    slab = std::make_shared<c10::DataPtr>(AllocateOnHost(is_small ? kSlab : bytes));
    if (is_small) last_slab = slab, used = 0;
  }
  return {slab, static_cast<char*>(slab->get()) + (is_small ? std::exchange(used, used + bytes) : 0)};
}

void* ThreadBuffer(int64_t bytes) {
  thread_local c10::DataPtr buffer;
  thread_local int64_t capacity = 0;
  if (bytes > capacity) {
    buffer = AllocateOnHost(WithHugePages(bytes));
    capacity = WithHugePages(bytes);
  }
  return buffer.get();
}

CPUContext::CPUContext(int threads)
    : DeviceContext(kHost), threads_(threads > 0 ? threads : omp_get_max_threads()) {}

int CPUContext::ThreadsFor(int64_t elements) const {
  return static_cast<int>(std::clamp<int64_t>(elements / kWorthAThread, 1, threads_));
}

void CPUContext::ParallelFor(int64_t count, int64_t cost,
                             c10::function_ref<void(int64_t, int64_t)> body) const {
  const int64_t ranges = std::min<int64_t>(count, ThreadsFor(count * cost));
  if (ranges <= 1) {
    if (count > 0) body(0, count);
    return;
  }
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out, and must start them again.
#pragma omp parallel for num_threads(threads_) schedule(static, 1)
  for (int64_t range = 0; range < ranges; ++range) body(count * range / ranges, count * (range + 1) / ranges);
}

void CPUContext::WithThreads(c10::function_ref<void()> body) const {
  const auto restore =
      c10::make_scope_exit([before = omp_get_max_threads()] { omp_set_num_threads(before); });
  omp_set_num_threads(threads_);
  body();
}

void CPUContext::Copy(void* to, const void* from, int64_t bytes) {
  if (to == from) return;
  ParallelFor(CeilDiv(bytes, kCacheLine), kCacheLine / sizeof(float), [&](int64_t begin, int64_t end) {
    const int64_t start = begin * kCacheLine;
    std::memcpy(static_cast<char*>(to) + start, static_cast<const char*>(from) + start,
                std::min(end * kCacheLine, bytes) - start);
  });
}

int64_t CPUContext::PeakBytes() const {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace doppio
