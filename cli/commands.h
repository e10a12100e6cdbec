// The runner's commands. They print to stdout, and throw what they refuse.
#pragma once

#include <chrono>

#include "doppio/cli/model.h"

namespace doppio::cli {

// Writes the outputs or, without `files.out`, prints a summary.
void Run(const ModelFiles& files, const DeviceOptions& options);
void WriteOutputs(const std::string& out, const NamedTensors& outputs);

// The first result is timed from `start`.
void Bench(const ModelFiles& files, const DeviceOptions& options, bool json,
           std::chrono::steady_clock::time_point start);

// Returns whether every case passed.
bool Check(const std::vector<std::string>& folders, const DeviceOptions& options);

// Lists all operators, or explains one.
void Ops(const std::string& name);

}  // namespace doppio::cli
