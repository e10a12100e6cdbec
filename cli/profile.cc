#include "doppio/cli/profile.h"

#include <nlohmann/json.hpp>

#include "doppio/core/files.h"
#include "doppio/core/serialization.h"

namespace doppio::cli {

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void Profile::Begin(const Activity& activity) {
  const auto [entry, is_new] = row_of_.try_emplace(
      {open_.empty() ? SIZE_MAX : open_.back().row, activity.index, activity.type, activity.blobs},
      rows_.size());
  if (is_new) rows_.push_back({activity, open_.size()});
  open_.push_back({entry->second, MillisecondsSince(start_)});
}

void Profile::End(const Activity& /*activity*/) {
  constexpr size_t kTracedRuns = 3, kMostSpans = 1 << 20;
  workspace_.Synchronize();
  Span span = open_.back();
  span.duration = MillisecondsSince(start_) - span.start;
  open_.pop_back();
  if (!open_.empty()) open_.back().nested += span.duration;
  std::vector<double>& times = rows_[span.row].times;
  times.resize(runs_);
  times.back() += span.duration - span.nested;
  if (runs_ <= kTracedRuns && traced_.size() < kMostSpans) traced_.push_back(span);
}

void Profile::WriteTrace(const std::filesystem::path& path) const {
  nlohmann::json events = nlohmann::json::array();
  for (const Span& span : traced_) {
    const Activity& activity = rows_[span.row].activity;
    events.push_back({{"name", activity.type},
                      {"cat", activity.device.str()},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", 1000 * span.start},
                      {"dur", 1000 * span.duration},
                      {"args", {{"operator", activity.index}, {"blobs", activity.blobs}}}});
  }
  const std::string text =
      nlohmann::json{{"traceEvents", events}}.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  WithinFile(path, [&] { PendingFile(std::filesystem::weakly_canonical(path), {text}).Commit(); });
}

}  // namespace doppio::cli
