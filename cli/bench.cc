#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "doppio/cli/commands.h"

namespace doppio::cli {
namespace {

using Clock = std::chrono::steady_clock;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Calls `body` for about that long, but at least three times and at most ten thousand.
template <class Body>
void RepeatFor(double milliseconds, const Body& body) {
  const Clock::time_point start = Clock::now();
  for (int runs = 0; runs < 3 || (runs < 10000 && MillisecondsSince(start) < milliseconds); ++runs) body();
}

std::vector<double> TimeOperators(Model& model, Workspace& workspace) {
  std::vector<std::vector<double>> times(model.net().entries().size());
  RepeatFor(300, [&] {
    model.FeedInputs();
    for (size_t index = 0; index < times.size(); ++index) {
      const Clock::time_point start = Clock::now();
      model.net().Queue(index);
      workspace.Synchronize();
      times[index].push_back(MillisecondsSince(start));
    }
  });
  std::vector<double> medians;
  std::transform(times.begin(), times.end(), std::back_inserter(medians), Median);
  return medians;
}

void PrintOperators(const std::vector<Net::Entry>& entries, const std::vector<double>& times) {
  struct Total {
    double milliseconds = 0;
    int count = 0;
  };
  std::map<std::string, Total> by_type;
  std::multimap<double, size_t, std::greater<>> slowest;
  double all = 0;
  for (size_t index = 0; index < times.size(); ++index) {
    Total& total = by_type[entries[index].type + (entries[index].fell_back_to_host ? " (on the host)" : "")];
    total.milliseconds += times[index];
    ++total.count;
    all += times[index];
    slowest.emplace(times[index], index);
  }
  std::vector<std::pair<std::string, Total>> rows(by_type.begin(), by_type.end());
  std::sort(rows.begin(), rows.end(),
            [](const auto& a, const auto& b) { return a.second.milliseconds > b.second.milliseconds; });
  fmt::print("\nBy type, with a wait after each operator:\n{:>10} {:>6} {:>6}  type\n", "ms", "share",
             "count");
  for (const auto& [type, total] : rows) {
    fmt::print("{:10.3f} {:5.1f}% {:6}  {}\n", total.milliseconds, 100 * total.milliseconds / all,
               total.count, type);
  }
  fmt::print("\nThe slowest (--json lists all):\n{:>10} {:>6}  operator\n", "ms", "index");
  int left = 10;
  for (auto entry = slowest.begin(); entry != slowest.end() && left-- > 0; ++entry) {
    const auto [milliseconds, index] = *entry;
    fmt::print("{:10.3f} {:6}  {} ({})\n", milliseconds, index, entries[index].type, entries[index].blobs);
  }
}

}  // namespace

void Bench(const ModelFiles& files, const DeviceOptions& options, bool json, Clock::time_point start) {
  Workspace workspace(options.threads, options.root.value_or("."));
  Model model(files, workspace, options.device);
  model.Run();
  const double first_result = MillisecondsSince(start);
  if (!files.out.empty()) WriteOutputs(files, model.FetchOutputs());

  RepeatFor(100, [&] { model.Run(); });
  std::vector<double> runs;
  RepeatFor(1000, [&] {
    const Clock::time_point begin = Clock::now();
    model.Run();
    runs.push_back(MillisecondsSince(begin));
  });
  const std::vector<double> times = TimeOperators(model, workspace);

  const std::vector<Net::Entry>& entries = model.net().entries();
  Device device = options.device.value_or(kHost);
  for (const Net::Entry& entry : entries)
    device = entry.step->device().is_cpu() ? device : entry.step->device();
  const int64_t peak = workspace.context(device).PeakBytes();
  if (!json) {
    fmt::print(
        "device        {}\nmedian        {:.4g} ms over {} runs\nfirst result  {:.4g} ms\npeak memory   "
        "{:.1f} MB\n",
        device.str(), Median(runs), runs.size(), first_result, static_cast<double>(peak) / 1e6);
    return PrintOperators(entries, times);
  }
  nlohmann::ordered_json report = {{"device", device.str()}, {"median_ms", Median(runs)},
                                   {"runs", runs.size()},    {"first_result_ms", first_result},
                                   {"peak_bytes", peak},     {"operators", nlohmann::json::array()}};
  for (size_t index = 0; index < entries.size(); ++index) {
    const Net::Entry& entry = entries[index];
    report["operators"].push_back({{"type", entry.type},
                                   {"blobs", entry.blobs},
                                   {"device", entry.step->device().str()},
                                   {"ms", times[index]}});
  }
  fmt::print("{}\n", report.dump(1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace doppio::cli
