#include "doppio/core/operator.h"
#include "doppio/core/step.h"
#include "doppio/core/tensor_text.h"

namespace doppio {
namespace {

class PrintStep final : public ControlStep {
 public:
  PrintStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : ControlStep(def, workspace, placement),
        most_(Arguments(def).Int("limit", 0)),
        period_(Arguments(def).Positive("every_n", 1)) {
    if (most_ <= 0) most_ = 1000;
  }

  void Run() override {
    if (runs_++ % period_ != 0) return;
    const Blob* blob = workspace_.FindBlob(inputs_[0]);
    std::string text = "not a tensor";
    if (blob == nullptr || blob->empty() || blob->Get<Tensor>() != nullptr) {
      const Tensor tensor = workspace_.Fetch(inputs_[0]);
      text = fmt::format("{} {}", tensor.type(), ElementsText(tensor, most_));
    }
    fmt::print(stderr, "{}: {}\n", Printable(inputs_[0]), text);
  }

 private:
  int64_t most_;
  int64_t period_;
  int64_t runs_ = 0;
};

DOPPIO_CONTROL_OPERATOR(Print, PrintStep)
    .Doc("Writes a blob to stderr, also where a net asks for a file.")
    .Inputs({"X"})
    .Arg("limit", "The most elements to write. Default 1000.")
    .Arg("every_n", "Writes only on the first of every so many runs. Default 1.")
    .Ignores({"to_file"});

}  // namespace
}  // namespace doppio
