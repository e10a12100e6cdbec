// Each pass returns how many changes it made.
#pragma once

#include "doppio/compiler/graph.h"
#include "doppio/compiler/options.h"

namespace doppio::compiler {

int RemoveDeadCode(Graph& graph);
int FoldAffine(Graph& graph);
int ChooseLayouts(Graph& graph);
int FuseEpilogues(Graph& graph);
int FoldShuffles(Graph& graph);
int FusePrologues(Graph& graph);
int LowerPrecision(Graph& graph, Precision precision);

// These two compile parts of the graph, and add to the report.
int SplitBatches(Graph& graph, const CompileOptions& options, CompileReport& report);
int ChainPointwise(Graph& graph, const CompileOptions& options, CompileReport& report);

// The passes whose result is still a NetDef, and then the others.
void Simplify(Graph& graph, const CompileOptions& options, CompileReport& report);
void Schedule(Graph& graph, const CompileOptions& options, CompileReport& report);

}  // namespace doppio::compiler
