#pragma once

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <string_view>

namespace doppio {

// What one pass did.
struct PassReport {
  std::string_view name;
  std::string_view counts;  // what `changes` counts
  int64_t changes = 0;
};

// In order.
inline constexpr auto kPasses = std::to_array<PassReport>({
    {"constants", "operators run ahead of time"},
    {"dead-code", "unused operators and outputs dropped"},
    {"affine", "affine operators folded into weights, or merged"},
    {"layout", "operators moved to NHWC"},
    {"epilogues", "sums and activations fused into what they follow"},
    {"shuffles", "shuffles folded into weights"},
    {"prologues", "affine operators fused into the convolution that reads them"},
    {"precision", "operators in a lower precision"},
    {"batches", "operators that take a batch piece by piece"},
    {"chains", "pointwise operators chained"},
    {"views", "parts of a Concat or Split that need no copy"},
    {"reuse", "operators that overwrite an input"},
    {"replay", "operators that a GPU replays as one graph"},
});

// One of their names. A misspelt one does not compile.
struct PassName : std::string_view {
  consteval PassName(const char* name)  // NOLINT(google-explicit-constructor)
      : std::string_view(std::ranges::find(kPasses, name, &PassReport::name)->name) {}
};

// Of convolutions and fully connected layers. Inputs and outputs stay float32.
enum class Precision : uint8_t { kFp32, kTf32, kFp16, kBf16 };

struct CompileOptions {
  Precision precision = Precision::kFp32;
  std::set<std::string, std::less<>> skipped_passes;
  size_t most_plans = 8;  // for each stretch of a net; the one that was used longest ago goes first

  // Without this, the graph holds for other shapes too, as one that is written to a file must.
  bool folds_shapes = true;

  // For tests: whatever in the arena is not alive holds NaN.
  bool poisons_arena = false;

  bool Runs(PassName pass) const { return !skipped_passes.contains(std::string_view(pass)); }

  // Whether an operator is run as the net is compiled.
  bool Folds(bool inputs_are_known, bool only_measures) const {
    return Runs("constants") && (inputs_are_known || (only_measures && folds_shapes));
  }
};

struct CompileReport {
  std::array<PassReport, kPasses.size()> passes = kPasses;
  int64_t plans = 0;  // made so far
  int64_t given_operators = 0;
  int64_t operators = 0;    // that a run takes
  int64_t arena_bytes = 0;  // the largest, with that of one piece
  int64_t live_bytes = 0;   // the most that is alive in an arena at one time

  int64_t& changes(std::string_view pass);
  void Add(const CompileReport& other);
};

}  // namespace doppio
