// Times each workload of a list through its operator, beside the time that its memory traffic alone would
// take.
#include <CLI/CLI.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "doppio/benchmarks/stopwatch.h"
#include "doppio/benchmarks/workload.h"
#include "doppio/core/files.h"

namespace doppio::bench {
namespace {

struct Options {
  std::string list;
  std::string device = "cpu";
  int threads = 0;
  std::vector<std::string> matches;
  bool json = false;
  bool check = false;
};

class Floor {
 public:
  explicit Floor(Stopwatch& stopwatch)
      : stopwatch_(stopwatch),
        copy_rate_(2.0 * kProbe / stopwatch.MoveMicroseconds(kProbe, kProbe)),
        read_rate_(2.0 * kProbe / stopwatch.MoveMicroseconds(2 * kProbe, 0)) {
    fmt::print(stderr, "copy {:.1f} GB/s, read {:.1f} GB/s\n", copy_rate_ / 1e3, read_rate_ / 1e3);
  }

  double Microseconds(int64_t read, int64_t written, bool large) const {
    if (!large) return stopwatch_.MoveMicroseconds(read, written);
    return static_cast<double>(2 * written) / copy_rate_ + static_cast<double>(read - written) / read_rate_;
  }

 private:
  static constexpr int64_t kProbe = int64_t{1} << 30;

  Stopwatch& stopwatch_;
  double copy_rate_;  // bytes read and written in a microsecond
  double read_rate_;
};

std::unique_ptr<Stopwatch> NewStopwatch(DeviceContext& context) {
#if DOPPIO_HAS_CUDA
  if (context.device().is_cuda()) return NewGpuStopwatch(context);
#endif
  return NewCpuStopwatch(context);
}

std::vector<Workload> ReadList(const Options& options) {
  return WithinFile(options.list, [&] {
    std::vector<Workload> workloads;
    for (const auto& entry : nlohmann::json::parse(ReadFile(options.list))) workloads.emplace_back(entry);
    std::erase_if(workloads, [&](const Workload& workload) {
      const auto matches = [&](const std::string& part) {
        return workload.id.find(part) != std::string::npos;
      };
      return !options.matches.empty() &&
             std::none_of(options.matches.begin(), options.matches.end(), matches);
    });
    Enforce(!workloads.empty(), "it has no workload that matches");
    return workloads;
  });
}

struct GeometricMean {
  double logarithms = 0;
  int count = 0;

  void Add(double value) {
    logarithms += std::log(value);
    ++count;
  }
  void Print(std::string_view what) const {
    if (count > 0)
      fmt::print("{} {}: {:.3f} times the floor (geometric mean)\n", count, what,
                 std::exp(logarithms / count));
  }
};

// Returns whether all results were right.
bool TimeList(const Options& options) {
  const std::vector<Workload> workloads = ReadList(options);
  Workspace workspace(options.threads);
  DeviceContext& context = workspace.context(ParseDevice(options.device));
  const std::unique_ptr<Stopwatch> stopwatch = NewStopwatch(context);
  const Floor floor(*stopwatch);

  auto rows = nlohmann::ordered_json::array();
  GeometricMean large;
  GeometricMean small;
  bool all_right = true;
  if (!options.json) fmt::print("{:<32}{:>11}{:>11}{:>7}\n", "workload", "us", "floor us", "ratio");
  for (const Workload& workload : workloads) {
    Within([&] { return Printable(workload.id); },
           [&] {
             std::vector<Call> calls;
             const std::vector<Tensor> inputs = workload.MakeInputs(context);
             calls.emplace_back(workload, context, inputs);
             const int64_t written = workload.written.value_or(calls[0].OutputBytes());
             const int sets = stopwatch->Sets(calls[0].InputBytes() + written);
             while (calls.size() < sets) calls.emplace_back(workload, context, inputs);
             const double time = stopwatch->Microseconds(sets, [&](int set) { calls[set](); });
             const double least = floor.Microseconds(workload.read, written, workload.large);
             (workload.large ? large : small).Add(time / least);
             rows.push_back({{"id", workload.id}, {"us", time}, {"floor_us", least}});
             std::string verdict;
             if (options.check && !inputs.empty()) {  // a fill may be random
               const double error = calls.back().Error(workload, workspace);
               const bool right = error < (IsHalf(inputs[0].dtype()) ? 5e-3 : 1e-4);
               all_right &= right;
               rows.back().update({{"error", error}, {"right", right}});
               verdict = fmt::format("  error {:.1e}{}", error, right ? "" : " WRONG");
             }
             if (!options.json)
               fmt::print("{:<32}{:11.2f}{:11.2f}{:7.2f}{}\n", Printable(workload.id), time, least,
                          time / least, verdict);
           });
  }
  if (options.json) {
    fmt::print("{}\n", rows.dump());
  } else {
    large.Print("large");
    small.Print("small");
  }
  return all_right;
}

}  // namespace
}  // namespace doppio::bench

int main(int argc, char** argv) try {
  doppio::bench::Options options;
  CLI::App app("Times operators against the memory floor.", "kernel_bench");
  app.add_option("LIST", options.list, "Workloads, as in benchmarks/kernels.json")->required();
  app.add_option("--device", options.device, "cpu (default), cuda or cuda:N");
  app.add_option("--threads", options.threads, "CPU threads (default: all)")->check(CLI::Range(1, 1024));
  app.add_option("--match", options.matches, "Only workloads whose id contains one of these");
  app.add_flag("--check", options.check, "Also compare the results with float64");
  app.add_flag("--json", options.json, "Print JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return doppio::bench::TimeList(options) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kernel_bench: %s\n", error.what());
  return 1;
}
