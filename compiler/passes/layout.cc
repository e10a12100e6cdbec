// An operator that prefers NHWC is wrapped in transposes, and so is any that can follow suit and reads what
// such a transpose gives. It then reads the NHWC value itself, so the transposes between two of them go
// unused.
#include "doppio/compiler/definitions.h"
#include "doppio/compiler/passes.h"

namespace doppio::compiler {
namespace {

// The NHWC value that this one is a transpose of, if any.
Value* TwinOf(const Value* value) {
  const Node* producer = value->producer;
  return producer != nullptr && producer->facts.moves_channels_last == false ? producer->in[0] : nullptr;
}

class Reorderer {
 public:
  explicit Reorderer(Graph& graph) : graph_(graph) {}

  bool Move(Node& node) {
    const Facts& facts = node.facts;
    if (facts.moves_channels_last == true && TwinOf(node.in[0]) != nullptr) {
      graph_.Rewrite(node, DefOf("Copy"), {TwinOf(node.in[0])});
      return true;
    }
    if (!node.gives_one() && !facts.split_axis) return false;
    if (facts.order) return MoveOrdered(node);
    if (facts.joined_axis) return MoveAlong(node, *facts.joined_axis, node.in.size());
    if (facts.split_axis) return MoveAlong(node, *facts.split_axis, 1);
    return !facts.aligned.empty() && MovePointwise(node);
  }

 private:
  bool MoveOrdered(Node& node) {
    const Facts::Order& order = *node.facts.order;
    if (order.channels_last || (!order.prefers_last && TwinOf(node.in[0]) == nullptr)) return false;
    OperatorDef def = *node.def;
    SetArgument(def, "order").set_s("NHWC");
    return Replace(node, std::move(def), Moved(node, order.images));
  }

  bool MoveAlong(Node& node, int axis, size_t images) {
    if (std::none_of(node.in.begin(), node.in.begin() + images, TwinOf)) return false;
    OperatorDef def = *node.def;
    EraseArgument(def, "add_axis");
    SetArgument(def, "axis").set_i(axis == 0 ? 0 : axis == 1 ? node.in[0]->type.rank() - 1 : axis - 1);
    return Replace(node, std::move(def), Moved(node, images));
  }

  bool MovePointwise(Node& node) {
    const TensorType& y = node.out[0]->type;
    const auto leads = [&](const Value* value) {
      return TwinOf(value) != nullptr && value->type.dims == y.dims;
    };
    if (std::ranges::none_of(node.in, leads)) return false;
    std::vector<Dims> aligned;
    for (const Dims& dims : node.facts.aligned) aligned.push_back(WithRank(dims, y.rank()));
    const auto is_single = [&](const Value* value) {
      const bool stays_so = graph_.has_fixed_sizes() || value->constant != nullptr || value->type.rank() == 0;
      return stays_so && value->type.count() == 1 && value->type.rank() < y.rank();
    };
    for (size_t index = 0; index < aligned.size(); ++index) {
      const Value* value = node.in[index];
      if (value->constant == nullptr && !is_single(value) && value->type.dims != aligned[index]) return false;
    }
    Values in = node.in;
    for (size_t index = 0; index < in.size(); ++index) {
      if (is_single(in[index])) continue;
      if (in[index]->type.dims != aligned[index]) {
        OperatorDef reshape = DefOf("Reshape");
        SetArgument(reshape, "shape").mutable_ints()->Add(aligned[index].begin(), aligned[index].end());
        in[index] = graph_.Insert(node, reshape, {in[index]})[0];
      }
      in[index] = Moved(node, in[index]);
    }
    OperatorDef def = *node.def;
    EraseArgument(def, "broadcast");
    return Replace(node, std::move(def), in);
  }

  Value* Moved(Node& reader, Value* value) {
    if (Value* twin = TwinOf(value)) return twin;
    Value*& moved = moved_[value];
    if (moved == nullptr) moved = graph_.Insert(reader, DefOf("NCHW2NHWC"), {value})[0];
    return moved;
  }

  Values Moved(Node& node, size_t images) {
    Values in = node.in;
    for (size_t index = 0; index < images; ++index) in[index] = Moved(node, in[index]);
    return in;
  }

  bool Replace(Node& node, OperatorDef def, const Values& in) {
    for (Value* moved : graph_.Wrap(node, std::move(def), in, DefOf("NHWC2NCHW"))) moved->is_reordered = true;
    return true;
  }

  Graph& graph_;
  std::unordered_map<const Value*, Value*> moved_;
};

}  // namespace

int ChooseLayouts(Graph& graph) {
  Reorderer reorderer(graph);
  return graph.ForEachNode([&](Node& node) { return reorderer.Move(node); });
}

}  // namespace doppio::compiler
