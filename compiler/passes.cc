#include "doppio/compiler/passes.h"

namespace doppio {

int64_t& CompileReport::changes(std::string_view pass) {
  const auto found = std::ranges::find(passes, pass, &PassReport::name);
  Enforce(found != passes.end(), "there is no pass {}", Quoted{pass});
  return found->changes;
}

void CompileReport::Add(const CompileReport& other) {
  for (const PassReport& pass : other.passes) changes(pass.name) += pass.changes;
  plans += other.plans;
  operators += other.operators;
  arena_bytes = std::max(arena_bytes, other.arena_bytes);
  live_bytes = std::max(live_bytes, other.live_bytes);
}

namespace compiler {

void Simplify(Graph& graph, const CompileOptions& options, CompileReport& report) {
  const auto run = [&](PassName name, int (*pass)(Graph&)) {
    if (options.Runs(name)) report.changes(name) += pass(graph);
  };
  run("dead-code", RemoveDeadCode);
  run("affine", FoldAffine);
  run("layout", ChooseLayouts);
  run("epilogues", FuseEpilogues);
  // In half types the CPU has only a plain convolution.
  if (!graph.device().is_cpu() || options.precision < Precision::kFp16) {
    run("shuffles", FoldShuffles);
    run("prologues", FusePrologues);
  }
  if (options.Runs("precision")) report.changes("precision") += LowerPrecision(graph, options.precision);
}

void Schedule(Graph& graph, const CompileOptions& options, CompileReport& report) {
  if (!graph.device().is_cpu()) return;
  if (options.Runs("batches")) report.changes("batches") += SplitBatches(graph, options, report);
  if (options.Runs("chains")) report.changes("chains") += ChainPointwise(graph, options, report);
}

}  // namespace compiler
}  // namespace doppio
