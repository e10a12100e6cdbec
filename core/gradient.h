#pragma once

#include <string>
#include <vector>

#include "doppio/core/arguments.h"

namespace doppio {

// Writes the operators that compute one operator's gradient. Blobs go by Caffe2's short names: I and O are
// the inputs and outputs, and GI and GO their gradients.
class GradientBuilder {
 public:
  using Names = std::vector<std::string>;

  // `output_gradients` has a name for each output, which is empty where there is no gradient.
  GradientBuilder(const OperatorDef& def, Names output_gradients);
  ~GradientBuilder();

  const Arguments& arguments() const { return arguments_; }
  const std::string& I(int input) const;
  const std::string& O(int output) const;
  const std::string& GO(int output) const;
  const std::string& GI(int input);

  // The new operator gets the device, the engine and the arguments of the forward one.
  void Add(const std::string& type, const Names& inputs, const Names& outputs);

  // Replaces an argument of the operator added last.
  void SetInts(const std::string& name, IntArrayRef values);

  const std::vector<OperatorDef>& operators() const { return operators_; }
  const Names& input_gradients() const { return input_gradients_; }  // empty where there is none

  // Runs the maker registered for the operator's type.
  void Build();

 private:
  const OperatorDef& def_;
  Arguments arguments_;
  Names output_gradients_;
  Names input_gradients_;
  std::vector<OperatorDef> operators_;
};

bool RegisterGradient(const std::string& type, void (*maker)(GradientBuilder&));
bool HasGradient(const std::string& type);

}  // namespace doppio
