// What the executor needs from a device. CPUContext and CUDAContext add what their kernels need.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "doppio/utils/dims.h"

namespace doppio {

using c10::Device;
using c10::DeviceType;

inline const Device kHost(DeviceType::CPU);

// "cpu", "cuda" or "cuda:N".
Device ParseDevice(const std::string& text);

// Where a kernel, which cannot throw, reports a bad index or length. See core/indices.h.
struct IndexFault {
  enum Kind : int32_t { kNone, kOutOfRange, kWrongSum };  // NOLINT(performance-enum-size): set atomically

  int32_t kind;
  int32_t input;
  int64_t value;
  int64_t limit;
};

// A size for a buffer that is used over and over. On small pages its lines would fall unevenly on the cache's
// sets.
constexpr int64_t WithHugePages(int64_t bytes) {
  return bytes < (128 << 10) ? bytes : std::max<int64_t>(bytes, 4 << 20);
}

// One queue of work on one device. It serves one thread at a time.
class DeviceContext {
 public:
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  virtual ~DeviceContext() = default;

  Device device() const { return device_; }

  // Makes the calling thread work on this context.
  virtual void Activate() = 0;

  // The memory may outlive the context.
  virtual c10::DataPtr Allocate(int64_t bytes) = 0;

  // Queues a copy. Either side may be host memory, which is free for other use on return.
  virtual void Copy(void* to, const void* from, int64_t bytes) = 0;

  // Waits for the queue.
  virtual void Synchronize() = 0;

  // Records what `work` queues, in place of running it, and gives a function that queues all that at once.
  // Gives an empty one if the device has no such thing.
  virtual std::function<void()> Capture(const std::function<void()>& /*work*/) { return {}; }

  // The most memory that was in use at one time.
  virtual int64_t PeakBytes() const = 0;

  // Memory that the running operator may use as it likes, up to the size that its Prepare returned.
  void ReserveScratch(int64_t bytes) { LendScratch(own_scratch_.Reserve(*this, bytes), bytes); }
  void LendScratch(void* memory, int64_t bytes) { scratch_ = memory, scratch_bytes_ = bytes; }
  template <class T>
  T* scratch(int64_t count) const {
    Enforce(count * int64_t{sizeof(T)} <= scratch_bytes_, "Run needs more scratch than Prepare asked for");
    return static_cast<T*>(scratch_);
  }

  // Where a compiled net keeps what passes between its operators. The next call may move it.
  void* ReserveArena(int64_t bytes) { return arena_.Reserve(*this, bytes); }

  // Frees the scratch and the arena, until they are next needed.
  virtual void ReleaseMemory();

  // Both the device and the host can reach it.
  virtual IndexFault* index_fault() = 0;

  // For random operators that were given no seed: another on each call, and the same ones in every process.
  uint64_t NextSeed() { return ++last_seed_; }

 protected:
  explicit DeviceContext(Device device) : device_(device) {}

 private:
  struct GrowingBuffer {
    c10::DataPtr memory;
    int64_t capacity = -1;

    void* Reserve(DeviceContext& context, int64_t bytes) {
      if (bytes > capacity) {
        *this = {};
        *this = {context.Allocate(WithHugePages(bytes)), WithHugePages(bytes)};
      }
      return memory.get();
    }
  };

  Device device_;
  GrowingBuffer arena_;
  GrowingBuffer own_scratch_;
  void* scratch_ = nullptr;
  int64_t scratch_bytes_ = 0;        // that the running operator asked for
  uint64_t last_seed_ = UINT32_MAX;  // above those that a net can give
};

}  // namespace doppio
