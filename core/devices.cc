#include "doppio/core/devices.h"

#include <dlfcn.h>

#include "doppio/utils/cpu_context.h"

namespace doppio {
namespace {

using NewCUDAContext = DeviceContext* (*)(int index);

NewCUDAContext LoadCudaBackend() {
  Enforce(DOPPIO_HAS_CUDA, "CUDA was asked for, but this doppio was built without it");
  void* library = dlopen("libdoppio_cuda.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) Fail("CUDA was asked for, but its back end does not load: {}", dlerror());
  return reinterpret_cast<NewCUDAContext>(dlsym(library, "DoppioNewCUDAContext"));
}

}  // namespace

std::unique_ptr<DeviceContext> NewContext(Device device, int threads) {
  if (device.is_cpu()) return std::make_unique<CPUContext>(threads);
  Enforce(device.is_cuda(), "{} is neither a CPU nor a CUDA device", device.str());
  static const NewCUDAContext new_cuda_context = LoadCudaBackend();
  return std::unique_ptr<DeviceContext>(new_cuda_context(std::max<int>(device.index(), 0)));
}

}  // namespace doppio
