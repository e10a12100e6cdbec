// The runner's commands. They print to stdout, and throw what they refuse.
#pragma once

#include <chrono>

#include "doppio/cli/model.h"

namespace doppio::cli {

// The best classes of each row, by name if there is a file of those.
struct TopClasses {
  int64_t count = 0;
  std::filesystem::path labels;
};

// Writes the outputs or, without `files.out` and `top`, prints a summary.
void Run(const ModelFiles& files, const DeviceOptions& options, const TopClasses& top);
void WriteOutputs(const ModelFiles& files, const NamedTensors& outputs);

// `shapes` are NAME=DIMS[:TYPE].
void Inspect(const ModelFiles& files, const DeviceOptions& options, const std::vector<std::string>& shapes,
             bool as_dot);

struct BenchOptions {
  bool json = false;
  std::filesystem::path trace;
  std::chrono::steady_clock::time_point start;  // that the first result is timed from
};

void Bench(const ModelFiles& files, const DeviceOptions& options, const BenchOptions& bench);

// Says what each pass does, and writes the result to the folder `files.out`, if there is one.
void Optimize(ModelFiles files, DeviceOptions options, const std::vector<std::string>& shapes);

struct Comparison {
  DeviceOptions reference;
  std::optional<double> tolerance{};
};

// Returns whether the two agree, without a NaN.
bool Compare(const ModelFiles& files, const DeviceOptions& options, const Comparison& comparison);

// Returns whether every case passed.
bool Check(const std::vector<std::string>& folders, const DeviceOptions& options);

// Lists all operators, or explains one, or all as a page of Markdown.
void Ops(const std::string& name, bool as_markdown);

}  // namespace doppio::cli
