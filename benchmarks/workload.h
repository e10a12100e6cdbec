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
  OperatorDef def;  // a list need not name the outputs
  std::vector<TensorType> inputs;
  std::vector<std::string> files;  // that hold the inputs, if they are not drawn
  int64_t read;                    // each needed byte once
  std::optional<int64_t> written;  // if not all of the outputs
  bool large;

  explicit Workload(const nlohmann::json& entry);

  // On the host, if they come from files. Others are seeded: values are normal around 0.5, spreads are in
  // [0.5, 1.5], and lengths are valid.
  std::vector<Tensor> MakeInputs(DeviceContext& context) const;
};

// The workload's operator with all the outputs that it can have, prepared, and with memory of its own.
class Call {
 public:
  Call(const Workload& workload, DeviceContext& context, const std::vector<Tensor>& inputs);

  void operator()() const { op_->RunOn(*context_, in_, out_); }

  int64_t InputBytes() const;
  int64_t OutputBytes() const;

  // The largest relative L2 error of any output, against the same operator on the CPU, which takes drawn
  // inputs in float64.
  double Error(const Workload& workload, Workspace& workspace) const;

 private:
  Tensor Result(size_t index, Workspace& workspace) const;

  DeviceContext* context_;
  std::unique_ptr<OperatorBase> op_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Tensor rows_;
  std::vector<Input> in_;
  std::vector<Output> out_;
};

}  // namespace doppio::bench
