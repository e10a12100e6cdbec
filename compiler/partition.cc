#include "doppio/compiler/partition.h"

#include <ranges>

namespace doppio::compiler {
namespace {

// Packing an arena takes time by the square of this.
constexpr int kMostResults = 4096;

class Cutter {
 public:
  Cutter(const std::shared_ptr<const NetDef>& net, const BlobUses& uses, const Survey& survey)
      : net_(net), uses_(uses), survey_(survey) {}

  void Take(const OperatorDef& op, const Activity& activity) {
    const OperatorSchema& schema = OperatorSchema::Get(op.type());
    const auto is_on_host = [&](const std::string& name) { return on_host_.contains(name); };
    if (open_ && (segments.back().device != activity.device || results_ + op.output_size() > kMostResults ||
                  std::ranges::any_of(op.input(), is_on_host)))
      Close();
    if (!Fits(op, schema)) return Close();

    if (!std::exchange(open_, true))
      segments.push_back({net_, activity.index, 0, activity.device, activity.fell_back_to_host});
    SegmentDef& segment = segments.back();
    segment.end = activity.index + 1;
    results_ += op.output_size();
    for (const std::string& name : op.input()) {
      if (known_.emplace(name, IsWeight(name)).second) segment.inputs.push_back({name, IsWeight(name)});
    }
    const bool are_known =
        std::ranges::all_of(op.input(), [&](const std::string& name) { return IsKnown(name); });
    const bool folds = survey_.options.Folds(are_known, schema.measures());
    for (int index = 0; const std::string& name : op.output()) {
      known_[name] = folds;
      if (schema.IsHostOutput(index++) && !folds && !segment.device.is_cpu()) on_host_.insert(name);
      if (written_.insert(name).second) segment.outputs.push_back(name);
    }
  }

  std::vector<SegmentDef> segments;  // so far with all that they write as outputs

 private:
  void Close() {
    open_ = false;
    results_ = 0;
    known_ = {};
    written_ = on_host_ = {};
  }

  bool IsWeight(const std::string& name) const { return !survey_.uses.changing.contains(name); }

  // Whether its elements are known when the open segment is compiled.
  bool IsKnown(const std::string& name) const {
    const auto found = known_.find(name);
    return found != known_.end() ? found->second : IsWeight(name);
  }

  bool Fits(const OperatorDef& op, const OperatorSchema& schema) const {
    if (IsControlOperator(schema) || schema.is_impure() || schema.bounds_rows() || op.output().empty() ||
        op.output_size() > kMostResults)
      return false;
    const Arguments arguments(op);
    for (int input = 0; input < op.input_size(); ++input) {
      const std::string& name = op.input(input);
      const bool is_needed = schema.IsHostInput(input, arguments) || schema.IsInspectedInput(input) ||
                             schema.IsPackedInput(input);
      if (is_needed && !IsKnown(name)) return false;

      // A segment would copy a state, such as a table of embeddings, that a plain step updates where it lies.
      const bool is_state =
          uses_.read.contains(name) && !survey_.inputs.contains(name) && !written_.contains(name);
      for (int output = 0; is_state && output < op.output_size(); ++output) {
        if (op.output(output) == name && schema.AllowsInPlace(input, output)) return false;
      }
    }
    return true;
  }

  const std::shared_ptr<const NetDef>& net_;
  const BlobUses& uses_;
  const Survey& survey_;
  bool open_ = false;
  int results_ = 0;
  std::unordered_map<std::string, bool> known_;  // for each blob that the open segment has met
  Names written_, on_host_;
};

// Walks back from the end, and leaves as a segment's outputs only what something may read afterwards.
void DropUnread(std::vector<SegmentDef>& segments, const NetDef& net, const BlobUses& uses,
                const Survey& survey) {
  const auto is_seen_outside = [&](const std::string& name) {
    return survey.uses.mentions.at(name) > uses.mentions.at(name);
  };
  Names live = uses.read;  // by the next run
  int next = net.op_size();
  for (SegmentDef& segment : std::views::reverse(segments)) {
    for (; next > segment.end; --next) {
      BlobUses between(net.op(next - 1));
      for (const std::string& name : between.surely_written) live.erase(name);
      live.merge(between.read);
    }
    for (std::string& name : std::exchange(segment.outputs, {}))
      (live.erase(name) > 0 || is_seen_outside(name) ? segment.outputs : segment.dropped)
          .push_back(std::move(name));
    for (const SegmentDef::Read& input : segment.inputs) live.insert(input.name);
    next = segment.begin;
  }
}

}  // namespace

std::vector<SegmentDef> Partition(const std::shared_ptr<const NetDef>& net, const Net& plain,
                                  const Survey& survey) {
  const BlobUses uses(*net);
  Cutter cutter(net, uses, survey);
  for (int index = 0; index < net->op_size(); ++index) cutter.Take(net->op(index), plain.activity(index));
  DropUnread(cutter.segments, *net, uses, survey);
  return std::move(cutter.segments);
}

}  // namespace doppio::compiler
