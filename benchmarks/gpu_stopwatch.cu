#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/benchmarks/stopwatch.h"
#include "doppio/utils/cuda_context.h"
#include "doppio/utils/cuda_error.h"

namespace doppio::bench {
namespace {

constexpr int kThreads = 256;

// Reads `read` 16-byte words, and writes `written` of them from blocks spread evenly over the grid.
template <int kUnroll>
__global__ void Move(const uint4* __restrict__ x, int64_t read, uint4* y, int64_t written, double share) {
  constexpr int64_t kTile = kThreads * kUnroll;
  const int64_t from = blockIdx.x * kTile + threadIdx.x;
  const auto slot = static_cast<int64_t>(blockIdx.x * share);
  const bool writes = static_cast<int64_t>((blockIdx.x + 1) * share) > slot;
  uint4 words[kUnroll];
  for (int i = 0; i < kUnroll; ++i) words[i] = from + kThreads * i < read ? x[from + kThreads * i] : uint4{};
  unsigned mix = 0;
  for (int i = 0; i < kUnroll; ++i) {
    const int64_t to = slot * kTile + kThreads * i + threadIdx.x;
    if (writes && to < written) y[to] = words[i];
    mix ^= words[i].x ^ words[i].y ^ words[i].z ^ words[i].w;
  }
  if (mix == 0x9e3779b9 || from == 0) y[written].x = mix;  // so that no load can be dropped
}

__global__ void Scramble(unsigned* words, int64_t count) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto hash = static_cast<unsigned>(index) * 0x85ebca6bU;
  if (index < count) words[index] = (hash ^ hash >> 15) * 0xc2b2ae35U;
}

class GpuStopwatch final : public Stopwatch {
 public:
  explicit GpuStopwatch(CUDAContext& context)
      : context_(context), stream_(context.stream()), evictor_(Scrambled(kEvictorBytes + 16)) {
    CheckCuda(cudaEventCreate(&start_));
    CheckCuda(cudaEventCreate(&end_));
  }
  ~GpuStopwatch() override {
    cudaEventDestroy(start_);
    cudaEventDestroy(end_);
  }

  int Sets(int64_t bytes) const override {
    return static_cast<int>(std::clamp(std::round(4e9 / bytes), 4.0, 64.0));
  }

  double Microseconds(int sets, c10::function_ref<void(int)> call) override {
    call(0);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    CheckCuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal));
    for (int set = 0; set < sets; ++set) call(set);
    CheckCuda(cudaStreamEndCapture(stream_, &graph));
    CheckCuda(cudaGraphInstantiate(&replay, graph));
    float best = INFINITY;
    for (int round = 0; round < 15; ++round) {
      // Empties the L2 cache, and keeps the GPU busy while the host queues the graph.
      auto* words = static_cast<uint4*>(evictor_.get());
      for (int pass = 0; pass < 2; ++pass) LaunchMove<4>(words, kEvictorBytes, words + kEvictorBytes / 16, 0);
      CheckCuda(cudaEventRecord(start_, stream_));
      CheckCuda(cudaGraphLaunch(replay, stream_));
      CheckCuda(cudaEventRecord(end_, stream_));
      CheckCuda(cudaEventSynchronize(end_));
      float milliseconds = 0;
      CheckCuda(cudaEventElapsedTime(&milliseconds, start_, end_));
      best = std::min(best, milliseconds);
    }
    CheckCuda(cudaGraphExecDestroy(replay));
    CheckCuda(cudaGraphDestroy(graph));
    return best * 1e3 / sets;
  }

  double MoveMicroseconds(int64_t read, int64_t written) override {
    const int sets = Sets(read + written);
    std::vector<c10::DataPtr> x;
    std::vector<c10::DataPtr> y;
    for (int set = 0; set < sets; ++set) {
      x.push_back(Scrambled(read));
      y.push_back(context_.Allocate(written + 32));
    }
    const auto time = [&]<int kUnroll>() {
      return Microseconds(sets, [&](int set) {
        LaunchMove<kUnroll>(x[set].get(), read, y[set].get(), std::min(read, written));
      });
    };
    return std::min({time.operator()<1>(), time.operator()<2>(), time.operator()<4>(), time.operator()<8>()});
  }

 private:
  static constexpr int64_t kEvictorBytes = int64_t{512} << 20;

  // Zeros can move faster than real data.
  c10::DataPtr Scrambled(int64_t bytes) {
    c10::DataPtr memory = context_.Allocate(bytes);
    Scramble<<<CeilDiv(bytes / 4 + 1, kThreads), kThreads, 0, stream_>>>(static_cast<unsigned*>(memory.get()),
                                                                         bytes / 4);
    return memory;
  }

  template <int kUnroll>
  void LaunchMove(const void* x, int64_t read, void* y, int64_t written) {
    const int64_t words = std::max<int64_t>(read / 16, 1);
    Move<kUnroll><<<CeilDiv(words, kThreads * kUnroll), kThreads, 0, stream_>>>(
        static_cast<const uint4*>(x), read / 16, static_cast<uint4*>(y), written / 16,
        static_cast<double>(written / 16) / words);
    CheckCuda(cudaGetLastError());
  }

  CUDAContext& context_;
  cudaStream_t stream_;
  c10::DataPtr evictor_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
};

}  // namespace

std::unique_ptr<Stopwatch> NewGpuStopwatch(DeviceContext& context) {
  return std::make_unique<GpuStopwatch>(static_cast<CUDAContext&>(context));
}

}  // namespace doppio::bench
