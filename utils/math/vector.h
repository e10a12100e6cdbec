#pragma once

#include "doppio/utils/types.h"

namespace doppio::math {

// Statistics or parameters as a kernel sees them: they act as Acc, and are stored as Acc or, if that is
// float, as either half type. They are few beside the data, so one kernel serves all with a branch.
template <class Acc>
class Vector {
 public:
  Vector() = default;
  Vector(ConstData data) : pointer_(const_cast<void*>(data.pointer)), dtype_(data.dtype) {}  // NOLINT
  Vector(Data data) : Vector(ConstData(data)) {}                                             // NOLINT

  DOPPIO_INLINE explicit operator bool() const { return pointer_ != nullptr; }

  ConstData data() const { return {pointer_, dtype_}; }

  // Calls `body` with a pointer of the stored type.
  template <class Body>
  DOPPIO_INLINE auto Visit(const Body& body) const {
    if constexpr (std::is_same_v<Acc, float>) {
      if (dtype_ == ScalarType::Half) return body(static_cast<Half*>(pointer_));
      if (dtype_ == ScalarType::BFloat16) return body(static_cast<BFloat16*>(pointer_));
    }
    return body(static_cast<Acc*>(pointer_));
  }

  // The same where the stored type is known to be T or Acc, for less code in an inner loop.
  template <class T, class Body>
  DOPPIO_INLINE auto LoadAs(const Body& body) const {
    if constexpr (kIsHalf<T>) {
      if (dtype_ == kTypeOf<T>) return body(static_cast<const T*>(pointer_));
    }
    return body(static_cast<const Acc*>(pointer_));
  }

  DOPPIO_INLINE Acc operator[](int64_t index) const {
    return Visit([index](const auto* values) { return static_cast<Acc>(values[index]); });
  }

  // `otherwise` if the vector was left out.
  DOPPIO_INLINE Acc At(int64_t index, Acc otherwise) const { return *this ? (*this)[index] : otherwise; }

  // Does nothing if the vector was left out.
  DOPPIO_INLINE void Set(int64_t index, Acc value) const {
    if (*this) Visit([index, value](auto* values) { values[index] = value; });
  }

 private:
  void* pointer_ = nullptr;
  ScalarType dtype_ = kTypeOf<Acc>;
};

}  // namespace doppio::math
