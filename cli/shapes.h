// Works out a net's types and costs without running it.
#pragma once

#include <map>
#include <optional>

#include "doppio/core/workspace.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio::cli {

class ShapeAnalysis {
 public:
  struct Known {
    std::optional<TensorType> type;
    bool is_bound = false;  // a size depends on the data, and this is the most that it can be
    Tensor value;           // if it is small, and follows from shapes and constants

    std::string Describe() const;
  };

  struct Row {
    const OperatorDef* op;
    int depth;  // of nesting
    std::vector<Known> outputs;
    double multiply_adds = 0;
    std::string problem;  // why the operator would refuse its inputs
  };

  void Provide(const std::string& name, const Tensor& tensor) {
    blobs_[name] = {tensor.type(), false, tensor};
  }
  void Provide(const std::string& name, Known known) { blobs_[name] = std::move(known); }
  const Known& operator[](const std::string& name) { return blobs_[name]; }

  // Both branches of an If count, a While's body counts once, and a RecurrentNetwork's once for each step.
  // The net must outlive the rows.
  std::vector<Row> Follow(const NetDef& net);

 private:
  void Follow(const NetDef& net, int depth, double repeats, std::vector<Row>& rows);
  void FollowNested(const OperatorDef& op, int depth, double repeats, std::vector<Row>& rows);
  void FollowRecurrent(const OperatorDef& op, int depth, double repeats, std::vector<Row>& rows);
  void Infer(const OperatorDef& op, Row& row);

  std::map<std::string, Known> blobs_;
  std::vector<std::shared_ptr<const NetDef>> nested_;
};

}  // namespace doppio::cli
