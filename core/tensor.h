#pragma once

#include <c10/core/Storage.h>

#include <algorithm>
#include <string>
#include <vector>

#include "doppio/core/tensor_type.h"
#include "doppio/utils/context.h"

namespace doppio {

// A dense array on one device. Tensors act as values: copies share their storage, and whoever wants to write
// to shared storage gets their own. So a tensor that was fed or fetched never changes under its holder.
class Tensor {
 public:
  Tensor() = default;

  // With unspecified elements: on the host, or on the context's device.
  explicit Tensor(TensorType type);
  Tensor(TensorType type, DeviceContext& context);

  template <class T>
  static Tensor Of(IntArrayRef dims, ArrayRef<T> values) {
    Tensor tensor({kTypeOf<T>, Dims(dims)});
    Enforce(tensor.count() == values.size(), "the shape {} does not hold {} values", dims, values.size());
    std::copy(values.begin(), values.end(), tensor.mutable_data<T>());
    return tensor;
  }

  // Strings stay on the host, and only files and a few operators take them.
  static Tensor OfStrings(IntArrayRef dims, std::vector<std::string> values);
  ArrayRef<std::string> strings() const;

  bool defined() const { return static_cast<bool>(storage_); }
  const TensorType& type() const { return type_; }
  ScalarType dtype() const { return type_.dtype; }
  const Dims& dims() const { return type_.dims; }
  int64_t count() const { return type_.count(); }
  Device device() const { return storage_.device(); }

  const void* raw_data() const { return storage_.data(); }
  template <class T>
  const T* data() const {
    ExpectHolds(kTypeOf<T>);
    return static_cast<const T*>(raw_data());
  }

  // Shared host storage is copied first; shared device storage is refused. Write before sharing again.
  void* mutable_raw_data();
  template <class T>
  T* mutable_data() {
    ExpectHolds(kTypeOf<T>);
    return static_cast<T*>(mutable_raw_data());
  }

  // The first bytes of the same storage, as another type.
  Tensor View(TensorType type) const;

  int64_t capacity() const { return static_cast<int64_t>(storage_.nbytes()); }
  bool is_shared() const;
  bool Shares(const Tensor& other) const { return storage_.is_alias_of(other.storage_); }

  // Whether its storage could be written over with that, and nobody would see it.
  bool IsFreeFor(const TensorType& type, Device device) const {
    return defined() && !is_shared() && this->device() == device && dtype() != kString &&
           capacity() >= type.bytes();
  }

 private:
  void ExpectHolds(ScalarType dtype) const;

  TensorType type_;
  c10::Storage storage_;
};

}  // namespace doppio
