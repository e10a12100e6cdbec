// Operators on the names of blobs.
#include "doppio/operators/control/nested_net.h"

namespace doppio {
namespace {

// Caffe2 keeps a stack of workspaces in such a blob, which only gradients read.
struct Scope {};

class CreateScopeStep final : public ControlStep {
 public:
  using ControlStep::ControlStep;

  void Run() override { workspace_.FindOrCreateBlob(outputs_[0]).Set(Scope{}); }
};

class DoStep final : public ControlStep {
 public:
  DoStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : ControlStep(def, workspace, placement),
        scope_(workspace.NewScope(BindingsOf(Arguments(def)))),
        net_(Arguments(def), "net", *scope_, placement) {
    Enforce(!def.is_gradient_op(), "the gradient of Do is not supported");
    net_.Require();
  }

  static std::vector<std::string> InnerBlobs(const Arguments& args) { return args.Strings("inner_blobs"); }

  void Run() override { net_.Queue(); }

  static Workspace::Bindings BindingsOf(const Arguments& args) {
    std::vector<std::string> outer;
    for (const auto* names : {&args.def().input(), &args.def().output()})
      outer.insert(outer.end(), names->begin(), names->end() - (names->empty() ? 0 : 1));
    const std::vector<std::string> inner = InnerBlobs(args);
    const Dims places = args.Ints("outer_blobs_idx");
    Enforce(inner.size() == places.size(), "inner_blobs and outer_blobs_idx differ in length");
    Workspace::Bindings bindings;
    for (size_t index = 0; index < inner.size(); ++index) {
      Enforce(places[index] >= 0 && places[index] < outer.size(),
              "outer_blobs_idx holds {}, but there are {} outer blobs", places[index], outer.size());
      Enforce(bindings.emplace(inner[index], outer[places[index]]).second, "{} is bound twice",
              Quoted{inner[index]});
    }
    return bindings;
  }

 private:
  std::unique_ptr<Workspace> scope_;
  NestedNet net_;
};

class AliasStep final : public ControlStep {
 public:
  using ControlStep::ControlStep;

  void Run() override { workspace_.Alias(inputs_[0], outputs_[0]); }
};

DOPPIO_CONTROL_OPERATOR(CreateScope, CreateScopeStep)
    .Doc("Makes the blob that Do takes last.")
    .Outputs({"scope"});

DOPPIO_CONTROL_OPERATOR(Do, DoStep)
    .Doc("Runs a net in a workspace of its own, in which the inputs and outputs go by other names.")
    .Inputs({"[read]...", "scope"})
    .Outputs({"[written]...", "scope"})
    .NetArg("net", "The net.")
    .Arg("inner_blobs", "Those names.")
    .Arg("outer_blobs_idx", "For each, a place among the inputs and then the outputs, without the scope.")
    .Ignores({"copy_external_blobs", "reuse_workspace", "saved_fwd_blobs"})
    .ProvidesInside(DoStep::InnerBlobs)
    .BindsInside(DoStep::BindingsOf);

DOPPIO_CONTROL_OPERATOR(Alias, AliasStep)
    .Doc(
        "Makes Y another name for X's elements. A write to either shows in both, unless it changes the type "
        "or size.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Impure();
DOPPIO_SYNONYM(AliasWithName, Alias).Ignores({"name", "is_backward"});

}  // namespace
}  // namespace doppio
