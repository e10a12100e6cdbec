// Which blobs an operator or a net can reach, with those that nested nets do not declare.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "doppio/proto/netdef.pb.h"

namespace doppio::compiler {

using Names = std::unordered_set<std::string>;

// Where it cannot tell, it errs towards more being read, and less being surely written.
struct BlobUses {
  Names read;            // perhaps before they are written
  Names written;         // perhaps
  Names surely_written;  // on every run
  Names changing;        // the written ones, in any scope
  Names lingering;       // in any scope, a run may see what an earlier run wrote there
  std::unordered_map<std::string, int> mentions;
  bool is_impure = false;

  explicit BlobUses(const OperatorDef& op);
  explicit BlobUses(const NetDef& net);

 private:
  void AddControl(const OperatorDef& op);
};

}  // namespace doppio::compiler
