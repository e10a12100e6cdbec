// From graphs back to a NetDef.
#pragma once

#include "doppio/compiler/blob_uses.h"
#include "doppio/compiler/graph.h"
#include "doppio/core/serialization.h"

namespace doppio::compiler {

class Exporter {
 public:
  // New blobs get names that the old net, whose `uses` these are, does not have.
  Exporter(NetDef& net, NamedTensors& constants, const BlobUses& uses)
      : net_(net), constants_(constants), uses_(uses) {}

  // The operators are placed like `model`.
  void Add(Graph& graph, const OperatorDef& model);

 private:
  std::string NewName(const std::string& like);

  NetDef& net_;
  NamedTensors& constants_;
  const BlobUses& uses_;
  int last_number_ = 0;
};

}  // namespace doppio::compiler
