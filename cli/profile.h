// Times each operator of a workspace's nets, with a wait after each.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <vector>

#include "doppio/core/executor.h"

namespace doppio::cli {

using Clock = std::chrono::steady_clock;

double MillisecondsSince(Clock::time_point start);
double Median(std::vector<double> values);

class Profile final : public Observer {
 public:
  struct Row {
    Activity activity;
    size_t depth;                 // of nesting
    std::vector<double> times{};  // in each run, without those of its nested operators

    double milliseconds() const { return Median(times); }
  };

  explicit Profile(Workspace& workspace) : workspace_(workspace) { workspace.set_observer(this); }
  ~Profile() override { workspace_.set_observer(nullptr); }

  void StartRun() { ++runs_; }
  void Begin(const Activity& activity) override;
  void End(const Activity& activity) override;

  // In the order in which they first ran.
  const std::vector<Row>& rows() const { return rows_; }

  // The first few runs, for Perfetto or chrome://tracing.
  void WriteTrace(const std::filesystem::path& path) const;

 private:
  struct Span {
    size_t row;
    double start;
    double duration = 0;
    double nested = 0;
  };

  Workspace& workspace_;
  Clock::time_point start_ = Clock::now();
  size_t runs_ = 0;
  std::vector<Row> rows_;
  std::map<std::tuple<size_t, int, std::string, std::string>, size_t>
      row_of_;  // by parent, index, type and blobs
  std::vector<Span> open_, traced_;
};

}  // namespace doppio::cli
