#include <algorithm>
#include <chrono>
#include <cstring>

#include "doppio/benchmarks/stopwatch.h"
#include "doppio/utils/cpu_context.h"

namespace doppio::bench {
namespace {

// The loops are compiled for the widest vectors that the CPU has, as the operators are.
#ifdef __x86_64__
#define DOPPIO_WIDEST [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define DOPPIO_WIDEST
#endif

// In four streams, which the hardware prefetches faster than one.
DOPPIO_WIDEST uint64_t Read(const uint64_t* x, int64_t words) {
  const int64_t quarter = words / 4;
  uint64_t mix = 0;
  for (int64_t i = 0; i < quarter; ++i)
    mix ^= x[i] ^ x[quarter + i] ^ x[2 * quarter + i] ^ x[3 * quarter + i];
  for (int64_t i = 4 * quarter; i < words; ++i) mix ^= x[i];
  return mix;
}

DOPPIO_WIDEST void CopyThroughCache(const uint64_t* x, int64_t words, uint64_t* y) {
  for (int64_t i = 0; i < words; ++i) y[i] = ~x[i];  // a plain copy would become memcpy
}

class CpuStopwatch final : public Stopwatch {
 public:
  explicit CpuStopwatch(CPUContext& context) : context_(context) {}

  // Large workloads overflow the caches by themselves, and small ones are meant to find their data there.
  int Sets(int64_t /*bytes*/) const override { return 1; }

  double Microseconds(int /*sets*/, c10::function_ref<void(int)> call) override {
    using Clock = std::chrono::steady_clock;
    call(0);
    Clock::duration best = Clock::duration::max();
    const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(50);
    for (int runs = 0; runs < 4 || Clock::now() < deadline; ++runs) {
      const Clock::time_point start = Clock::now();
      call(0);
      best = std::min(best, Clock::now() - start);
    }
    return std::chrono::duration<double, std::micro>(best).count();
  }

  double MoveMicroseconds(int64_t read, int64_t written) override {
    const c10::DataPtr source = context_.Allocate(read);
    const c10::DataPtr target = context_.Allocate(written);
    std::memset(source.get(), 1, read);
    const auto* x = static_cast<const uint64_t*>(source.get());
    auto* y = static_cast<uint64_t*>(target.get());
    const int64_t words = read / 8;
    const int64_t copied = std::min(read, written) / 8;
    const int threads = context_.ThreadsFor(read / 4);
    const auto move = [&](bool by_memcpy) {
      context_.ParallelFor(threads, read, [&](int64_t begin, int64_t end) {
        const auto share = [&](int64_t count) {
          return std::pair(count * begin / threads, count * end / threads - count * begin / threads);
        };
        const auto [first, count] = share(copied);
        by_memcpy ? static_cast<void>(std::memcpy(y + first, x + first, count * 8))
                  : CopyThroughCache(x + first, count, y + first);
        const auto [first_read, count_read] = share(words - copied);
        [[maybe_unused]] const volatile uint64_t mix = Read(x + copied + first_read, count_read);
      });
    };
    return std::min(Microseconds(1, [&](int) { move(true); }), Microseconds(1, [&](int) { move(false); }));
  }

 private:
  CPUContext& context_;
};

}  // namespace

std::unique_ptr<Stopwatch> NewCpuStopwatch(DeviceContext& context) {
  return std::make_unique<CpuStopwatch>(static_cast<CPUContext&>(context));
}

}  // namespace doppio::bench
