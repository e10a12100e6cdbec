#pragma once

#include <string>
#include <vector>

#include "doppio/core/step.h"

namespace doppio {

// The plain executor: it runs a NetDef's operators one by one, in order, and keeps every blob. An error names
// the operator's index, type and blobs.
class Net {
 public:
  struct Entry {
    std::string type;
    std::string blobs;  // "x, w -> y"
    bool fell_back_to_host;
    std::unique_ptr<Step> step;
  };

  // The net must not outlive the workspace. It needs nothing from `def` after this.
  Net(const NetDef& def, Workspace& workspace, const Placement& placement = {});

  // Builds, runs and frees one operator after the other.
  static void RunOnce(NetDef def, Workspace& workspace, const Placement& placement);

  // Runs the net and waits for it.
  void Run();

  // Runs it all, or one operator, and does not wait.
  void Queue();
  void Queue(size_t index);

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  explicit Net(Workspace& workspace) : workspace_(workspace) {}

  void Add(const OperatorDef& op, const Placement& of_net);
  std::string Describe(size_t index) const;

  Workspace& workspace_;
  std::vector<Entry> entries_;
};

}  // namespace doppio
