#pragma once

#include "doppio/utils/math/prefetch.h"
#include "doppio/utils/types.h"

namespace doppio::math {

// Statistics or parameters as a kernel sees them: they act as Acc, and are stored as Acc or, if that is
// float, as either half type. They are few beside the data, so one kernel serves all.
template <class Acc>
class Vector {
 public:
  Vector() = default;
  Vector(ConstData data)  // NOLINT(google-explicit-constructor)
      : pointer_(const_cast<void*>(data.pointer)),
        dtype_(data.dtype),
        bytes_(data.pointer == nullptr ? 0 : SizeOf(data.dtype)) {}
  Vector(Data data) : Vector(ConstData(data)) {}  // NOLINT

  DOPPIO_INLINE explicit operator bool() const { return bytes_ != 0; }

  DOPPIO_INLINE ConstData data() const { return {pointer_, dtype_}; }

  DOPPIO_INLINE Acc operator[](int64_t index) const { return At(index, 0); }

  // `otherwise` if the vector was left out.
  DOPPIO_INLINE Acc At(int64_t index, Acc otherwise) const {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Acc, float>) return LoadWithoutBranch(index, otherwise);
#endif
    return *this ? Visit([index](const auto* values) { return static_cast<Acc>(values[index]); }) : otherwise;
  }

  DOPPIO_INLINE void Prefetch(int64_t index) const {
    if (*this) math::Prefetch(Address(index));
  }

  // Does nothing if the vector was left out.
  DOPPIO_INLINE void Set(int64_t index, Acc value) const {
    if (*this) Visit([index, value](auto* values) { values[index] = value; });
  }

 private:
  DOPPIO_INLINE const char* Address(int64_t index) const {
    return static_cast<const char*>(pointer_) + index * bytes_;
  }

  // Calls `body` with a pointer of the stored type.
  template <class Body>
  DOPPIO_INLINE auto Visit(const Body& body) const {
    if constexpr (std::is_same_v<Acc, float>) {
      if (dtype_ == ScalarType::Half) return body(static_cast<Half*>(pointer_));
      if (dtype_ == ScalarType::BFloat16) return body(static_cast<BFloat16*>(pointer_));
    }
    return body(static_cast<Acc*>(pointer_));
  }

#ifdef __CUDA_ARCH__
  // Behind a branch, each of a cell's loads would wait for the one before.
  __device__ float LoadWithoutBranch(int64_t index, float otherwise) const {
    uint32_t bits;
    asm volatile(
        "{ .reg .pred narrow, wide; setp.eq.s32 narrow, %2, 2; setp.eq.s32 wide, %2, 4; mov.b32 %0, 0;"
        "  @narrow ld.global.u16 %0, [%1]; @wide ld.global.u32 %0, [%1]; }"
        : "=&r"(bits)
        : "l"(Address(index)), "r"(bytes_));
    const float from_half = Half(static_cast<uint16_t>(bits), Half::from_bits());
    const float from_others = __uint_as_float(dtype_ == ScalarType::BFloat16 ? bits << 16 : bits);
    return !*this ? otherwise : dtype_ == ScalarType::Half ? from_half : from_others;
  }
#endif

  void* pointer_ = nullptr;
  ScalarType dtype_ = kTypeOf<Acc>;
  int bytes_ = 0;  // of an element, or 0 if it was left out
};

}  // namespace doppio::math
