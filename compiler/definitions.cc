#include "doppio/compiler/definitions.h"

namespace doppio::compiler {

void EraseArguments(OperatorDef& def, c10::function_ref<bool(const Argument&)> is_unwanted) {
  auto& arguments = *def.mutable_arg();
  for (int index = arguments.size(); index-- > 0;) {
    if (is_unwanted(arguments[index])) arguments.DeleteSubrange(index, 1);
  }
}

OperatorDef DefOf(const std::string& type) {
  OperatorDef def;
  def.set_type(type);
  return def;
}

void EraseArgument(OperatorDef& def, std::string_view name) {
  EraseArguments(def, [&](const Argument& argument) { return argument.name() == name; });
}

Argument& SetArgument(OperatorDef& def, const std::string& name) {
  EraseArgument(def, name);
  Argument& argument = *def.add_arg();
  argument.set_name(name);
  return argument;
}

void SetLimits(OperatorDef& def, math::Limits limits, const std::string& prefix) {
  EraseArgument(def, prefix + "min");
  EraseArgument(def, prefix + "max");
  if (limits.low != math::Limits().low) SetArgument(def, prefix + "min").set_f(limits.low);
  if (limits.high != math::Limits().high) SetArgument(def, prefix + "max").set_f(limits.high);
}

}  // namespace doppio::compiler
