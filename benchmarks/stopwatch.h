// Times calls on one device, by the method in docs/performance.md.
#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>

#include "doppio/utils/context.h"

namespace doppio::bench {

class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  // How many sets of inputs and outputs to take turns with, for calls that move that many bytes.
  virtual int Sets(int64_t bytes) const = 0;

  // The best time of one call. `call` gets the number of a set.
  virtual double Microseconds(int sets, c10::function_ref<void(int)> call) = 0;

  // The same for the best kernel that does nothing but read and write that many bytes.
  virtual double MoveMicroseconds(int64_t read, int64_t written) = 0;
};

std::unique_ptr<Stopwatch> NewCpuStopwatch(DeviceContext& context);
std::unique_ptr<Stopwatch> NewGpuStopwatch(DeviceContext& context);

}  // namespace doppio::bench
