#include "doppio/core/net_audit.h"

#include <fmt/format.h>

#include <algorithm>

#include "doppio/core/arguments.h"
#include "doppio/core/schema.h"
#include "doppio/core/spelling.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {

void DropRepeats(std::vector<std::string>& names) {
  std::set<std::string> met;
  std::erase_if(names, [&](const std::string& name) { return !met.insert(name).second; });
}

std::vector<std::string> DefaultOutputs(const NetDef& net) {
  const auto& listed = net.external_output().empty() && !net.op().empty() ? net.op().rbegin()->output()
                                                                          : net.external_output();
  std::vector<std::string> names(listed.begin(), listed.end());
  DropRepeats(names);
  return names;
}

NetAudit::Findings NetAudit::Follow(const NetDef& net) {
  Findings findings;
  Follow(net, findings);
  DropRepeats(findings.unknown_operators);
  DropRepeats(findings.missing_blobs);
  return findings;
}

void NetAudit::Follow(const NetDef& net, Findings& findings) {
  for (const OperatorDef& op : net.op()) {
    for (const std::string& input : op.input()) {
      if (!Provides(input)) findings.missing_blobs.push_back(input);
    }
    if (const OperatorSchema* schema = OperatorSchema::Find(op.type())) {
      const Arguments arguments(op);
      NetAudit inside;
      inside.outer_ = this;
      for (const std::string& blob : schema->ProvidedInside(arguments)) inside.Provide(blob);
      std::set<std::string> written;
      for (const std::string_view argument : schema->net_arguments()) {
        const auto nested = arguments.Net(argument);
        if (nested == nullptr) continue;
        NetAudit branch;
        branch.outer_ = &inside;
        branch.Follow(*nested, findings);
        if (schema->runs_nets_in_turn())
          inside.provided_.insert(branch.provided_.begin(), branch.provided_.end());
        written.merge(branch.provided_);
        open_ |= branch.open_;
      }
      if (!schema->HasOwnScope(arguments)) provided_.merge(written);
      open_ |= schema->MakesUnlistedBlobs(arguments);
    } else {
      findings.unknown_operators.push_back(op.type());
    }
    provided_.insert(op.output().begin(), op.output().end());
  }
}

std::string NetAudit::Findings::Describe() const {
  std::vector<std::string> clauses;
  const auto list = [&](const std::vector<std::string>& names, std::string_view what,
                        const std::vector<std::string>& known) {
    if (names.empty()) return;
    std::vector<std::string> quoted;
    for (const std::string& name : names)
      quoted.push_back(fmt::format("{}{}", Quoted{name}, DidYouMean(name, known)));
    clauses.push_back(fmt::format("{}{} {}", what, names.size() > 1 ? "s" : "", fmt::join(quoted, ", ")));
  };
  list(unknown_operators, "doppio does not have the operator", OperatorSchema::Types());
  list(missing_blobs, "nothing provides the input", {});
  return fmt::format("{}", fmt::join(clauses, ", and "));
}

}  // namespace doppio
