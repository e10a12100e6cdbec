// Times the compiler itself: what an operator costs beyond its work and, given a model, how long compiling
// takes.
#include <chrono>

#include "doppio/compiler/predictor.h"
#include "doppio/core/net_audit.h"

namespace doppio {
namespace {

double BestMilliseconds(int runs, const std::function<void()>& body) {
  double best = INFINITY;
  while (runs-- > 0) {
    const auto start = std::chrono::steady_clock::now();
    body();
    best = std::min(
        best, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

// None of its operators fuses with another.
NetDef TinyNet(int operators) {
  NetDef net;
  for (int index = 0; index < operators; ++index) {
    OperatorDef& op = *net.add_op();
    op.set_type(std::array{"Sigmoid", "Add", "Abs", "Mul", "Relu"}[index % 5]);
    op.add_input(index == 0 ? "x" : std::to_string(index - 1));
    if (index % 5 % 2 == 1) op.add_input("x");
    op.add_output(std::to_string(index));
  }
  return net;
}

void TimeTinyOperators() {
  constexpr int kOperators = 1000, kCalls = 1000;
  const Tensor x = Tensor::Of<float>({2, 2}, {1, 2, 3, 4});
  Workspace workspace(1);
  workspace.Feed("x", x);
  Net plain(TinyNet(kOperators), workspace);
  const double plain_ms = BestMilliseconds(200, [&] { plain.Run(); });
  CompiledNet compiled(TinyNet(kOperators), workspace, {{"x"}});
  fmt::print("a tiny operator: {:.0f} ns compiled, {:.0f} ns plain\n",
             BestMilliseconds(200, [&] { compiled.Run(); }) * 1e6 / kOperators, plain_ms * 1e6 / kOperators);
  Predictor predictor(SavedModel{TinyNet(1)});
  const double calls_ms = BestMilliseconds(20, [&] {
    for (int call = 0; call < kCalls; ++call) predictor.Run({{"x", x}});
  });
  fmt::print("a call of a Predictor: {:.0f} ns\n", calls_ms * 1e6 / kCalls);
}

// The net that many times over, with blobs of their own for what it writes.
NetDef Repeated(const NetDef& net, int times) {
  NetDef all;
  for (int copy = 0; copy < times; ++copy) {
    std::set<std::string> written;
    const auto own = [&](const std::string& name) {
      return written.contains(name) ? fmt::format("{}/{}", copy, name) : name;
    };
    for (OperatorDef op : net.op()) {
      for (std::string& name : *op.mutable_input()) name = own(name);
      for (std::string& name : *op.mutable_output()) name = own(*written.insert(name).first);
      *all.add_op() = op;
    }
    for (const std::string& name : DefaultOutputs(net)) all.add_external_output(own(name));
  }
  return all;
}

// Compiling is the time from the constructor to the end of the first run, less that of a later run. Another
// net holds the packed weights meanwhile.
void TimeCompiling(const SavedModel& model, const NamedTensors& inputs) {
  Workspace workspace;
  for (const auto& [name, tensor] : model.parameters) workspace.Feed(name, tensor);
  workspace.RunNetOnce(model.init);
  Signature signature;
  for (const auto& [name, tensor] : inputs) {
    workspace.Feed(name, tensor);
    signature.inputs.push_back(name);
  }
  for (const int times : {1, 10}) {
    const NetDef def = Repeated(model.net, times);
    CompiledNet warm(def, workspace, signature);
    const double run = BestMilliseconds(5, [&] { warm.Run(); });
    const double first = BestMilliseconds(5, [&] { CompiledNet(def, workspace, signature).Run(); });
    const CompileReport report = warm.report();
    fmt::print("{} operators: compiled in {:.1f} ms; the arena is {:.3f} times the live tensors\n",
               def.op_size(), first - run,
               static_cast<double>(report.arena_bytes) / static_cast<double>(report.live_bytes));
  }
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) try {
  if (argc != 1 && argc != 4) {
    std::fputs("usage: compiler_bench [NET INIT INPUTS.pb]    # a net without nested ones\n", stderr);
    return 2;
  }
  argc == 1 ? doppio::TimeTinyOperators()
            : doppio::TimeCompiling(doppio::ReadModel(argv[1], argv[2]), doppio::ReadTensors(argv[3]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "compiler_bench: %s\n", error.what());
  return 1;
}
