// Cuts a net into segments. What lies between them is run plainly, which is right for any operator.
#pragma once

#include "doppio/compiler/blob_uses.h"
#include "doppio/compiler/segment.h"
#include "doppio/core/net.h"

namespace doppio::compiler {

// What a net and those nested in it know of each other.
struct Survey {
  CompileOptions options;
  Names inputs;
  BlobUses uses;  // of the outermost, with its inputs as changing and its outputs as mentioned
};

std::vector<SegmentDef> Partition(const std::shared_ptr<const NetDef>& net, const Net& plain,
                                  const Survey& survey);

}  // namespace doppio::compiler
