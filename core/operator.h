// The operator contract, and all that an operator's file needs. See docs/adding-an-operator.md.
#pragma once

#include <memory>
#include <string>

#include "doppio/core/arguments.h"
#include "doppio/core/gradient.h"
#include "doppio/core/indices.h"
#include "doppio/core/operand.h"
#include "doppio/core/schema.h"
#include "doppio/utils/backend.h"
#include "doppio/utils/scratch.h"

namespace doppio {

struct Facts;

// An operator lives in four phases, of which the constructor, from `const Arguments&`, is the first.
class OperatorBase {
 public:
  virtual ~OperatorBase() = default;

  // Checks the inputs and gives the outputs' types; those of optional outputs that the net lacks are dropped.
  // Nothing else checks types or shapes.
  virtual TensorTypes Infer(Inputs in) const = 0;

  // Of convolutions and matrix products, for `doppio inspect`. Infer has accepted the inputs.
  virtual double MultiplyAdds(Inputs /*in*/) const { return 0; }

  // Tells the compiler what it may rely on for these inputs, which Infer has accepted. Those that are
  // constant float32 vectors have their elements, on the host. An operator that states nothing is left as it
  // is.
  virtual void State(Inputs /*in*/, Facts& /*facts*/) const {}

  // These two are for executors; operators override their namesakes in Operator<Context>.
  virtual int64_t PrepareOn(DeviceContext& context, Inputs in, Outputs out) = 0;
  virtual void RunOn(DeviceContext& context, Inputs in, Outputs out) const = 0;
};

template <class Context>
class Operator : public OperatorBase {
 public:
  // Called after Infer, before the first Run on these types: picks algorithms, packs weights, and returns how
  // many bytes of the context's scratch Run needs. The outputs have no memory yet.
  virtual int64_t Prepare(Context& /*context*/, Inputs /*in*/, Outputs /*out*/) { return 0; }

  // Only queues work on the context. It does not allocate or wait, so it can be captured and replayed.
  virtual void Run(Context& context, Inputs in, Outputs out) const = 0;

  int64_t PrepareOn(DeviceContext& context, Inputs in, Outputs out) final {
    return Prepare(static_cast<Context&>(context), in, out);
  }
  void RunOn(DeviceContext& context, Inputs in, Outputs out) const final {
    Run(static_cast<Context&>(context), in, out);
  }
};

// An operator that takes its scratch as it goes. Prepare calls Work with a Scratch that only measures; Work
// then returns as soon as it has taken all that it needs, and before it queues anything.
template <class Context>
class ScratchOperator : public Operator<Context> {
 public:
  virtual void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const = 0;

  int64_t Prepare(Context& context, Inputs in, Outputs out) override {
    Scratch scratch;
    Work(context, scratch, in, out);
    return scratch.bytes();
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Scratch scratch(context);
    Work(context, scratch, in, out);
  }
};

// How many of `items` to take through scratch in one pass: what a CPU's cache holds, or keeps a GPU busy.
template <class Context>
int64_t ItemsInPass(int64_t items, int64_t item_bytes) {
  constexpr int64_t kPassBytes = Context::kDeviceType == DeviceType::CPU ? 2 << 20 : 64 << 20;
  return std::min(items, std::max<int64_t>(kPassBytes / std::max<int64_t>(item_bytes, 1), 1));
}

// Each device has a registry. An operator may have several engines there; a net's `engine` wishes choose
// among them, and otherwise the preferred one runs, or else the one without a name.
using OperatorFactory = std::unique_ptr<OperatorBase> (*)(const Arguments&);
enum class Engine : uint8_t { kOnRequest, kPreferred };
void RegisterOperator(DeviceType device, const std::string& type, const std::string& engine, Engine use,
                      OperatorFactory factory);

// Null if the device has no such operator. Its back end must be loaded, which making a context does.
std::unique_ptr<OperatorBase> CreateOperator(const OperatorDef& def, DeviceType device);

template <class Op>
bool RegisterForBackend(const char* type, const char* engine = "", Engine use = Engine::kOnRequest) {
  RegisterOperator(BackendContext::kDeviceType, type, engine, use,
                   [](const Arguments& arguments) -> std::unique_ptr<OperatorBase> {
                     if constexpr (std::is_constructible_v<Op, const Arguments&>) {
                       return std::make_unique<Op>(arguments);
                     } else {
                       return std::make_unique<Op>();
                     }
                   });
  return true;
}

// Schemas and gradients are registered by the CPU's build of a file alone.
inline constexpr bool kCompilingForHost = BackendContext::kDeviceType == DeviceType::CPU;

}  // namespace doppio

// In these macros, the class may be written in terms of `Context`.
#define DOPPIO_REGISTER(arguments, ...)                                        \
  [[maybe_unused]] static const bool C10_ANONYMOUS_VARIABLE(registered) = [] { \
    using Context [[maybe_unused]] = ::doppio::BackendContext;                 \
    return ::doppio::RegisterForBackend<__VA_ARGS__> arguments;                \
  }()

// Starts a schema, to be continued with OperatorSchema's methods.
#define DOPPIO_SCHEMA(type)                                                                \
  [[maybe_unused]] static const ::doppio::OperatorSchema* C10_ANONYMOUS_VARIABLE(schema) = \
      !::doppio::kCompilingForHost ? nullptr : &::doppio::OperatorSchema::Declare(#type)

// Registers an operator for every back end that compiles this file, and starts its schema.
#define DOPPIO_OPERATOR(type, ...)       \
  DOPPIO_REGISTER((#type), __VA_ARGS__); \
  DOPPIO_SCHEMA(type)

// Another name for an operator that stands earlier in the same file.
#define DOPPIO_SYNONYM(type, original) \
  DOPPIO_SCHEMA(type).RunsAs(#original).Doc("Another name for " #original ".")

// Registers another implementation. `use` is kOnRequest or kPreferred.
#define DOPPIO_ENGINE(type, engine, use, ...) \
  DOPPIO_REGISTER((#type, #engine, ::doppio::Engine::use), __VA_ARGS__)

// Followed by a function body, which fills in the GradientBuilder `g`.
#define DOPPIO_GRADIENT(type)                                                             \
  static void GradientOf##type(::doppio::GradientBuilder& g);                             \
  [[maybe_unused]] static const bool kHasGradient##type =                                 \
      ::doppio::kCompilingForHost && ::doppio::RegisterGradient(#type, GradientOf##type); \
  static void GradientOf##type(::doppio::GradientBuilder& g)
