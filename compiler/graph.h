// A straight stretch of a net in SSA form, with every type known. Passes rewrite it.
#pragma once

#include <deque>
#include <list>

#include "doppio/core/constant.h"
#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/core/workspace.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio::compiler {

// What the math layer needs at both ends of a dense tensor, in bytes.
inline constexpr int64_t kTensorAlignment = 16;

struct Node;

struct Value {
  int id;
  std::string name;  // of its blob; several values may have it
  TensorType type;
  Constant::Ptr constant{};
  Node* producer = nullptr;
  int uses = 0;  // by nodes, and as an output

  bool is_given = false;      // the workspace holds it under that name
  int origin = -1;            // the NetDef's operator that writes just this, if any
  bool is_reordered = false;  // but with the channels first

  // Its producer, if that gives nothing else and only one reader would miss it.
  Node* sole_producer() const;
};
using Values = SmallVector<Value*, 4>;

struct Node {
  std::shared_ptr<const OperatorDef> def;
  int index;  // in the NetDef
  const OperatorSchema* schema;
  std::shared_ptr<OperatorBase> op;
  Values in, out;
  Facts facts{};
  SmallVector<int, 2> host_inputs{};
  std::list<Node>::iterator place{};

  // Whether only the first output matters.
  bool gives_one() const;
};

class Graph {
 public:
  using Def = std::shared_ptr<const OperatorDef>;

  struct NamedOutput {
    std::string name;
    Value* value;
  };

  Graph(Workspace& workspace, Device device, bool has_fixed_sizes = true)
      : workspace_(workspace), device_(device), has_fixed_sizes_(has_fixed_sizes) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Workspace& workspace() const { return workspace_; }
  Device device() const { return device_; }
  bool has_fixed_sizes() const { return has_fixed_sizes_; }  // or else it must hold for others too
  const std::deque<Value>& values() const { return values_; }
  const std::list<Node>& nodes() const { return nodes_; }
  const Values& inputs() const { return inputs_; }
  const std::vector<NamedOutput>& outputs() const { return outputs_; }

  Value* AddInput(std::string name, TensorType type);
  Value* AddConstant(std::string name, Constant::Ptr constant);
  Value* AddFloats(std::string name, IntArrayRef dims, ArrayRef<double> numbers);  // one stands for all
  void AddOutput(std::string name, Value* value);

  // Adds an operator at the end. With `folds` its outputs are constants instead.
  Values Append(Def def, int index, Values in, bool folds = false);

  // Adds an operator with that many outputs in front of `next`. A single output is a constant if all inputs
  // are.
  Values Insert(Node& next, OperatorDef def, Values in, size_t outputs = 1);

  // The same, as the new producer of `value`.
  void Produce(Node& next, OperatorDef def, Values in, Value* value);

  // Another operator takes the node's place, and gives its first output.
  void Rewrite(Node& node, OperatorDef def, Values in);

  // The same, where the operator gives the outputs in another form, and `back` turns each into the old one.
  Values Wrap(Node& node, OperatorDef def, Values in, const OperatorDef& back);

  // One that is not registered takes the place of neighbouring nodes, and gives all that is read of theirs.
  void Collapse(ArrayRef<Node*> nodes, const std::string& type, std::shared_ptr<OperatorBase> op, Values in,
                Values out);

  // With every node that only it needed.
  void Remove(Node& node);

  // In order. `rewrite` may change its node and earlier ones. Gives how many calls returned true.
  int ForEachNode(c10::function_ref<bool(Node&)> rewrite);

  const Tensor& OnHost(const Value& constant);

  // What its constants were made from. A plan holds on to these, so that the next one finds them made.
  std::vector<std::shared_ptr<const void>> Ingredients() const;

 private:
  Value* NewValue(std::string name, TensorType type);
  Node Build(Def def, int index, Values in, bool folds);
  Node& Link(std::list<Node>::iterator next, Node node);
  Values Fold(const Node& node);

  Workspace& workspace_;
  Device device_;
  bool has_fixed_sizes_;
  std::deque<Value> values_;
  std::list<Node> nodes_;
  Values inputs_;
  std::vector<NamedOutput> outputs_;
  std::vector<std::shared_ptr<const void>> held_;
};

}  // namespace doppio::compiler
