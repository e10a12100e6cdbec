// Decides where each value of a graph lies: within another where that saves a copy, and else in the arena.
#pragma once

#include <unordered_set>

#include "doppio/compiler/arena.h"
#include "doppio/compiler/graph.h"
#include "doppio/compiler/options.h"

namespace doppio::compiler {

class MemoryPlan {
 public:
  struct Place {
    const Value* root;   // which lies within no other
    int64_t offset = 0;  // in bytes
    int64_t pitch = 0;   // as in an Input
  };

  // With `outputs_apart`, every output is a root.
  MemoryPlan(const Graph& graph, const CompileOptions& options, bool outputs_apart, CompileReport& report);

  const Place& PlaceOf(const Value& value) const { return values_[value.id].place; }

  // Null for a root that is an input, a constant, an output, or on another device.
  const Lifetime* InArena(const Value& root) const;

  const std::vector<Lifetime>& lifetimes() const { return lifetimes_; }
  ArenaSize arena_size() const { return arena_size_; }

  // Whether its outputs are where they belong without it.
  bool IsIdle(const Node& node) const { return idle_.contains(&node); }

 private:
  struct Entry {
    Place place;              // at first within the next larger value, which may not be a root
    bool is_slice = false;    // of that one's last axis
    bool is_outside = false;  // it must be a Tensor's first bytes
    bool takes_pitch = true;  // as far as all that read or write it are concerned
    int lifetime = -1;
  };

  Entry& operator[](const Value* value) { return values_[value->id]; }
  bool IsRoot(const Value* value) const { return PlaceOf(*value).root == value; }

  void NoteConstraints(const Graph& graph);
  void LinkViews(const Graph& graph, bool outputs_apart);
  int LinkParts(const Node& node, const Value* whole, int axis, const Values& parts);
  const Place& Resolve(const Value* value);
  void FindLifetimes(const Graph& graph);
  bool Overwrite(const Node& node, int step);

  std::vector<Entry> values_;
  std::vector<Lifetime> lifetimes_;
  std::unordered_set<const Node*> idle_;
  ArenaSize arena_size_;
};

}  // namespace doppio::compiler
