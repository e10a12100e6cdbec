#include "doppio/compiler/piecewise.h"

#include <mutex>

#include "doppio/compiler/definitions.h"
#include "doppio/compiler/program.h"

namespace doppio::compiler {
namespace {

// Threads take whole pieces while there are enough, and then share the work of each that is left.
class PiecewiseOp final : public Operator<CPUContext> {
 public:
  // `steps` are the bytes in a piece of each input, and then of each output; 0 if it is seen whole.
  PiecewiseOp(const Program& whole_piece, int64_t whole_pieces, std::optional<Program> last_piece, Dims steps)
      : programs_(1, whole_piece),
        whole_pieces_(whole_pieces),
        last_piece_(std::move(last_piece)),
        steps_(std::move(steps)) {}

  TensorTypes Infer(Inputs /*in*/) const override { return {}; }

  int64_t Prepare(CPUContext& context, Inputs /*in*/, Outputs /*out*/) override {
    const Program first = programs_[0];
    programs_.resize(std::min<int64_t>(context.threads(), whole_pieces_), first);
    return Product({static_cast<int64_t>(programs_.size()), ThreadBytes()});
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    const int64_t threads = context.threads(), each = whole_pieces_ / threads, stride = ThreadBytes();
    char* memory = context.scratch<char>(static_cast<int64_t>(programs_.size()) * stride);
    const auto run = [&](int64_t thread, int team, int64_t begin, int64_t end) {
      CPUContext own(team);
      for (int64_t piece = begin; piece < end; ++piece)
        RunPiece(own, piece < whole_pieces_ ? programs_[thread] : *last_piece_, piece,
                 memory + thread * stride, in, out);
    };
    std::mutex mutex;
    std::exception_ptr failure;
    context.ParallelFor(each > 0 ? threads : 0, CPUContext::kWorthAThread, [&](int64_t begin, int64_t end) {
      try {
        for (int64_t thread = begin; thread < end; ++thread)
          run(thread, 1, thread * each, (thread + 1) * each);
      } catch (...) {
        const std::lock_guard lock(mutex);
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
    run(0, context.threads(), threads * each, whole_pieces_ + (last_piece_ ? 1 : 0));
  }

 private:
  static int64_t BytesOf(const Program& program) {
    return program.arena_bytes() + RoundUp<int64_t>(program.scratch_bytes(), 256);
  }

  int64_t ThreadBytes() const {
    int64_t bytes = std::max(BytesOf(programs_[0]), last_piece_ ? BytesOf(*last_piece_) : 0);
    for (const int64_t step : steps_) bytes += step % kTensorAlignment != 0 ? RoundUp<int64_t>(step, 256) : 0;
    return bytes;
  }

  // A piece that is not aligned where it lies goes through the thread's memory.
  void RunPiece(CPUContext& context, Program& program, int64_t piece, char* memory, Inputs in,
                Outputs out) const {
    context.LendScratch(memory + program.arena_bytes(), program.scratch_bytes());
    char* spare = memory + BytesOf(program);
    const auto place_of = [&](size_t index) {
      const bool is_input = index < in.size();
      const int64_t offset = piece * steps_[index];
      char* whole =
          is_input ? const_cast<char*>(in[index].data<char>()) : out[index - in.size()].data<char>();
      const int64_t bytes = is_input ? in[index].bytes() : out[index - in.size()].bytes();
      return std::pair(whole + offset, std::min(steps_[index], bytes - offset));
    };
    for (size_t index = 0; index < steps_.size(); ++index) {
      const auto [place, bytes] = place_of(index);
      const bool is_aligned = steps_[index] % kTensorAlignment == 0;
      program.outside()[index] =
          is_aligned ? place : std::exchange(spare, spare + RoundUp<int64_t>(steps_[index], 256));
      if (!is_aligned && index < in.size()) context.Copy(program.outside()[index], place, bytes);
    }
    program.Run(context, memory, nullptr);
    for (size_t index = in.size(); index < steps_.size(); ++index) {
      if (steps_[index] % kTensorAlignment == 0) continue;
      const auto [place, bytes] = place_of(index);
      context.Copy(place, program.outside()[index], bytes);
    }
  }

  mutable std::vector<Program> programs_;  // for each thread, as a run sets their pointers
  int64_t whole_pieces_;
  mutable std::optional<Program> last_piece_;
  Dims steps_;
};

class Region {
 public:
  Region(ArrayRef<Node*> nodes, const Pieces& pieces) : nodes_(nodes), pieces_(pieces) {
    std::unordered_map<const Value*, int> uses_inside;
    for (const Node* node : nodes) {
      for (Value* value : node->in) {
        if (!uses_inside.contains(value))
          (value->constant != nullptr && StepOf(*value) == 0 ? constants_ : in).push_back(value);
        ++uses_inside[value];
      }
      for (const Value* value : node->out) uses_inside[value] = 0;
    }
    for (const Node* node : nodes)
      std::ranges::copy_if(node->out, std::back_inserter(out),
                           [&](const Value* value) { return value->uses > uses_inside[value]; });
  }

  int64_t StepOf(const Value& value) const {
    const int64_t count = Product(pieces_.dims_of(value, pieces_.rows_in_piece));
    return count == value.type.count() ? 0 : count * SizeOf(value.type.dtype);
  }

  Program Compile(const Graph& outer, int64_t rows, const CompileOptions& options,
                  CompileReport& report) const {
    Graph graph(outer.workspace(), outer.device());
    std::unordered_map<const Value*, Value*> inner;
    for (const Value* value : in) inner[value] = graph.AddInput(value->name, value->type);
    for (const Value* value : constants_) inner[value] = graph.AddConstant(value->name, value->constant);
    for (const auto& [value, twin] : inner) twin->type.dims = pieces_.dims_of(*value, rows);
    for (const Node* node : nodes_) {
      Values read;
      for (const Value* value : node->in) read.push_back(inner[value]);
      const auto def = std::make_shared<OperatorDef>(*node->def);
      if (pieces_.aligns) EraseArgument(*def, "broadcast");
      const auto append = [&] { return graph.Append(def, node->index, read); };
      for (size_t index = 0;
           Value * value : Within([&] { return Activity(node->index, *def).Describe(); }, append)) {
        value->name = node->out[index]->name;
        inner[node->out[index++]] = value;
      }
    }
    for (const Value* value : out) graph.AddOutput(value->name, inner[value]);
    return {graph, options, report, Program::Role::kPiece};
  }

  Values in, out;

 private:
  ArrayRef<Node*> nodes_;
  const Pieces& pieces_;
  Values constants_;
};

}  // namespace

std::vector<Stretch> Stretches(Graph& graph, int64_t (*key_of)(const Node&)) {
  std::vector<Stretch> stretches;
  int64_t last = 0;
  graph.ForEachNode([&](Node& node) {
    const int64_t key = key_of(node);
    if (key != 0 && key != last) stretches.push_back({key});
    if (key != 0) stretches.back().nodes.push_back(&node);
    last = key;
    return false;
  });
  return stretches;
}

void RunInPieces(Graph& graph, ArrayRef<Node*> nodes, const Pieces& pieces, const CompileOptions& options,
                 CompileReport& report) {
  const Region region(nodes, pieces);
  Dims steps;
  for (const Values* values : {&region.in, &region.out}) {
    for (const Value* value : *values) steps.push_back(region.StepOf(*value));
  }
  CompileReport of_piece{.operators = -1}, of_last;  // the node that runs them does not count
  std::optional<Program> last_piece;
  if (const int64_t rest = pieces.rows % pieces.rows_in_piece; rest > 0)
    last_piece = region.Compile(graph, rest, options, of_last);
  auto op = std::make_shared<PiecewiseOp>(region.Compile(graph, pieces.rows_in_piece, options, of_piece),
                                          pieces.rows / pieces.rows_in_piece, std::move(last_piece),
                                          std::move(steps));
  report.Add(of_piece);
  graph.Collapse(nodes, pieces.name, std::move(op), region.in, region.out);
}

}  // namespace doppio::compiler
