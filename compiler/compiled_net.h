#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/compiler/options.h"
#include "doppio/core/net.h"
#include "doppio/core/serialization.h"

namespace doppio {

namespace compiler {
class Segment;
struct Survey;
}  // namespace compiler

// What a net's caller feeds and fetches.
struct Signature {
  // Any other blob that the net only reads is a weight. Feeding one anew is allowed, and costs a compilation.
  std::vector<std::string> inputs;

  // Default: the net's external_output. Other blobs may not be written, and then cannot be fetched.
  std::vector<std::string> outputs{};

  bool operator==(const Signature&) const = default;
};

// Gives a plain Net's results, up to rounding, in less time and memory. It is compiled as it runs, for each
// set of shapes that it meets, and so are the nets in its operators.
class CompiledNet final : public Executor {
 public:
  CompiledNet(const NetDef& def, Workspace& workspace, const Signature& signature,
              const Placement& placement = {}, CompileOptions options = {});
  ~CompiledNet() override;

  void Queue() override;

  // Of the last run, without nested nets.
  CompileReport report() const;

  struct Optimised {
    NetDef net;
    NamedTensors constants;  // that it needs beside the old net's, on the host
  };

  // The net as it was simplified for the last run. That holds for other sizes too, unless shapes were folded.
  Optimised Export() const;

 private:
  CompiledNet(const NetDef& def, Workspace& workspace, const Placement& placement,
              std::shared_ptr<const compiler::Survey> survey);

  std::shared_ptr<const compiler::Survey> survey_;
  std::shared_ptr<const NetDef> def_;
  std::optional<Net> plain_;  // runs what lies between the segments, and stands in for them
  std::vector<std::unique_ptr<compiler::Segment>> segments_;
};

}  // namespace doppio
