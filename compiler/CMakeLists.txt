target_sources(doppio PRIVATE
  arena.cc blob_uses.cc compiled_net.cc definitions.cc export.cc graph.cc memory_plan.cc partition.cc passes.cc
  piecewise.cc predictor.cc program.cc replay.cc segment.cc
  passes/affine.cc passes/batches.cc passes/chains.cc passes/dead_code.cc passes/epilogues.cc passes/fusing.cc
  passes/layout.cc passes/precision.cc passes/prologues.cc passes/shuffles.cc)
