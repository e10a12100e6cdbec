#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "doppio/utils/dims.h"

namespace doppio {

class Argument;
class NetDef;
class OperatorDef;
class OperatorSchema;

// An OperatorDef as an operator's constructor reads it. What these return points into the definition, which
// may not outlive the constructor.
//
// Reading an argument that the schema does not declare is an error, so the documentation is always complete.
class Arguments {
 public:
  explicit Arguments(const OperatorDef& def);

  int inputs() const;
  int outputs() const;

  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  bool HoldsInteger(std::string_view name) const;
  bool HoldsString(std::string_view name) const;

  int64_t Int(std::string_view name, int64_t otherwise) const;
  int64_t Positive(std::string_view name, int64_t otherwise) const;
  bool Flag(std::string_view name, bool otherwise = false) const { return Int(name, otherwise ? 1 : 0) != 0; }
  double Float(std::string_view name, double otherwise) const;
  std::string String(std::string_view name, std::string_view otherwise) const;

  // Empty if absent. A single integer counts as a list of one.
  Dims Ints(std::string_view name) const;
  ArrayRef<float> Floats(std::string_view name) const;

  const NetDef* Net(std::string_view name) const;

  // A TensorProto.DataType, by number or by name.
  ScalarType Type(std::string_view name, ScalarType otherwise) const;

  // Whether `order` is NHWC rather than NCHW.
  bool ChannelsLast() const;

 private:
  const Argument* Find(std::string_view name) const;

  const OperatorDef& def_;
  const OperatorSchema& schema_;
};

}  // namespace doppio
