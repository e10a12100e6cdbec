// A graph that is ready to run: prepared operators, and a place for each of their operands.
#pragma once

#include "doppio/compiler/graph.h"
#include "doppio/compiler/options.h"
#include "doppio/compiler/replay.h"
#include "doppio/core/executor.h"

namespace doppio::compiler {

// Copies share the operators, and may run side by side if those only compute.
class Program {
 public:
  enum class Role : uint8_t {
    kSegment,
    kFallback,  // a segment that was meant for a GPU
    kPiece,     // each output has a buffer of its own
  };

  // Memory that the caller provides for outputs.
  struct Buffer {
    TensorType type;
    Device device;
  };

  // An output is the first bytes of something outside, or else a constant.
  struct Result {
    TensorType type;
    int outside = -1;
    Tensor constant{};
  };

  Program(Graph& graph, const CompileOptions& options, CompileReport& report, Role role);

  int64_t arena_bytes() const { return code_->arena_bytes; }
  int64_t scratch_bytes() const { return code_->scratch_bytes; }
  const std::vector<Buffer>& buffers() const { return code_->buffers; }
  const std::vector<Result>& results() const { return code_->results; }

  // To be set before a run: where the graph's inputs are, and then the buffers.
  std::vector<void*>& outside() { return outside_; }

  // The context must have the scratch.
  void Run(DeviceContext& context, void* arena, Observer* observer);

 private:
  struct Range {
    size_t first, size;
  };

  // Which of the NetDef's blobs an output is.
  struct Origin {
    std::string name;
    int index;
    bool is_reordered;
  };

  struct Instruction {
    std::shared_ptr<OperatorBase> op;
    Graph::Def def;  // holds the names in the inputs
    Activity activity;
    Range in, out;
    bool checks_indices;
    std::vector<Origin> origins{};
    std::vector<Range> poisoned{};  // bytes of the arena, beforehand
  };

  struct Binding {
    size_t operand;
    bool is_output;
    int outside;  // or the arena, if negative
    int64_t offset;
  };

  struct Code {
    std::vector<Instruction> instructions;
    std::vector<Binding> in_arena, elsewhere;
    std::vector<Buffer> buffers;
    std::vector<Result> results;
    std::vector<std::shared_ptr<const void>> held;
    int64_t arena_bytes = 0;
    int64_t scratch_bytes = 0;
    bool is_replayed = false;
    bool checks_indices = false;
  };

  class Builder;

  void Bind(const std::vector<Binding>& bindings);
  bool Replay(DeviceContext& context);
  void Execute(const Instruction& instruction, DeviceContext& context, bool checks = true);
  void Watch(const Instruction& instruction, DeviceContext& context, Observer* observer);

  std::shared_ptr<const Code> code_;
  std::vector<Input> in_;
  std::vector<Output> out_;
  std::vector<void*> outside_;
  void* arena_ = nullptr;
  Replays replays_;
};

}  // namespace doppio::compiler
