#pragma once

#include <memory>

#include "doppio/utils/context.h"

namespace doppio {

// The first request for CUDA loads that back end, which registers its operators. A program that never asks
// does not pay for loading cuDNN, and runs where there is none. `threads` is for the CPU; 0 means all.
std::unique_ptr<DeviceContext> NewContext(Device device, int threads = 0);

}  // namespace doppio
