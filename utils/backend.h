// Operators and the math layer are compiled once per back end. This names the one being compiled.
#pragma once

#ifdef DOPPIO_BACKEND_CUDA
#include "doppio/utils/cuda_context.h"
#else
#include "doppio/utils/cpu_context.h"
#endif

namespace doppio {

#ifdef DOPPIO_BACKEND_CUDA
using BackendContext = CUDAContext;
#else
using BackendContext = CPUContext;
#endif

}  // namespace doppio

// Emits `template <class Context> function` for this back end.
#define DOPPIO_INSTANTIATE(function) \
  template decltype(function<::doppio::BackendContext>) function<::doppio::BackendContext>
