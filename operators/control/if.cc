#include "doppio/core/net.h"
#include "doppio/core/operator.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

class IfStep final : public Step {
 public:
  IfStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : workspace_(workspace), device_(placement.device()), condition_(def.input(0)) {
    const Arguments args(def);
    Enforce(args.Has("then_net"), "it needs a then_net");
    for (Branch* branch : {&then_, &else_}) {
      if (const NetDef* net = args.Net(branch->name)) {
        Within([&] { return branch->name; }, [&] { branch->net.emplace(*net, workspace, placement); });
      }
    }
  }

  Device device() const override { return device_; }

  void Run() override {
    const Tensor condition = workspace_.Fetch(condition_);
    const Input input{condition.type(), condition_};
    input.ExpectType(TypeList<bool>());
    input.ExpectCount(1);
    Branch& taken = *condition.data<bool>() ? then_ : else_;
    if (taken.net) Within([&] { return taken.name; }, [&] { taken.net->Queue(); });
  }

 private:
  struct Branch {
    const char* name;
    std::optional<Net> net;
  };

  Workspace& workspace_;
  Device device_;
  std::string condition_;
  Branch then_{"then_net"};
  Branch else_{"else_net"};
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
