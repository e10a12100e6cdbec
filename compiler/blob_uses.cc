#include "doppio/compiler/blob_uses.h"

#include "doppio/core/arguments.h"
#include "doppio/core/schema.h"
#include "doppio/core/step.h"

namespace doppio::compiler {

BlobUses::BlobUses(const OperatorDef& op) {
  for (const std::string& name : op.input()) read.insert(name), ++mentions[name];
  for (const std::string& name : op.output()) written.insert(name), ++mentions[name];
  const OperatorSchema& schema = OperatorSchema::Get(op.type());
  is_impure = schema.is_impure();
  if (IsControlOperator(schema)) {
    AddControl(op);
  } else {
    surely_written = changing = written;
  }
}

// Such an operator names blobs in its arguments too, so every string there is taken for one.
void BlobUses::AddControl(const OperatorDef& op) {
  const OperatorSchema& schema = OperatorSchema::Get(op.type());
  const Arguments arguments(op);
  Names inner_read, inner_written, assigned;
  const auto reach = [&](const std::string& name) {
    inner_read.insert(name), inner_written.insert(name), ++mentions[name];
  };
  for (const Argument& argument : op.arg()) {
    if (std::ranges::count(schema.net_arguments(), argument.name()) > 0) continue;
    if (argument.has_s()) reach(argument.s());
    std::ranges::for_each(argument.strings(), reach);
  }
  for (const std::string_view argument : schema.net_arguments()) {
    const auto net = arguments.Net(argument);
    if (net == nullptr) continue;
    BlobUses nested = Within([&] { return argument; }, [&] { return BlobUses(*net); });
    for (const std::string& name : net->external_output()) {
      if (!nested.surely_written.contains(name)) inner_read.insert(name);
      ++mentions[name];
    }
    for (const auto& [name, count] : nested.mentions) mentions[name] += count;
    inner_read.merge(nested.read);
    assigned.insert(nested.written.begin(), nested.written.end());
    inner_written.merge(nested.written);
    changing.merge(nested.changing);
    lingering.merge(nested.lingering);
    is_impure |= nested.is_impure;
  }
  for (const auto& [inner, outer] : schema.BindingsInside(arguments)) {
    if (assigned.contains(inner)) written.insert(outer);
  }
  for (const std::string& name : schema.ProvidedInside(arguments)) {
    reach(name);
    changing.insert(name);
    if (schema.HasOwnScope(arguments)) inner_read.erase(name), inner_written.erase(name);
  }
  read.merge(inner_read);
  written.merge(inner_written);
  changing.insert(written.begin(), written.end());
  if (schema.is_impure()) changing.insert(op.input().begin(), op.input().end());  // through an alias
}

BlobUses::BlobUses(const NetDef& net) {
  for (int index = 0; const OperatorDef& op : net.op()) {
    BlobUses uses = Within([&] { return Activity(index, op).Describe(); }, [&] { return BlobUses(op); });
    for (const std::string& name : uses.read) {
      if (!surely_written.contains(name)) read.insert(name);
    }
    for (const auto& [name, count] : uses.mentions) mentions[name] += count;
    written.merge(uses.written);
    surely_written.merge(uses.surely_written);
    changing.merge(uses.changing);
    lingering.merge(uses.lingering);
    is_impure |= uses.is_impure;
    ++index;
  }
  for (const std::string& name : written) {
    if (read.contains(name) || !surely_written.contains(name)) lingering.insert(name);
  }
}

}  // namespace doppio::compiler
