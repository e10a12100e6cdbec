#include "doppio/utils/cuda_context.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <limits>

#include "doppio/utils/cuda_clusters.h"
#include "doppio/utils/cuda_error.h"

namespace doppio {

struct CUDAContext::Queue {
  cudaStream_t stream = nullptr;
  cudaMemPool_t pool = nullptr;
  IndexFault* index_fault = nullptr;  // pinned

  Queue() = default;
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    if (stream) cudaStreamDestroy(stream);
    if (pool) cudaMemPoolDestroy(pool);
    cudaFreeHost(index_fault);
  }
};

namespace {

void CheckGpuExists(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  Enforce(status == cudaSuccess, "CUDA was asked for, but this machine has no usable GPU ({})",
          cudaGetErrorString(status));
  Enforce(index < count, "cuda:{} was asked for, but this machine's last GPU is cuda:{}", index, count - 1);
}

GpuTraits ReadTraits(int index) {
  const auto attribute = [index](cudaDeviceAttr name) {
    int value = 0;
    CheckCuda(cudaDeviceGetAttribute(&value, name, index));
    return value;
  };
  // The GPU runs the code of the newest generation that was compiled and is not newer than itself.
  constexpr int kHopper = 90;
  const int generation =
      10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  int compiled = 0;
  for (const int arch : {DOPPIO_CUDA_ARCHS})
    compiled = arch <= generation ? std::max(compiled, arch) : compiled;
  Enforce(compiled > 0,
          "this GPU is sm_{0}, older than doppio was built for; from sm_80 up, build it with CUDAARCHS={0}",
          generation);
  return {
      .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes_per_multiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
      .shared_bytes_per_block = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .hopper = compiled >= kHopper,
  };
}

}  // namespace

CUDAContext::CUDAContext(int index)
    : DeviceContext({DeviceType::CUDA, static_cast<c10::DeviceIndex>(index)}) {
  CheckGpuExists(index);
  Activate();
  traits_ = ReadTraits(index);
  if (traits_.hopper) traits_.cluster_blocks = MostClusterBlocks(traits_.shared_bytes_per_multiprocessor / 2);
  queue_ = std::make_shared<Queue>();
  CheckCuda(cudaStreamCreateWithFlags(&queue_->stream, cudaStreamNonBlocking));

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, index};
  CheckCuda(cudaMemPoolCreate(&queue_->pool, &properties));
  // By default a pool gives its memory back at every wait, which costs 100 us.
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  CheckCuda(cudaMemPoolSetAttribute(queue_->pool, cudaMemPoolAttrReleaseThreshold, &keep));

  CheckCuda(cudaMallocHost(reinterpret_cast<void**>(&queue_->index_fault), sizeof(IndexFault)));
  *queue_->index_fault = {};

  exchange_ = Allocate(kExchangeBytes);
}

CUDAContext::~CUDAContext() { cudaStreamSynchronize(stream()); }

CUstream_st* CUDAContext::stream() const { return capturing_ != nullptr ? capturing_ : queue_->stream; }

IndexFault* CUDAContext::index_fault() { return queue_->index_fault; }

void CUDAContext::Activate() { CheckCuda(cudaSetDevice(device().index())); }

c10::DataPtr CUDAContext::Allocate(int64_t bytes) {
  struct Allocation {
    void* memory;
    std::shared_ptr<Queue> queue;
  };
  void* memory = nullptr;
  Within([&] { return fmt::format("allocating {} bytes on {}", bytes, device().str()); },
         [&] {
           CheckCuda(cudaMallocFromPoolAsync(&memory, RoundUp(std::max<int64_t>(bytes, 1), 16), queue_->pool,
                                             stream()));
         });
  const auto release = [](void* pointer) {
    const std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(pointer));
    cudaFreeAsync(allocation->memory, allocation->queue->stream);
  };
  return {memory, new Allocation{memory, queue_}, release, device()};
}

void CUDAContext::Copy(void* to, const void* from, int64_t bytes) {
  if (to != from && bytes > 0) CheckCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()));
}

void CUDAContext::Synchronize() { CheckCuda(cudaStreamSynchronize(stream())); }

// On a stream of its own, as other threads may free memory on the context's meanwhile.
std::function<void()> CUDAContext::Capture(const std::function<void()>& work) {
  CheckCuda(cudaStreamCreateWithFlags(&capturing_, cudaStreamNonBlocking));
  cudaGraph_t graph = nullptr;
  const auto clean_up = c10::make_scope_exit([&] {
    if (graph == nullptr) cudaStreamEndCapture(capturing_, &graph);
    if (graph != nullptr) cudaGraphDestroy(graph);
    cudaStreamDestroy(std::exchange(capturing_, nullptr));
    cudaGetLastError();
  });
  CheckCuda(cudaStreamBeginCapture(capturing_, cudaStreamCaptureModeThreadLocal));
  work();
  CheckCuda(cudaStreamEndCapture(capturing_, &graph));
  cudaGraphExec_t executable = nullptr;
  CheckCuda(cudaGraphInstantiate(&executable, graph));
  return [held = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy), queue = queue_] {
    CheckCuda(cudaGraphLaunch(held.get(), queue->stream));
  };
}

void CUDAContext::ReleaseMemory() {
  DeviceContext::ReleaseMemory();
  Synchronize();
  CheckCuda(cudaMemPoolTrimTo(queue_->pool, 0));
}

int64_t CUDAContext::PeakBytes() const {
  uint64_t bytes = 0;
  CheckCuda(cudaMemPoolGetAttribute(queue_->pool, cudaMemPoolAttrUsedMemHigh, &bytes));
  return static_cast<int64_t>(bytes);
}

}  // namespace doppio

// What the core looks up after it has loaded this module.
extern "C" doppio::DeviceContext* DoppioNewCUDAContext(int index) { return new doppio::CUDAContext(index); }
