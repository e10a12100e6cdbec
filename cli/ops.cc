#include "doppio/cli/commands.h"
#include "doppio/core/gradient.h"
#include "doppio/core/schema.h"

namespace doppio::cli {

void Ops(const std::string& name) {
  if (!name.empty()) {
    fmt::print("{}{}", OperatorSchema::Get(name).Manual(), HasGradient(name) ? "\nIt has a gradient.\n" : "");
    return;
  }
  for (const std::string& type : OperatorSchema::Types())
    fmt::print("{:<29}{}\n", type, OperatorSchema::Get(type).Summary());
}

}  // namespace doppio::cli
