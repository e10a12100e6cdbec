#pragma once

#include <memory>
#include <optional>
#include <string>

#include "doppio/core/workspace.h"

namespace doppio {

class DeviceOption;
class OperatorDef;

// Decides where operators run.
struct Placement {
  std::optional<Device> forced;  // overrides every saved option
  Device inherited = kHost;      // for operators without one

  Device device() const { return forced.value_or(inherited); }
  Placement Under(const DeviceOption& option) const;
};

// One operator of a plain Net, bound to a workspace. It keeps no reference to its definition.
//
// Nearly all steps wrap an Operator. The few that run nets, and so touch blobs they do not declare, derive
// from Step themselves and are registered with DOPPIO_CONTROL_OPERATOR.
class Step {
 public:
  virtual ~Step() = default;

  // The work may still be queued on return.
  virtual void Run() = 0;

  // The host, whatever was asked for, if the operator has no kernel for that.
  virtual Device device() const = 0;
};

std::unique_ptr<Step> CreateStep(const OperatorDef& def, Workspace& workspace, const Placement& placement);

using StepFactory = std::unique_ptr<Step> (*)(const OperatorDef&, Workspace&, const Placement&);
bool RegisterControlOperator(const std::string& type, StepFactory factory);

}  // namespace doppio

// Registers a Step with a constructor like CreateStep, and starts its schema.
#define DOPPIO_CONTROL_OPERATOR(type, Class)                                                        \
  [[maybe_unused]] static const bool kRegistered##type = ::doppio::RegisterControlOperator(         \
      #type, [](const auto& def, auto& workspace, const auto& placement) -> std::unique_ptr<Step> { \
        return std::make_unique<Class>(def, workspace, placement);                                  \
      });                                                                                           \
  DOPPIO_SCHEMA(type)
