#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/executor.h"
#include "doppio/core/operand.h"

namespace doppio {

class DeviceOption;
class OperatorBase;
class OperatorSchema;

// Decides where and how operators run.
struct Placement {
  std::optional<Device> forced;  // overrides every saved option
  Device inherited = kHost;      // for operators without one
  std::optional<uint32_t> random_seed;

  // Builds the nets that operators hold. Without it they are plain.
  std::function<std::unique_ptr<Executor>(const NetDef&, Workspace&, const Placement&)> build_nested{};

  Device device() const { return forced.value_or(inherited); }
  Placement Under(const DeviceOption& option) const;
};

// One operator of a plain Net, bound to a workspace. It keeps no reference to its definition.
//
// Nearly all steps wrap an Operator. The few that need the workspace, to run nets or to reach files, derive
// from ControlStep and are registered with DOPPIO_CONTROL_OPERATOR.
class Step {
 public:
  virtual ~Step() = default;

  // The work may still be queued on return.
  virtual void Run() = 0;

  // The host, whatever was asked for, if the operator has no kernel for that.
  virtual Device device() const = 0;
};

class ControlStep : public Step {
 public:
  ControlStep(const OperatorDef& def, Workspace& workspace, const Placement& placement);

  Device device() const final { return device_; }

 protected:
  Workspace& workspace_;
  Device device_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
};

// Infer, with the checks that hold for every operator. There is a type for each of that many outputs.
TensorTypes InferOutputs(const OperatorBase& op, const OperatorSchema& schema, Inputs in, int outputs);

// For an operator that checks indices: runs it, waits, and throws what it reported. So no later operator
// works on what a bad index left behind.
void RunChecked(const OperatorBase& op, DeviceContext& context, Inputs in, Outputs out);

std::unique_ptr<Step> CreateStep(const OperatorDef& def, Workspace& workspace, const Placement& placement);

using StepFactory = std::unique_ptr<Step> (*)(const OperatorDef&, Workspace&, const Placement&);
bool RegisterControlOperator(const std::string& type, StepFactory factory);
bool IsControlOperator(const OperatorSchema& schema);

}  // namespace doppio

// Registers a Step with a constructor like CreateStep, and starts its schema.
#define DOPPIO_CONTROL_OPERATOR(type, Class)                                                        \
  [[maybe_unused]] static const bool kRegistered##type = ::doppio::RegisterControlOperator(         \
      #type, [](const auto& def, auto& workspace, const auto& placement) -> std::unique_ptr<Step> { \
        return std::make_unique<Class>(def, workspace, placement);                                  \
      });                                                                                           \
  DOPPIO_SCHEMA(type)
