#include "doppio/operators/control/nested_net.h"

namespace doppio {
namespace {

class IfStep final : public ControlStep {
 public:
  IfStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : ControlStep(def, workspace, placement),
        then_(Arguments(def), "then_net", workspace, placement),
        else_(Arguments(def), "else_net", workspace, placement) {
    then_.Require();
  }

  void Run() override { (FetchScalar(workspace_, inputs_[0], kBool) != 0 ? then_ : else_).Queue(); }

 private:
  NestedNet then_;
  NestedNet else_;
};

DOPPIO_CONTROL_OPERATOR(If, IfStep)
    .Doc(
        "Runs one of two nets. They read and write the blobs of this workspace, whether or not the operator "
        "lists them.")
    .Inputs({"condition", "[read]..."})
    .Outputs({"[written]..."})
    .NetArg("then_net", "Runs if the condition, a single bool, is true.")
    .NetArg("else_net", "Runs otherwise. Default: nothing.");

}  // namespace
}  // namespace doppio
