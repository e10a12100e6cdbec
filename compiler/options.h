#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

struct CompileOptions {
  std::set<std::string, std::less<>> skipped_passes;
  size_t most_plans = 8;  // for each stretch of a net; the one that was used longest ago goes first

  // Without this, the graph holds for other shapes too, as one that is written to a file must.
  bool folds_shapes = true;

  // For tests: whatever in the arena is not alive holds NaN.
  bool poisons_arena = false;

  bool Runs(std::string_view pass) const { return !skipped_passes.contains(pass); }

  // Whether an operator is run as the net is compiled.
  bool Folds(bool inputs_are_known, bool only_measures) const {
    return Runs("constants") && (inputs_are_known || (only_measures && folds_shapes));
  }
};

// What one pass did.
struct PassReport {
  std::string_view name;
  std::string_view counts;  // what `changes` counts
  int64_t changes = 0;
};

// Every pass, in order, with no changes.
std::vector<PassReport> Passes();

struct CompileReport {
  std::vector<PassReport> passes = Passes();
  int64_t plans = 0;  // made so far
  int64_t given_operators = 0;
  int64_t operators = 0;    // that a run takes
  int64_t arena_bytes = 0;  // the largest, with that of one piece
  int64_t live_bytes = 0;   // the most that is alive in an arena at one time

  int64_t& changes(std::string_view pass);
  void Add(const CompileReport& other);
};

}  // namespace doppio
