#include "doppio/core/gradient.h"

#include <algorithm>
#include <unordered_map>

#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

std::unordered_map<std::string, void (*)(GradientBuilder&)>& Makers() {
  static std::unordered_map<std::string, void (*)(GradientBuilder&)> makers;
  return makers;
}

}  // namespace

bool RegisterGradient(const std::string& type, void (*maker)(GradientBuilder&)) {
  return Makers().emplace(type, maker).second;
}

bool HasGradient(const std::string& type) { return Makers().contains(type); }

GradientBuilder::GradientBuilder(const OperatorDef& def, Names output_gradients)
    : def_(def),
      arguments_(def),
      output_gradients_(std::move(output_gradients)),
      input_gradients_(def.input_size()) {
  output_gradients_.resize(def.output_size());
}

GradientBuilder::~GradientBuilder() = default;

const std::string& GradientBuilder::I(int input) const {
  Enforce(input < def_.input_size(), "the gradient of {} needs its input {}", def_.type(), input);
  const std::string& name = def_.input(input);
  Enforce(std::find(def_.output().begin(), def_.output().end(), name) == def_.output().end(),
          "the gradient of {} needs its input {}, which it overwrites", def_.type(), Quoted{name});
  return name;
}

const std::string& GradientBuilder::O(int output) const {
  Enforce(output < def_.output_size(), "the gradient of {} needs its output {}", def_.type(), output);
  return def_.output(output);
}

const std::string& GradientBuilder::GO(int output) const {
  const std::string& name = O(output);
  Enforce(!output_gradients_[output].empty(), "the gradient of {} needs that of {}", def_.type(),
          Quoted{name});
  return output_gradients_[output];
}

const std::string& GradientBuilder::GI(int input) {
  Enforce(input < def_.input_size(), "{} has no input {}", def_.type(), input);
  return input_gradients_[input] = def_.input(input) + "_grad";
}

void GradientBuilder::Add(const std::string& type, const Names& inputs, const Names& outputs) {
  OperatorDef& op = operators_.emplace_back(def_);
  op.set_type(type);
  op.set_is_gradient_op(true);
  op.mutable_input()->Assign(inputs.begin(), inputs.end());
  op.mutable_output()->Assign(outputs.begin(), outputs.end());
}

void GradientBuilder::SetInts(const std::string& name, IntArrayRef values) {
  auto& arguments = *operators_.back().mutable_arg();
  const auto named = [&](const Argument& argument) { return argument.name() == name; };
  arguments.erase(std::remove_if(arguments.begin(), arguments.end(), named), arguments.end());
  Argument& argument = *arguments.Add();
  argument.set_name(name);
  argument.mutable_ints()->Assign(values.begin(), values.end());
}

void GradientBuilder::Build() {
  Enforce(HasGradient(def_.type()), "{} has no gradient", def_.type());
  Makers().at(def_.type())(*this);
}

}  // namespace doppio
