#include "doppio/compiler/graph.h"

#include "doppio/core/step.h"

namespace doppio::compiler {
namespace {

bool IsFloatVector(const TensorType& type) {
  constexpr int64_t kMostChannels = 1 << 16;
  const int64_t count = type.count();
  return type.dtype == ScalarType::Float && count <= kMostChannels &&
         (count == 1 || std::ranges::count(type.dims, count) > 0);
}

std::vector<Constant::Ptr> ConstantsOf(const Values& values) {
  std::vector<Constant::Ptr> constants;
  for (const Value* value : values) constants.push_back(value->constant);
  return constants;
}

// Constants are folded by running the real operator.
std::vector<Tensor> RunAlone(const OperatorDef& def, ArrayRef<Tensor> inputs, Workspace& workspace,
                             Device device) {
  const std::unique_ptr<Workspace> scope = workspace.NewScope({});
  for (int index = 0; index < inputs.size(); ++index) scope->Feed(def.input(index), inputs[index]);
  CreateStep(def, *scope, {device})->Run();
  workspace.Synchronize();
  std::vector<Tensor> results;
  for (const std::string& name : def.output()) results.push_back(scope->Get(name));
  return results;
}

Graph::Def WithBlobs(OperatorDef def, const Values& in, size_t outputs) {
  def.clear_input();
  def.clear_output();
  for (int index = 0; index < in.size(); ++index) def.add_input(std::to_string(index));
  while (def.output_size() < outputs) def.add_output(fmt::format("output {}", def.output_size()));
  return std::make_shared<const OperatorDef>(std::move(def));
}

}  // namespace

Node* Value::sole_producer() const {
  return uses == 1 && producer != nullptr && producer->out[0] == this && producer->gives_one() ? producer
                                                                                               : nullptr;
}

bool Node::gives_one() const {
  const auto is_unused = [](const Value* value) { return value->uses == 0; };
  return out.size() == 1 ||
         (facts.has_optional_outputs && std::all_of(out.begin() + 1, out.end(), is_unused));
}

Value* Graph::NewValue(std::string name, TensorType type) {
  return &values_.emplace_back(Value{static_cast<int>(values_.size()), std::move(name), std::move(type)});
}

Value* Graph::AddInput(std::string name, TensorType type) {
  return inputs_.emplace_back(NewValue(std::move(name), std::move(type)));
}

Value* Graph::AddConstant(std::string name, Constant::Ptr constant) {
  Value* value = NewValue(std::move(name), constant->type());
  value->constant = std::move(constant);
  return value;
}

Value* Graph::AddFloats(std::string name, IntArrayRef dims, ArrayRef<double> numbers) {
  Tensor tensor({ScalarType::Float, Dims(dims)});
  auto* elements = tensor.mutable_data<float>();
  if (numbers.size() == 1) {
    std::fill_n(elements, tensor.count(), static_cast<float>(numbers[0]));
  } else {
    std::ranges::copy(numbers, elements);
  }
  return AddConstant(std::move(name), Constant::Like(tensor));
}

void Graph::AddOutput(std::string name, Value* value) {
  ++value->uses;
  outputs_.push_back({std::move(name), value});
}

const Tensor& Graph::OnHost(const Value& constant) {
  const Constant::Ptr copy = Constant::On(kHost, constant.constant);
  if (copy != constant.constant) held_.push_back(copy);
  return copy->Keep(workspace_);
}

Node Graph::Build(Def def, int index, Values in, bool folds) {
  const OperatorDef& op = *def;
  const OperatorSchema& schema = OperatorSchema::Get(op.type());
  Node node{std::move(def), index, &schema, CreateOperator(op, device_.type()), std::move(in)};
  const Arguments arguments(op);
  SmallVector<Input, 6> inputs;
  for (int place = 0; const Value* value : node.in) {
    const bool on_host = schema.IsHostInput(place, arguments);
    if (on_host) node.host_inputs.push_back(place);
    const bool is_read = (!folds && IsFloatVector(value->type)) || on_host || schema.IsInspectedInput(place);
    inputs.push_back({value->type, op.input(place++),
                      value->constant != nullptr && is_read ? OnHost(*value).raw_data() : nullptr});
  }
  for (int place = 0; TensorType & type : InferOutputs(*node.op, schema, inputs, op.output_size()))
    node.out.push_back(NewValue(op.output(place++), std::move(type)));
  if (!folds && node.out[0]->type.count() > 0) node.op->State(inputs, node.facts);
  return node;
}

Node& Graph::Link(std::list<Node>::iterator next, Node node) {
  const auto place = nodes_.insert(next, std::move(node));
  place->place = place;
  for (Value* value : place->in) ++value->uses;
  for (Value* value : place->out) value->producer = &*place;
  return *place;
}

Values Graph::Fold(const Node& node) {
  if (node.schema->measures()) {
    SmallVector<Input, 2> in;
    for (const Value* value : node.in) in.push_back({value->type, value->name});
    Tensor result(node.out[0]->type);
    const Output out{result.type(), result.mutable_raw_data()};
    node.op->RunOn(workspace_.context(device_), in, Outputs(&out, 1));
    node.out[0]->constant = Constant::Like(result);
    return node.out;
  }
  const std::vector<Constant::Ptr> sources = ConstantsOf(node.in);
  const std::string recipe = "through " + node.def->SerializeAsString();
  if (node.out.size() == 1) {
    // Not yet, so that weights which are only packed, and the steps of a long chain, need never be kept.
    const auto make = [def = node.def, index = node.index, device = device_](ArrayRef<Tensor> inputs,
                                                                             Workspace& workspace) {
      return Within([&] { return Activity(index, *def).Describe(); },
                    [&] { return RunAlone(*def, inputs, workspace, device)[0]; });
    };
    node.out[0]->constant = Constant::Derive(sources, recipe, node.out[0]->type, device_, make);
    return node.out;
  }
  const auto results = Shared<std::vector<Tensor>>(
      fmt::format("{}all on {}, {}", Constant::NamesOf(sources), device_.str(), recipe), [&] {
        std::vector<Tensor> inputs;
        for (const Constant::Ptr& source : sources) inputs.push_back(source->Compute(workspace_));
        return RunAlone(*node.def, inputs, workspace_, device_);
      });
  held_.push_back(results);
  for (size_t index = 0; index < node.out.size(); ++index)
    node.out[index]->constant = Constant::Of((*results)[index]);
  return node.out;
}

Values Graph::Append(Def def, int index, Values in, bool folds) {
  Node node = Build(std::move(def), index, std::move(in), folds);
  return folds ? Fold(node) : Link(nodes_.end(), std::move(node)).out;
}

Values Graph::Insert(Node& next, OperatorDef def, Values in, size_t outputs) {
  const bool folds =
      outputs == 1 && std::ranges::all_of(in, [](const Value* value) { return value->constant != nullptr; });
  Node node = Build(WithBlobs(std::move(def), in, outputs), next.index, in, folds);
  for (Value* value : node.out) value->name = in[0]->name;
  return folds ? Fold(node) : Link(next.place, std::move(node)).out;
}

void Graph::Produce(Node& next, OperatorDef def, Values in, Value* value) {
  Def named = WithBlobs(std::move(def), in, 1);
  Node node = Build(std::move(named), next.index, std::move(in), /*folds=*/false);
  Enforce(node.out[0]->type == value->type, "the compiler made {} {}, where it must be {}",
          Quoted{value->name}, node.out[0]->type, value->type);
  node.out[0] = value;
  Link(next.place, std::move(node));
}

void Graph::Rewrite(Node& node, OperatorDef def, Values in) {
  Produce(node, std::move(def), std::move(in), node.out[0]);
  Remove(node);
}

Values Graph::Wrap(Node& node, OperatorDef def, Values in, const OperatorDef& back) {
  Values inner = Insert(node, std::move(def), std::move(in), node.gives_one() ? 1 : node.out.size());
  for (size_t index = 0; index < inner.size(); ++index) {
    Value* old = node.out[index];
    inner[index]->name = old->name;
    inner[index]->origin = std::exchange(old->origin, -1);
    inner[index]->is_reordered = old->is_reordered;
    if (old->uses > 0) Produce(node, back, {inner[index]}, old);
  }
  Remove(node);
  return inner;
}

void Graph::Collapse(ArrayRef<Node*> nodes, const std::string& type, std::shared_ptr<OperatorBase> op,
                     Values in, Values out) {
  static const OperatorSchema kNoFacts;
  OperatorDef def;
  def.set_type(type);
  const Def named = WithBlobs(def, in, out.size());
  Link(nodes[0]->place,
       {named, nodes.back()->index, &kNoFacts, std::move(op), std::move(in), std::move(out)});
  for (Node* node : nodes) {
    for (Value* value : node->in) --value->uses;
    for (Value* value : node->out) value->producer = value->producer == node ? nullptr : value->producer;
    nodes_.erase(node->place);
  }
}

void Graph::Remove(Node& node) {
  const auto is_needed = [](const Node& producer) {
    return std::ranges::any_of(producer.out, [](const Value* value) { return value->uses > 0; });
  };
  for (SmallVector<Node*, 8> doomed = {&node}; !doomed.empty();) {
    Node* next = doomed.pop_back_val();
    for (Value* value : next->out) value->producer = value->producer == next ? nullptr : value->producer;
    for (Value* value : next->in) {
      if (--value->uses == 0 && value->producer != nullptr && !is_needed(*value->producer))
        doomed.push_back(value->producer);
    }
    nodes_.erase(next->place);
  }
}

int Graph::ForEachNode(c10::function_ref<bool(Node&)> rewrite) {
  int changes = 0;
  for (auto next = nodes_.begin(); next != nodes_.end();) changes += rewrite(*next++) ? 1 : 0;
  return changes;
}

std::vector<std::shared_ptr<const void>> Graph::Ingredients() const {
  std::vector<std::shared_ptr<const void>> all = held_;
  for (const Value& value : values_) {
    if (value.constant != nullptr) all.push_back(value.constant);
  }
  return all;
}

}  // namespace doppio::compiler
