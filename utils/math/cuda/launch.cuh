#pragma once

#include "doppio/utils/cuda_context.h"
#include "doppio/utils/cuda_error.h"
#include "doppio/utils/math/cuda/hardware.h"

namespace doppio::math {

struct Grid {
  int64_t blocks;
  int shared_bytes = 0;
  int threads = kThreads;
  int cluster = 1;
};

// On a cache line: copies to shared memory that is offset against its source take twice the requests.
__device__ inline char* DynamicShared() {
  extern __shared__ __align__(kLine) char dynamic_shared[];
  return dynamic_shared;
}

// A kernel may start while the one before it still runs. It must call this before it touches global memory,
// and what it does until then costs no time. The next kernel is admitted only now: if kernels could run
// further ahead, their blocks would crowd into whichever multiprocessors came free first.
__device__ inline void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Whether all blocks start at once. Latency counts then, so they prefetch before they wait.
__device__ inline bool IsSmallGrid() {
  constexpr int kSmallGridBlocks = 512;
  return gridDim.x <= kSmallGridBlocks;
}

template <class... Parameters, class... Args>
void Launch(CUDAContext& context, void (*kernel)(Parameters...), const Grid& grid, const Args&... args) {
  if (grid.blocks == 0) return;
  Enforce(grid.blocks <= INT32_MAX, "the job needs more blocks than a grid can have");
  constexpr int kSharedWithoutAsking = 48 << 10;
  if (grid.shared_bytes + kStaticSharedBytes > kSharedWithoutAsking) {
    const int most = context.traits().shared_bytes_per_block - kStaticSharedBytes;
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  }
  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (context.traits().hopper) {
    attributes[count++] = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                           .val = {.programmaticStreamSerializationAllowed = 1}};
  }
  if (grid.cluster > 1) {
    constexpr int kPortableCluster = 8;
    if (grid.cluster > kPortableCluster) {
      CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    }
    attributes[count++] = {.id = cudaLaunchAttributeClusterDimension,
                           .val = {.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1}}};
  }
  const cudaLaunchConfig_t config = {
      dim3(grid.blocks), dim3(grid.threads), static_cast<size_t>(grid.shared_bytes),
      context.stream(),  attributes,         count};
  CheckCuda(cudaLaunchKernelEx(&config, kernel, args...));
}

}  // namespace doppio::math
