#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace doppio {

class Arguments;
class OperatorDef;

// An operator's documentation, and the facts that an executor may act on.
class OperatorSchema {
 public:
  using Names = std::initializer_list<std::string_view>;

  static OperatorSchema& Declare(std::string_view type);
  static const OperatorSchema* Find(const std::string& type);
  static const OperatorSchema& Get(const std::string& type);
  static std::vector<std::string> Types();

  OperatorSchema& Doc(std::string_view text);

  // "[name]" is optional, and "name..." stands for one or more.
  OperatorSchema& Inputs(Names names);
  OperatorSchema& Outputs(Names names);

  OperatorSchema& Arg(std::string_view name, std::string_view text);
  OperatorSchema& Order() { return Arg("order", "NCHW (default) or NHWC."); }

  // Arguments that real nets carry, and that have no effect on any result.
  OperatorSchema& Ignores(Names names);

  // An argument that holds a net which the operator runs.
  OperatorSchema& NetArg(std::string_view name, std::string_view text);

  // Its nets run in the order of their arguments, so each may read what an earlier one writes.
  OperatorSchema& RunsNetsInTurn();

  // Its nets have a scope of their own, unless the argument `flag` is set. `list` gives the blobs that the
  // operator itself provides there.
  using BlobLister = std::vector<std::string> (*)(const Arguments&);
  OperatorSchema& ProvidesInside(BlobLister list, std::string_view flag = {});

  // Those are other names for the operator's own blobs: `list` gives each with that blob's name.
  using Bindings = std::unordered_map<std::string, std::string>;
  OperatorSchema& BindsInside(Bindings (*list)(const Arguments&));

  // With the argument `flag` set, the operator makes blobs that it does not list.
  OperatorSchema& MakesUnlistedBlobs(std::string_view flag);

  // Starts from the inputs, outputs, arguments and facts of a schema that was declared earlier.
  OperatorSchema& Extends(std::string_view type);

  // The same, and that operator's classes and engines run this one too.
  OperatorSchema& RunsAs(std::string_view type);

  // Adds what several operators have in common.
  OperatorSchema& With(void (*common)(OperatorSchema&));

  // Run is right when that output is the same memory as that input. Executors ask for it only if their types
  // agree.
  OperatorSchema& InPlace(int input, int output);

  // Output 0 has the bytes of input 0, so it may share them.
  OperatorSchema& View();

  // Infer reads this input's elements: always, or if the argument `flag` is set.
  OperatorSchema& HostInput(int input, std::string_view flag = {});

  // Infer reads this input's elements too, but Run has them on the device.
  OperatorSchema& InspectedInput(int input);

  // Run writes this output from the host.
  OperatorSchema& HostOutput(int output);

  // Prepare packs this input (core/constant.h), and must be called again when its elements change.
  OperatorSchema& PackedInput(int input);

  // Infer gives only bounds on the outputs' first axes, and Run stores true sizes in Output::rows.
  OperatorSchema& BoundsRows();

  // Run may report bad indices or lengths (core/indices.h), if the net gives it this input.
  OperatorSchema& ChecksIndices(int input = 0);

  // Inputs may be quantized. Other operators never see one that is.
  OperatorSchema& TakesQuantized();

  // It has an effect, or a state, beyond its inputs and outputs.
  OperatorSchema& Impure();

  // Its outputs follow from its inputs' types alone, and are on the host.
  OperatorSchema& Measures();

  bool Declares(std::string_view argument) const;
  bool AllowsInPlace(int input, int output) const;
  bool IsHostInput(int input, const Arguments& arguments) const;
  bool IsInspectedInput(int input) const;
  bool IsHostOutput(int output) const;
  bool IsPackedInput(int input) const;
  bool is_view() const { return is_view_; }
  bool is_impure() const { return is_impure_; }
  bool measures() const { return measures_; }
  bool bounds_rows() const { return bounds_rows_; }
  bool checks_indices(size_t inputs) const { return checked_input_ < inputs; }
  bool takes_quantized() const { return takes_quantized_; }
  bool runs_nets_in_turn() const { return runs_nets_in_turn_; }
  std::string_view runs_as() const { return runs_as_; }
  const std::vector<std::string_view>& net_arguments() const { return net_arguments_; }
  std::vector<std::string> ProvidedInside(const Arguments& arguments) const;
  Bindings BindingsInside(const Arguments& arguments) const;
  bool HasOwnScope(const Arguments& arguments) const;
  bool MakesUnlistedBlobs(const Arguments& arguments) const;

  // Fails on a wrong number of inputs or outputs, and warns of arguments that nothing will read.
  void Verify(const OperatorDef& def) const;

  // The documentation: its first sentence, "Type(inputs) -> outputs", and the parts of the rest.
  std::string_view Summary() const;
  std::string Signature() const;
  std::string_view doc() const { return doc_; }
  std::string_view base() const { return base_; }  // the schema that this extends, if any
  const std::vector<std::pair<std::string_view, std::string_view>>& arguments() const { return arguments_; }

 private:
  std::string_view type_;
  std::string_view doc_;
  std::vector<std::string_view> inputs_;
  std::vector<std::string_view> outputs_;
  std::vector<std::pair<std::string_view, std::string_view>> arguments_;
  std::vector<std::string_view> net_arguments_;
  std::vector<std::pair<int, int>> in_place_;
  std::vector<std::pair<int, std::string_view>> host_inputs_;
  std::vector<int> inspected_inputs_;
  std::vector<int> host_outputs_;
  std::vector<int> packed_inputs_;
  std::vector<std::string_view> ignored_;
  std::string_view base_;
  std::string_view runs_as_;
  std::string_view unlisted_blobs_flag_;
  std::string_view shared_scope_flag_;
  BlobLister provided_inside_ = nullptr;
  Bindings (*bindings_inside_)(const Arguments&) = nullptr;
  bool runs_nets_in_turn_ = false;
  size_t checked_input_ = SIZE_MAX;
  bool takes_quantized_ = false;
  bool is_view_ = false;
  bool is_impure_ = false;
  bool measures_ = false;
  bool bounds_rows_ = false;
};

}  // namespace doppio
