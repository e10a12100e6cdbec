#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "doppio/cli/commands.h"
#include "doppio/cli/profile.h"

namespace doppio::cli {
namespace {

// Calls `body` for about that long, but at least three times and at most ten thousand.
template <class Body>
void RepeatFor(double milliseconds, const Body& body) {
  const Clock::time_point start = Clock::now();
  for (int runs = 0; runs < 3 || (runs < 10000 && MillisecondsSince(start) < milliseconds); ++runs) body();
}

void PrintOperators(const std::vector<Profile::Row>& operators) {
  struct Total {
    double milliseconds = 0;
    int count = 0;
  };
  std::map<std::string, Total> by_type;
  std::multimap<double, const Profile::Row*, std::greater<>> slowest;
  double all = 0;
  for (const Profile::Row& row : operators) {
    Total& total = by_type[row.activity.type + (row.activity.fell_back_to_host ? " (on the host)" : "")];
    total.milliseconds += row.milliseconds();
    ++total.count;
    all += row.milliseconds();
    slowest.emplace(row.milliseconds(), &row);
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
    const auto [milliseconds, row] = *entry;
    fmt::print("{:10.3f} {:6}  {} ({}){}\n", milliseconds, row->activity.index, row->activity.type,
               row->activity.blobs, row->depth > 0 ? ", in a nested net" : "");
  }
}

}  // namespace

void Bench(const ModelFiles& files, const DeviceOptions& options, const BenchOptions& bench) {
  RefuseToReplace(files, bench.trace);
  Workspace workspace(options.threads, options.root.value_or("."));
  Model model(files, workspace, options);
  model.Run();
  const double first_result = MillisecondsSince(bench.start);
  if (!files.out.empty()) WriteOutputs(files, model.FetchOutputs());

  RepeatFor(100, [&] { model.Run(); });
  std::vector<double> runs;
  RepeatFor(1000, [&] {
    const Clock::time_point begin = Clock::now();
    model.Run();
    runs.push_back(MillisecondsSince(begin));
  });
  Profile profile(workspace);
  RepeatFor(300, [&] {
    profile.StartRun();
    model.Run();
  });
  if (!bench.trace.empty()) profile.WriteTrace(bench.trace);

  Device device = options.device.value_or(kHost);
  for (const Profile::Row& row : profile.rows())
    device = row.activity.device.is_cpu() ? device : row.activity.device;
  const int64_t peak = workspace.context(device).PeakBytes();
  if (!bench.json) {
    fmt::print(
        "device        {}\nmedian        {:.4g} ms over {} runs\nfirst result  {:.4g} ms\npeak memory   "
        "{:.1f} MB\n",
        device.str(), Median(runs), runs.size(), first_result, static_cast<double>(peak) / 1e6);
    return PrintOperators(profile.rows());
  }
  nlohmann::ordered_json report = {{"device", device.str()}, {"median_ms", Median(runs)},
                                   {"runs", runs.size()},    {"first_result_ms", first_result},
                                   {"peak_bytes", peak},     {"operators", nlohmann::json::array()}};
  for (const Profile::Row& row : profile.rows()) {
    report["operators"].push_back({{"type", row.activity.type},
                                   {"index", row.activity.index},
                                   {"depth", row.depth},
                                   {"blobs", row.activity.blobs},
                                   {"device", row.activity.device.str()},
                                   {"ms", row.milliseconds()}});
  }
  fmt::print("{}\n", report.dump(1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace doppio::cli
