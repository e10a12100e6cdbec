#include "doppio/compiler/program.h"

#include "doppio/compiler/memory_plan.h"
#include "doppio/core/step.h"
#include "doppio/utils/math/copy.h"

namespace doppio::compiler {
namespace {

Graph::Def Labelled(const Node& node) {
  const auto def = std::make_shared<OperatorDef>();
  def->set_type(node.def->type());
  for (const Value* value : node.in) def->add_input(value->name);
  for (const Value* value : node.out) def->add_output(value->name);
  return def;
}

// Dense, on the host, and with its channels where the NetDef has them.
Tensor Fetch(DeviceContext& context, const Output& output, bool is_reordered) {
  CPUContext host(1);
  Tensor tensor(output);
  if (output.pitch == 0) {
    context.Copy(tensor.mutable_raw_data(), output.pointer, output.bytes());
  } else {
    const int64_t size = SizeOf(output.dtype), row = output.dims.back() * size, rows = output.bytes() / row;
    Tensor span({ScalarType::Byte, {(rows - 1) * output.pitch * size + row}});
    context.Copy(span.mutable_raw_data(), output.pointer, span.count());
    context.Synchronize();
    math::CopyMatrix(host, rows, row, span.raw_data(), output.pitch * size, tensor.mutable_raw_data(), row);
  }
  context.Synchronize();
  if (!is_reordered) return tensor;
  TensorType type = output;
  std::rotate(type.dims.begin() + 1, type.dims.end() - 1, type.dims.end());
  Tensor moved(type);
  math::Transpose(host, {type.dims[0], type.count(2, type.rank()), type.dims[1]}, {0, 2, 1},
                  {tensor.raw_data(), type.dtype}, {moved.mutable_raw_data(), type.dtype});
  return moved;
}

}  // namespace

class Program::Builder {
 public:
  Builder(Program& program, Code& code, Graph& graph, const MemoryPlan& memory)
      : program_(program), code_(code), graph_(graph), memory_(memory) {
    for (const Value* input : graph.inputs()) outside_.emplace(input, outside_.size());
  }

  void AddResult(const Value& value) {
    const Value& root = *memory_.PlaceOf(value).root;
    if (root.constant == nullptr) return code_.results.push_back({value.type, Outside(root)});
    code_.held.push_back(root.constant);
    code_.results.push_back({value.type, -1, root.constant->Keep(graph_.workspace()).View(value.type)});
  }

  Instruction& Add(const Node& node) {
    const Graph::Def def = Labelled(node);
    Instruction instruction{node.op,
                            def,
                            {node.index, *def},
                            {program_.in_.size(), node.in.size()},
                            {program_.out_.size(), node.out.size()},
                            node.schema->checks_indices(node.in.size())};
    instruction.activity.device = graph_.device();
    for (int index = 0; const Value* value : node.in) {
      Bind(*value, program_.in_.size(), false);
      program_.in_.push_back({value->type, def->input(index++), nullptr, memory_.PlaceOf(*value).pitch});
    }
    for (const Value* value : node.out) {
      Bind(*value, program_.out_.size(), true);
      program_.out_.push_back({value->type, nullptr, nullptr, memory_.PlaceOf(*value).pitch});
      instruction.origins.push_back({value->name, value->origin, value->is_reordered});
    }
    Within([&] { return instruction.activity.Describe(); }, [&] { Prepare(node, instruction); });
    return code_.instructions.emplace_back(std::move(instruction));
  }

  size_t outside_count() const { return outside_.size(); }

 private:
  int Outside(const Value& root) {
    const auto [entry, is_new] = outside_.emplace(&root, outside_.size());
    if (is_new) {
      const Node& producer = *root.producer;
      const auto index = static_cast<int>(std::ranges::find(producer.out, &root) - producer.out.begin());
      code_.buffers.push_back({root.type, producer.schema->IsHostOutput(index) ? kHost : graph_.device()});
    }
    return entry->second;
  }

  void Bind(const Value& value, size_t operand, bool is_output) {
    const MemoryPlan::Place& place = memory_.PlaceOf(value);
    if (const Lifetime* lifetime = memory_.InArena(*place.root)) {
      code_.in_arena.push_back({operand, is_output, -1, lifetime->offset + place.offset});
    } else if (place.root->constant == nullptr) {
      code_.elsewhere.push_back({operand, is_output, Outside(*place.root), place.offset});
    }
  }

  void* PointerInto(const Constant::Ptr& constant, int64_t offset) {
    code_.held.push_back(constant);
    return static_cast<char*>(const_cast<void*>(constant->Keep(graph_.workspace()).raw_data())) + offset;
  }

  // Weights get a pointer only if the operator has not packed them, so those that were folded need not be
  // kept.
  void Prepare(const Node& node, const Instruction& instruction) {
    Input* in = program_.in_.data() + instruction.in.first;
    Output* out = program_.out_.data() + instruction.out.first;
    SmallVector<ConstantSource, 6> sources(node.in.size());
    for (int index = 0; index < node.in.size(); ++index) {
      const MemoryPlan::Place& place = memory_.PlaceOf(*node.in[index]);
      if (place.root->constant == nullptr) continue;
      const bool on_host = std::ranges::count(node.host_inputs, index) > 0;
      const Constant::Ptr constant = Constant::On(on_host ? kHost : graph_.device(), place.root->constant);
      if (place.root == node.in[index]) {
        sources[index] = {constant, &graph_.workspace()};
        in[index].source = &sources[index];
      }
      const bool are_weights = index == 1 && node.facts.product && in[index].source != nullptr;
      if (!are_weights) in[index].pointer = PointerInto(constant, place.offset);
    }
    for (int index = 0; index < node.out.size(); ++index) {
      const MemoryPlan::Place& place = memory_.PlaceOf(*node.out[index]);
      if (place.root->constant != nullptr)
        out[index].pointer = PointerInto(Constant::On(graph_.device(), place.root->constant), place.offset);
    }
    const int64_t scratch = node.op->PrepareOn(graph_.workspace().context(graph_.device()),
                                               {in, node.in.size()}, {out, node.out.size()});
    code_.scratch_bytes = std::max(code_.scratch_bytes, scratch);
    for (int index = 0; index < node.in.size(); ++index) {
      if (std::exchange(in[index].source, nullptr) == nullptr || in[index].pointer != nullptr) continue;
      code_.held.push_back(sources[index].constant);
      if (!sources[index].was_packed) in[index].pointer = PointerInto(sources[index].constant, 0);
    }
  }

