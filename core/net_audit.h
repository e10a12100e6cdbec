#pragma once

#include <set>
#include <string>
#include <vector>

namespace doppio {

class NetDef;

// Keeps the first of each name.
void DropRepeats(std::vector<std::string>& names);

// Its external_output, or without any, the outputs of its last operator.
std::vector<std::string> DefaultOutputs(const NetDef& net);

// Follows nets without running them, to find at once all that would stop them: every unknown operator, and
// every blob that is read before anything provides it. Nested nets count if their operator runs them.
class NetAudit {
 public:
  void Provide(const std::string& blob) { provided_.insert(blob); }
  bool Provides(const std::string& blob) const {
    return open_ || provided_.contains(blob) || (outer_ != nullptr && outer_->Provides(blob));
  }
  std::vector<std::string> provided() const { return {provided_.begin(), provided_.end()}; }

  struct Findings {
    std::vector<std::string> unknown_operators;  // each once, in the order met
    std::vector<std::string> missing_blobs;

    // One sentence, or nothing if all is well.
    std::string Describe() const;
  };

  // What the net writes is provided from then on.
  Findings Follow(const NetDef& net);

 private:
  void Follow(const NetDef& net, Findings& findings);

  std::set<std::string> provided_;
  bool open_ = false;  // an operator made blobs whose names only a run can tell
  const NetAudit* outer_ = nullptr;
};

}  // namespace doppio
