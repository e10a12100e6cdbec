#include "doppio/compiler/compiled_net.h"

#include "doppio/compiler/export.h"
#include "doppio/compiler/partition.h"
#include "doppio/core/net_audit.h"
#include "doppio/core/spelling.h"

namespace doppio {
namespace {

using compiler::Segment;
using compiler::Survey;

std::shared_ptr<const Survey> SurveyOf(const NetDef& def, const Signature& signature,
                                       CompileOptions options) {
  std::vector<std::string> passes;
  for (const PassReport& pass : kPasses) passes.emplace_back(pass.name);
  for (const std::string& name : options.skipped_passes) {
    if (std::ranges::count(passes, name) == 0)
      Fail("there is no pass {}{}", Quoted{name}, DidYouMean(name, passes));
  }
  Survey survey{
      std::move(options), {signature.inputs.begin(), signature.inputs.end()}, compiler::BlobUses(def)};
  survey.uses.changing.insert(signature.inputs.begin(), signature.inputs.end());
  for (const std::string& name : signature.outputs.empty() ? DefaultOutputs(def) : signature.outputs)
    ++survey.uses.mentions[name];
  return std::make_shared<const Survey>(std::move(survey));
}

}  // namespace

CompiledNet::CompiledNet(const NetDef& def, Workspace& workspace, const Signature& signature,
                         const Placement& placement, CompileOptions options)
    : CompiledNet(def, workspace, placement, SurveyOf(def, signature, std::move(options))) {}

CompiledNet::CompiledNet(const NetDef& def, Workspace& workspace, const Placement& placement,
                         std::shared_ptr<const Survey> survey)
    : Executor(workspace), survey_(std::move(survey)), def_(std::make_shared<const NetDef>(def)) {
  Placement inner = placement;
  inner.build_nested = [survey = survey_](const NetDef& nested, Workspace& scope,
                                          const Placement& of_nested) {
    return std::unique_ptr<Executor>(new CompiledNet(nested, scope, of_nested, survey));
  };
  plain_.emplace(def, workspace, inner);
  for (compiler::SegmentDef& segment : compiler::Partition(def_, *plain_, *survey_))
    segments_.push_back(std::make_unique<Segment>(std::move(segment), workspace, survey_->options));
}

CompiledNet::~CompiledNet() = default;

void CompiledNet::Queue() {
  size_t next = 0;
  for (const std::unique_ptr<Segment>& segment : segments_) {
    plain_->Queue(next, segment->def().begin);
    next = segment->Queue() ? segment->def().end : segment->def().begin;
  }
  plain_->Queue(next, def_->op_size());
}

CompileReport CompiledNet::report() const {
  CompileReport total{.given_operators = def_->op_size(), .operators = def_->op_size()};
  for (const std::unique_ptr<Segment>& segment : segments_) {
    if (segment->report() == nullptr) continue;
    total.Add(*segment->report());
    total.operators -= segment->def().end - segment->def().begin;
  }
  return total;
}

CompiledNet::Optimised CompiledNet::Export() const {
  Optimised optimised{*def_};
  optimised.net.clear_op();
  compiler::Exporter exporter(optimised.net, optimised.constants, survey_->uses);
  int next = 0;
  for (const std::unique_ptr<Segment>& segment : segments_) {
    if (segment->report() == nullptr) continue;
    for (; next < segment->def().begin; ++next) *optimised.net.add_op() = def_->op(next);
    exporter.Add(*segment->Simplified(), def_->op(next));
    next = segment->def().end;
  }
  for (; next < def_->op_size(); ++next) *optimised.net.add_op() = def_->op(next);
  return optimised;
}

}  // namespace doppio
