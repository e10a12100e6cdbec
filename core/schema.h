#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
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

  // An argument that holds a net which the operator runs.
  OperatorSchema& NetArg(std::string_view name, std::string_view text);

  // Adds what several operators have in common.
  OperatorSchema& With(void (*common)(OperatorSchema&));

  // Run is right when that output is the same memory as that input. Executors ask for it only if their types
  // agree.
  OperatorSchema& InPlace(int input, int output);

  // Output 0 has the bytes of input 0, so it may share them.
  OperatorSchema& View();

  // Infer reads this input's elements: always, or if the argument `flag` is set.
  OperatorSchema& HostInput(int input, std::string_view flag = {});

  // Run writes this output from the host.
  OperatorSchema& HostOutput(int output);

  // Prepare reads this input's elements, to pack them, and must be called again when they change.
  OperatorSchema& PackedInput(int input);

  // Infer gives only a bound on the outputs' first axis, and Run stores the true size in Output::rows.
  OperatorSchema& BoundsRows();

  // Run reports a bad element of this input, and of no other, through the context's IndexFault.
  OperatorSchema& ChecksIndices(int input);

  bool Declares(std::string_view argument) const;
  bool AllowsInPlace(int input, int output) const;
  bool IsHostInput(int input, const Arguments& arguments) const;
  bool IsHostOutput(int output) const;
  bool IsPackedInput(int input) const;
  bool is_view() const { return is_view_; }
  bool bounds_rows() const { return bounds_rows_; }
  int checked_input() const { return checked_input_; }  // or -1
  const std::vector<std::string_view>& net_arguments() const { return net_arguments_; }

  // Fails on a wrong number of inputs or outputs, and warns of arguments that nothing will read.
  void Verify(const OperatorDef& def) const;

  // The first sentence of the documentation, and all of it.
  std::string_view Summary() const;
  std::string Manual() const;

 private:
  std::string_view type_;
  std::string_view doc_;
  std::vector<std::string_view> inputs_;
  std::vector<std::string_view> outputs_;
  std::vector<std::pair<std::string_view, std::string_view>> arguments_;
  std::vector<std::string_view> net_arguments_;
  std::vector<std::pair<int, int>> in_place_;
  std::vector<std::pair<int, std::string_view>> host_inputs_;
  std::vector<int> host_outputs_;
  std::vector<int> packed_inputs_;
  int checked_input_ = -1;
  bool is_view_ = false;
  bool bounds_rows_ = false;
};

}  // namespace doppio
