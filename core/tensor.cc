#include "doppio/core/tensor.h"

#include <cstring>

#include "doppio/utils/cpu_context.h"

namespace doppio {
namespace {

c10::Storage Own(c10::DataPtr memory, int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), std::move(memory)};
}

}  // namespace

Tensor::Tensor(TensorType type)
    : type_(std::move(type)), storage_(Own(AllocateOnHost(type_.bytes()), type_.bytes())) {}

Tensor::Tensor(TensorType type, DeviceContext& context)
    : type_(std::move(type)), storage_(Own(context.Allocate(type_.bytes()), type_.bytes())) {}

Tensor Tensor::OfStrings(IntArrayRef dims, std::vector<std::string> values) {
  using Strings = std::vector<std::string>;
  Tensor tensor;
  tensor.type_ = {kString, Dims(dims)};
  Enforce(tensor.count() == values.size(), "the shape {} does not hold {} values", dims, values.size());
  auto* held = new Strings(std::move(values));
  const auto release = [](void* strings) { delete static_cast<Strings*>(strings); };
  tensor.storage_ = Own({held->data(), held, release, kHost}, 0);  // no capacity, so never reused
  return tensor;
}

ArrayRef<std::string> Tensor::strings() const {
  ExpectHolds(kString);
  return {static_cast<const std::string*>(raw_data()), static_cast<size_t>(count())};
}

void* Tensor::mutable_raw_data() {
  Enforce(dtype() != kString, "a tensor of strings cannot be written");
  if (is_shared()) {
    Enforce(device() == kHost, "a tensor on {} cannot be written while it is shared", device().str());
    Tensor own(type_);
    std::memcpy(own.storage_.mutable_data(), raw_data(), type_.bytes());
    *this = std::move(own);
  }
  return storage_.mutable_data();
}

// c10 reads the count without ordering. To change it too puts what another thread did with the storage,
// before that let go of it, ahead of this thread's writes.
bool Tensor::is_shared() const {
  if (!storage_.unique()) return true;
  const c10::Storage copy = storage_;  // NOLINT(performance-unnecessary-copy-initialization)
  return false;
}

Tensor Tensor::View(TensorType type) const {
  Enforce(type.bytes() <= capacity(), "{} cannot be seen as {}", type_, type);
  Tensor view;
  view.type_ = std::move(type);
  view.storage_ = storage_;
  return view;
}

void Tensor::ExpectHolds(ScalarType dtype) const {
  Enforce(dtype == type_.dtype, "the tensor holds {}, not {}", type_.dtype, dtype);
}

}  // namespace doppio
