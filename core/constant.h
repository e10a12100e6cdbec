// Elements that never change, and what is made from them: folded weights, copies on a device, packings.
//
// Each is made once in a process, and lives while someone holds it. So the plans for several shapes, and the
// threads of a Predictor, share their weights without knowing of each other.
#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "doppio/core/operand.h"
#include "doppio/core/tensor.h"

namespace doppio {

class Workspace;

std::shared_ptr<const void> SharedErased(const std::string& key,
                                         c10::function_ref<std::shared_ptr<const void>()> make);

// The living T of that key, which must say all that it depends on, or else what `make` returns.
template <class T>
std::shared_ptr<const T> Shared(const std::string& key, const auto& make) {
  const auto erased = [&]() -> std::shared_ptr<const void> {
    return std::shared_ptr<const T>(new T(make()));
  };
  return std::static_pointer_cast<const T>(SharedErased(key, erased));
}

class Constant {
 public:
  using Ptr = std::shared_ptr<const Constant>;
  using Make = std::function<Tensor(ArrayRef<Tensor> sources, Workspace&)>;

  // The same for all tensors that share this one's storage and type.
  static Ptr Of(const Tensor& tensor);

  // The same for all small host tensors with these elements.
  static Ptr Like(const Tensor& tensor);

  // It is computed only when asked for. The recipe says all that `make` does with the sources.
  static Ptr Derive(std::vector<Ptr> sources, const std::string& recipe, TensorType type, Device device,
                    Make make);

  // The constant itself if it is there, or else a copy.
  static Ptr On(Device device, const Ptr& constant);

  // For a key: the same exactly for the same constants.
  static std::string NamesOf(ArrayRef<Ptr> constants);

  ~Constant();

  const TensorType& type() const { return type_; }

  // The first keeps nothing large that it had to compute, and the second only its result.
  Tensor Compute(Workspace& workspace) const;
  const Tensor& Keep(Workspace& workspace) const;

 private:
  Constant(TensorType type, Device device, Tensor tensor, std::vector<Ptr> sources = {}, Make make = nullptr);

  Tensor Kept() const;
  const Tensor& Store(Tensor tensor, Workspace& workspace) const;

  int64_t id_;
  TensorType type_;
  Device device_;
  std::vector<Ptr> sources_;
  Make make_;
  mutable std::mutex keeping_;  // so that threads do not compute it side by side
  mutable std::mutex mutex_;
  mutable Tensor tensor_;
};

// What an executor attaches to a constant input. Until Run, such an input may lack its pointer, and one that
// was packed lacks it then too.
struct ConstantSource {
  Constant::Ptr constant;
  Workspace* workspace;
  bool was_packed = false;
};

// For Prepare: what pack(elements) gives, or gave for these elements in that format. `format` is a name for T
// and all else that the result depends on.
template <class T>
std::shared_ptr<const T> Packed(const Input& input, const std::string& format, const auto& pack) {
  if (input.source == nullptr) return std::make_shared<const T>(pack(input.pointer));
  ConstantSource& source = *input.source;
  source.was_packed = true;
  return Shared<T>(fmt::format("{}packed as {}", Constant::NamesOf(source.constant), format),
                   [&] { return pack(source.constant->Compute(*source.workspace).raw_data()); });
}

}  // namespace doppio
