#pragma once

#include <string>
#include <vector>

#include "doppio/core/step.h"

namespace doppio {

// The plain executor: it runs a NetDef's operators one by one, in order, and keeps every blob. An error names
// the operator's index, type and blobs.
class Net final : public Executor {
 public:
  // It needs nothing from `def` after this.
  Net(const NetDef& def, Workspace& workspace, const Placement& placement = {});

  // Builds, runs and frees one operator after the other.
  static void RunOnce(NetDef def, Workspace& workspace, const Placement& placement);

  void Queue() override { Queue(0, entries_.size()); }
  void Queue(size_t begin, size_t end);

  const Activity& activity(size_t index) const { return entries_[index].activity; }

 private:
  struct Entry {
    Activity activity;
    std::vector<std::string> outputs;
    std::unique_ptr<Step> step;
  };

  using Executor::Executor;

  void Add(const OperatorDef& op, const Placement& of_net);
  void ShowResults(const Entry& entry, Observer& observer);

  std::vector<Entry> entries_;
};

}  // namespace doppio
