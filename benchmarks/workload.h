// One entry of a list such as kernels.json: an operator, its arguments and the types of its inputs.
#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "doppio/core/operator.h"
#include "doppio/core/serialization.h"
#include "doppio/core/workspace.h"

namespace doppio::bench {

struct Workload {
  std::string id;
  OperatorDef def;  // with no outputs yet
  std::vector<TensorType> inputs;
  int64_t bytes;  // each needed input read once, and each output written once
  int64_t written;
  bool large;

  explicit Workload(const nlohmann::json& entry);

  // Seeded. Values are normal around 0.5, spreads are in [0.5, 1.5], and lengths are valid.
  std::vector<Tensor> MakeInputs(DeviceContext& context) const;
};

// The workload's operator with all the outputs that it can have, prepared, and with memory of its own.
class Call {
 public:
  Call(const Workload& workload, DeviceContext& context, std::vector<Tensor> inputs);

  void operator()() const { op_->RunOn(*context_, in_, out_); }

  // The largest relative L2 error of any output, against the same operator in float64 on the CPU.
  double Error(const Workload& workload, Workspace& workspace) const;

 private:
  DeviceContext* context_;
  std::unique_ptr<OperatorBase> op_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<Input> in_;
  std::vector<Output> out_;
};

}  // namespace doppio::bench
