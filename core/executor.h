// What the plain and the compiled net have in common.
#pragma once

#include <string>

#include "doppio/core/workspace.h"

namespace doppio {

class OperatorDef;

// One operator as it runs. In a compiled net it may stand for several of the NetDef's.
struct Activity {
  int index;  // in its NetDef; of several, the last
  std::string type;
  std::string blobs;  // "x, w -> y"
  Device device = kHost;
  bool fell_back_to_host = false;

  Activity(int index, const OperatorDef& def);

  // "operator 3, Conv (x, w -> y)", which goes in front of its errors.
  std::string Describe() const;
};

// Watches the nets of a workspace. A nested net's operators begin and end within their parent.
class Observer {
 public:
  virtual ~Observer() = default;

  // On End, the operator's work may still be queued.
  virtual void Begin(const Activity& activity) = 0;
  virtual void End(const Activity& activity) = 0;

  // Before End, with each tensor that the NetDef's operator `index` wrote, on the host. A compiled net has
  // only some of them.
  virtual bool wants_results() const { return false; }
  virtual void See(int /*index*/, const std::string& /*blob*/, const Tensor& /*tensor*/) {}
};

// It must not outlive its workspace.
class Executor {
 public:
  explicit Executor(Workspace& workspace) : workspace_(workspace) {}
  virtual ~Executor() = default;

  // Runs the net and waits for it.
  void Run() {
    Queue();
    workspace_.Synchronize();
  }

  // The same, without waiting.
  virtual void Queue() = 0;

 protected:
  Workspace& workspace_;
};

}  // namespace doppio
