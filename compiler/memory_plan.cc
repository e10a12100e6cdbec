#include "doppio/compiler/memory_plan.h"

#include <ranges>

namespace doppio::compiler {
namespace {

bool IsView(const Node& node) { return node.schema->is_view() || node.facts.is_view; }

}  // namespace

MemoryPlan::MemoryPlan(const Graph& graph, const CompileOptions& options, bool outputs_apart,
                       CompileReport& report) {
  for (const Value& value : graph.values()) values_.push_back({{&value}});
  NoteConstraints(graph);
  LinkViews(graph, outputs_apart);
  for (const Node& node : graph.nodes()) {
    const Facts& facts = node.facts;
    if (!options.Runs("views")) break;
    if (facts.split_axis) report.changes("views") += LinkParts(node, node.in[0], *facts.split_axis, node.out);
    if (facts.joined_axis)
      report.changes("views") += LinkParts(node, node.out[0], *facts.joined_axis, node.in);
  }
  for (const Value& value : graph.values()) Resolve(&value);
  FindLifetimes(graph);
  for (int step = 0; const Node& node : graph.nodes())
    report.changes("reuse") += options.Runs("reuse") && Overwrite(node, step++) ? 1 : 0;
  arena_size_ = PackArena(lifetimes_);
}

const Lifetime* MemoryPlan::InArena(const Value& root) const {
  const int index = values_[root.id].lifetime;
  return index >= 0 ? &lifetimes_[index] : nullptr;
}

void MemoryPlan::NoteConstraints(const Graph& graph) {
  for (const Graph::NamedOutput& output : graph.outputs()) (*this)[output.value].is_outside = true;
  for (const Node& node : graph.nodes()) {
    const Facts& facts = node.facts;
    for (int index = 0; index < node.in.size(); ++index) {
      const bool is_part_or_whole = facts.joined_axis || (facts.split_axis && index == 0);
      (*this)[node.in[index]].takes_pitch &=
          is_part_or_whole ? facts.takes_pitch : std::ranges::count(facts.pitched_inputs, index) > 0;
    }
    for (int index = 0; index < node.out.size(); ++index) {
      Entry& entry = (*this)[node.out[index]];
      entry.takes_pitch &= facts.takes_pitch && (index == 0 || facts.split_axis);
      entry.is_outside |= node.schema->IsHostOutput(index) && !graph.device().is_cpu();
    }
  }
}

void MemoryPlan::LinkViews(const Graph& graph, bool outputs_apart) {
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!IsView(node)) continue;
    Entry& view = (*this)[node.out[0]];
    if (outputs_apart && view.is_outside) continue;
    view.place.root = node.in[0];
    (*this)[node.in[0]].is_outside |= view.is_outside;
    if (node.out.size() == 1) idle_.insert(&node);
  }
}

int MemoryPlan::LinkParts(const Node& node, const Value* whole, int axis, const Values& parts) {
  const int64_t rows = whole->type.count(0, axis);
  int linked = 0;
  int64_t offset = 0;
  for (const Value* part : parts) {
    Entry& entry = (*this)[part];
    const int64_t bytes = part->type.bytes() / rows;
    const bool fits =
        rows == 1 ? (offset | bytes) % kTensorAlignment == 0 : entry.takes_pitch && node.facts.takes_pitch;
    if (fits && bytes > 0 && IsRoot(part) && part->producer != nullptr && !entry.is_outside) {
      entry.place = {whole, offset};
      entry.is_slice = rows > 1;
      ++linked;
    }
    offset += bytes;
  }
  if (linked == parts.size() && (node.facts.split_axis || node.out.size() == 1)) idle_.insert(&node);
  return linked;
}

const MemoryPlan::Place& MemoryPlan::Resolve(const Value* value) {
  Entry& entry = (*this)[value];
  const Value* parent = entry.place.root;
  if (parent == value || (IsRoot(parent) && !entry.is_slice)) return entry.place;
  const Place& outer = Resolve(parent);
  const int64_t pitch = outer.pitch != 0            ? outer.pitch
                        : parent->type.dims.empty() ? 1
                                                    : parent->type.dims.back();
  entry.place = {outer.root, outer.offset + entry.place.offset,
                 std::exchange(entry.is_slice, false) ? pitch : 0};
  return entry.place;
}

void MemoryPlan::FindLifetimes(const Graph& graph) {
  const int64_t alignment = graph.device().is_cpu() ? 64 : 256;
  for (int step = 0; const Node& node : graph.nodes()) {
    for (const Values* values : {&node.in, &node.out}) {
      for (const Value* value : *values) {
        const Value* root = PlaceOf(*value).root;
        Entry& entry = (*this)[root];
        if (root->producer == nullptr || entry.is_outside) continue;
        if (entry.lifetime < 0) {
          entry.lifetime = static_cast<int>(lifetimes_.size());
          lifetimes_.push_back(
              {step, step,
               Product({std::max<int64_t>(root->type.bytes() - 1, 0) / alignment + 1, alignment})});
        }
        lifetimes_[entry.lifetime].last = step;
      }
    }
    ++step;
  }
}

// The first output takes over the memory of an input that dies here.
bool MemoryPlan::Overwrite(const Node& node, int step) {
  if (node.out.empty() || !IsRoot(node.out[0])) return false;
  const Value* y = node.out[0];
  int& own = (*this)[y].lifetime;
  if (own < 0 || lifetimes_[own].first != step) return false;
  const auto lifetime_of = [&](const Value* value) { return (*this)[PlaceOf(*value).root].lifetime; };
  const auto may_overwrite = [&](int input) {
    const Value* x = node.in[input];
    return (node.schema->AllowsInPlace(input, 0) || node.facts.overwritable == input) && x->type == y->type &&
           PlaceOf(*x).root->type.bytes() == y->type.bytes();
  };
  for (int input = 0; input < node.in.size(); ++input) {
    const int dying = lifetime_of(node.in[input]);
    if (dying < 0 || lifetimes_[dying].last != step || !may_overwrite(input)) continue;
    const auto is_safe = [&](int other) {
      return lifetime_of(node.in[other]) != dying || may_overwrite(other);
    };
    if (!std::ranges::all_of(std::views::iota(0, static_cast<int>(node.in.size())), is_safe)) continue;
    lifetimes_[dying].last = lifetimes_[own].last;
    lifetimes_[std::exchange(own, dying)].bytes = 0;
    return true;
  }
  return false;
}

}  // namespace doppio::compiler
