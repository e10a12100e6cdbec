// Writes and edits OperatorDefs.
#pragma once

#include <c10/util/FunctionRef.h>

#include "doppio/proto/netdef.pb.h"
#include "doppio/utils/math/limits.h"

namespace doppio::compiler {

OperatorDef DefOf(const std::string& type);
void EraseArguments(OperatorDef& def, c10::function_ref<bool(const Argument&)> is_unwanted);
void EraseArgument(OperatorDef& def, std::string_view name);
Argument& SetArgument(OperatorDef& def, const std::string& name);  // empty, in the place of any old one
void SetLimits(OperatorDef& def, math::Limits limits, const std::string& prefix = "");

}  // namespace doppio::compiler
