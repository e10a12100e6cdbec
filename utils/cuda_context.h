// Includes no CUDA header, so that an operator without functors compiles for the GPU without nvcc.
#pragma once

#include <algorithm>
#include <memory>
#include <typeindex>
#include <unordered_map>

#include "doppio/utils/context.h"

struct CUstream_st;

namespace doppio {

// What the kernels' planners need to know of the GPU.
struct GpuTraits {
  int multiprocessors;
  int shared_bytes_per_multiprocessor;
  int shared_bytes_per_block;
  bool hopper;             // it has clusters and overlapped launches, and the kernels were compiled for them
  int cluster_blocks = 1;  // at most, if each needs half of a multiprocessor
};

// One stream, and a memory pool that allocates and frees in its order.
class CUDAContext final : public DeviceContext {
 public:
  static constexpr DeviceType kDeviceType = DeviceType::CUDA;

  explicit CUDAContext(int index);
  ~CUDAContext() override;

  CUstream_st* stream() const;
  const GpuTraits& traits() const { return traits_; }

  // Where one kernel of the math layer leaves partial results for the next.
  static constexpr int64_t kExchangeBytes = int64_t{8} << 20;
  void* exchange() const { return exchange_.get(); }

  // Plans as if for a smaller or older GPU, which lets tests reach every kernel path. Call it before any
  // Prepare.
  void LimitTraits(int multiprocessors, bool hopper) {
    traits_.multiprocessors = std::min(traits_.multiprocessors, multiprocessors);
    traits_.hopper &= hopper;
    if (!hopper) traits_.cluster_blocks = 1;
  }

  // This context's one T, such as a library's handle, made from the context on first use.
  template <class T>
  T& resource() {
    std::shared_ptr<void>& slot = resources_[typeid(T)];
    if (!slot) slot = std::make_shared<T>(*this);
    return *static_cast<T*>(slot.get());
  }

  void Activate() override;
  c10::DataPtr Allocate(int64_t bytes) override;
  void Copy(void* to, const void* from, int64_t bytes) override;
  void Synchronize() override;
  int64_t PeakBytes() const override;
  void ReleaseMemory() override;
  std::function<void()> Capture(const std::function<void()>& work) override;
  IndexFault* index_fault() override;

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;  // shared with every allocation, which is freed on its stream
  CUstream_st* capturing_ = nullptr;
  GpuTraits traits_{};
  c10::DataPtr exchange_;
  std::unordered_map<std::type_index, std::shared_ptr<void>> resources_;
};

}  // namespace doppio
