#include "doppio/utils/cuda_clusters.h"
#include "doppio/utils/cuda_error.h"

namespace doppio {
namespace {

// CUDA answers only for a given kernel.
__global__ void Probe() {}

}  // namespace

int MostClusterBlocks(int shared_bytes) {
  CheckCuda(cudaFuncSetAttribute(Probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  CheckCuda(cudaFuncSetAttribute(Probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  const cudaLaunchConfig_t config = {dim3(1024), dim3(1024), static_cast<size_t>(shared_bytes)};
  int blocks = 1;
  CheckCuda(cudaOccupancyMaxPotentialClusterSize(&blocks, Probe, &config));
  return blocks;
}

}  // namespace doppio
