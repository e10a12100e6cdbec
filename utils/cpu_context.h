#pragma once

#include <c10/util/FunctionRef.h>

#include "doppio/utils/context.h"

namespace doppio {

c10::DataPtr AllocateOnHost(int64_t bytes);

// For memory that every run walks through, such as packed weights. It lies on huge pages, shared with others
// that are small. Otherwise the walk would wait for the page tables more than for the memory.
std::shared_ptr<void> AllocateHot(int64_t bytes);

// The calling thread's own memory, for what would overflow a small stack. The next call may move it.
void* ThreadBuffer(int64_t bytes);

// Work runs at once, on the calling thread and its OpenMP team.
class CPUContext final : public DeviceContext {
 public:
  static constexpr DeviceType kDeviceType = DeviceType::CPU;

  // Elements: about what a core handles while a team wakes.
  static constexpr int64_t kWorthAThread = 16384;

  // 0 threads: as many as OpenMP would use.
  explicit CPUContext(int threads = 0);

  int threads() const { return threads_; }

  // How many threads pay for a job that touches about `elements`.
  int ThreadsFor(int64_t elements) const;

  // Calls body(begin, end) on one range of [0, count) per thread. An item touches about `cost` elements.
  // The body must not throw.
  void ParallelFor(int64_t count, int64_t cost, c10::function_ref<void(int64_t, int64_t)> body) const;

  // Runs `body` with this context's thread count as OpenMP's default, for libraries that go by that.
  void WithThreads(c10::function_ref<void()> body) const;

  void Activate() override {}
  c10::DataPtr Allocate(int64_t bytes) override { return AllocateOnHost(bytes); }
  void Copy(void* to, const void* from, int64_t bytes) override;
  void Synchronize() override {}
  int64_t PeakBytes() const override;
  IndexFault* index_fault() override { return &index_fault_; }

 private:
  int threads_;
  IndexFault index_fault_{};
};

}  // namespace doppio
