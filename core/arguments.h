#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

  const OperatorDef& def() const { return def_; }
  const std::string& type() const;
  int inputs() const;
  int outputs() const;

  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  bool HoldsInteger(std::string_view name) const;
  bool HoldsString(std::string_view name) const;

  int64_t Int(std::string_view name, int64_t otherwise) const;
  int64_t Positive(std::string_view name, int64_t otherwise) const;
  bool Flag(std::string_view name, bool otherwise = false) const { return Int(name, otherwise ? 1 : 0) != 0; }
  double Float(std::string_view name, double otherwise) const;
  float Float32(std::string_view name, float otherwise) const {
    return static_cast<float>(Float(name, otherwise));
  }
  std::string String(std::string_view name, std::string_view otherwise) const;

  // The place of a string among `choices`, of which the first is the default. Letter case does not matter.
  int Choice(std::string_view name, std::initializer_list<std::string_view> choices) const;

  // Empty if absent. A single integer counts as a list of one.
  Dims Ints(std::string_view name) const;
  ArrayRef<float> Floats(std::string_view name) const;
  std::vector<std::string> Strings(std::string_view name) const;

  // Null if absent. Older exporters stored a net as text.
  std::shared_ptr<const NetDef> Net(std::string_view name) const;

  // A TensorProto.DataType, by number or by name.
  ScalarType Type(std::string_view name, ScalarType otherwise) const;

  // Whether `order` is NHWC rather than NCHW.
  bool ChannelsLast() const;

  // From the device option.
  std::optional<uint32_t> RandomSeed() const;

 private:
  const Argument* Find(std::string_view name) const;

  const OperatorDef& def_;
  const OperatorSchema& schema_;
};

}  // namespace doppio