  Program& program_;
  Code& code_;
  Graph& graph_;
  const MemoryPlan& memory_;
  std::unordered_map<const Value*, int> outside_;
};

Program::Program(Graph& graph, const CompileOptions& options, CompileReport& report, Role role) {
  const MemoryPlan memory(graph, options, role == Role::kPiece, report);
  const auto code = std::make_shared<Code>();
  Builder builder(*this, *code, graph, memory);
  for (const Graph::NamedOutput& output : graph.outputs()) builder.AddResult(*output.value);
  std::vector<std::vector<Range>> born(graph.nodes().size());
  for (const Lifetime& lifetime : memory.lifetimes()) {
    if (options.poisons_arena)
      born[lifetime.first].push_back({size_t(lifetime.offset), size_t(lifetime.bytes)});
  }
  for (size_t step = 0; const Node& node : graph.nodes()) {
    if (!memory.IsIdle(node)) {
      Instruction& instruction = builder.Add(node);
      instruction.activity.fell_back_to_host = role == Role::kFallback;
      instruction.poisoned = born[step];
    }
    ++step;
  }
  std::ranges::move(graph.Ingredients(), std::back_inserter(code->held));
  code->arena_bytes = RoundUp<int64_t>(memory.arena_size().bytes, 256);
  // What the host writes, a replay would leave out.
  const auto is_on_host = [](const Buffer& buffer) { return buffer.device.is_cpu(); };
  code->is_replayed = !graph.device().is_cpu() && options.Runs("replay") && !options.poisons_arena &&
                      code->instructions.size() > 1 && std::ranges::none_of(code->buffers, is_on_host);
  code->checks_indices = std::ranges::any_of(code->instructions, &Instruction::checks_indices);
  report.changes("replay") += code->is_replayed ? std::ssize(code->instructions) : 0;
  report.operators += static_cast<int64_t>(code->instructions.size());
  report.arena_bytes += memory.arena_size().bytes;
  report.live_bytes += memory.arena_size().live_bytes;
  outside_.resize(builder.outside_count());
  code_ = code;
}

void Program::Bind(const std::vector<Binding>& bindings) {
  for (const Binding& binding : bindings) {
    void* pointer =
        static_cast<char*>(binding.outside >= 0 ? outside_[binding.outside] : arena_) + binding.offset;
    if (binding.is_output) {
      out_[binding.operand].pointer = pointer;
    } else {
      in_[binding.operand].pointer = pointer;
    }
  }
}

void Program::Run(DeviceContext& context, void* arena, Observer* observer) {
  if (std::exchange(arena_, arena) != arena) Bind(code_->in_arena);
  Bind(code_->elsewhere);
  if (code_->is_replayed && observer == nullptr && Replay(context)) return;
  for (const Instruction& instruction : code_->instructions) {
    if (observer != nullptr || !instruction.poisoned.empty()) [[unlikely]] {
      Watch(instruction, context, observer);
    } else {
      Execute(instruction, context);
    }
  }
}

// Indices are checked once, at the end. After a bad one, a run without the replay finds whose it was.
bool Program::Replay(DeviceContext& context) {
  const auto work = [&] {
    for (const Instruction& instruction : code_->instructions)
      Execute(instruction, context, /*checks=*/false);
  };
  if (!replays_.Queue(context, outside_, arena_, work)) return false;
  if (!code_->checks_indices) return true;
  context.Synchronize();
  return std::exchange(*context.index_fault(), {}).kind == IndexFault::kNone;
}

void Program::Execute(const Instruction& instruction, DeviceContext& context, bool checks) {
  const Inputs in(in_.data() + instruction.in.first, instruction.in.size);
  const Outputs out(out_.data() + instruction.out.first, instruction.out.size);
  Within([&] { return instruction.activity.Describe(); },
         [&] {
           checks&& instruction.checks_indices ? RunChecked(*instruction.op, context, in, out)
                                               : instruction.op->RunOn(context, in, out);
         });
}

void Program::Watch(const Instruction& instruction, DeviceContext& context, Observer* observer) {
  for (const auto [offset, bytes] : instruction.poisoned)
    context.Copy(static_cast<char*>(arena_) + offset, std::string(bytes, '\xff').data(),
                 static_cast<int64_t>(bytes));
  if (observer == nullptr) return Execute(instruction, context);
  observer->Begin(instruction.activity);
  Execute(instruction, context);
  for (size_t index = instruction.out.first; const Origin& origin : instruction.origins) {
    const Output& output = out_[index++];
    if (observer->wants_results() && origin.index >= 0)
      observer->See(origin.index, origin.name, Fetch(context, output, origin.is_reordered));
  }
  observer->End(instruction.activity);
}

}  // namespace doppio::compiler
