#pragma once

#include <cuda_runtime_api.h>

#include "doppio/utils/error.h"

namespace doppio {

inline void CheckCuda(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call that asks would be blamed
  Fail("CUDA reports: {}", cudaGetErrorString(status));
}

}  // namespace doppio
