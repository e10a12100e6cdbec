#include "doppio/cli/commands.h"
#include "doppio/core/gradient.h"
#include "doppio/core/schema.h"

namespace doppio::cli {
namespace {

void Explain(const std::string& type) {
  const OperatorSchema& schema = OperatorSchema::Get(type);
  fmt::print("{}\n\n{}\n{}", schema.Signature(), schema.doc(),
             schema.arguments().empty() ? "" : "\nArguments:\n");
  for (const auto& [name, help] : schema.arguments()) fmt::print("  {:<18}  {}\n", name, help);
  if (HasGradient(type)) fmt::print("\nIt has a gradient.\n");
}

std::string Escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) escaped += letter == '*' ? "\\*" : std::string(1, letter);
  return escaped;
}

void PrintPage() {
  fmt::print(
      "# Operators\n\nThis page is the output of `doppio ops --markdown`. In a signature, `[name]` may be "
      "left out, and "
      "`name...` stands for one or more.\n");
  for (const std::string& type : OperatorSchema::Types()) {
    const OperatorSchema& schema = OperatorSchema::Get(type);
    fmt::print("\n### {}\n\n`{}`. {}{}\n", type, schema.Signature(), Escaped(schema.doc()),
               HasGradient(type) ? " It has a gradient." : "");
    const size_t inherited =
        schema.base().empty() ? 0 : OperatorSchema::Get(std::string(schema.base())).arguments().size();
    if (!schema.arguments().empty()) fmt::print("\n");
    if (inherited > 0) fmt::print("- The arguments of {}.\n", schema.base());
    for (const auto& [name, help] : ArrayRef(schema.arguments()).slice(inherited))
      fmt::print("- `{}`: {}\n", name, Escaped(help));
  }
}

}  // namespace

void Ops(const std::string& name, bool as_markdown) {
  if (as_markdown) return PrintPage();
  if (!name.empty()) return Explain(name);
  for (const std::string& type : OperatorSchema::Types())
    fmt::print("{:<28} {}\n", type, OperatorSchema::Get(type).Summary());
}

}  // namespace doppio::cli
