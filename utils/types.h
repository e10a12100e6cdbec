// Element types, and the way from a run-time type to a template.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <string>
#include <type_traits>

#include "doppio/utils/error.h"

// For code that runs inside the loops of both devices.
#define DOPPIO_INLINE C10_HOST_DEVICE inline __attribute__((always_inline))

namespace doppio {

using c10::BFloat16;
using c10::Half;
using c10::ScalarType;

template <class T>
inline constexpr ScalarType kTypeOf = c10::CppTypeToScalarType<std::remove_const_t<T>>::value;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// The type that arithmetic on a T is done in.
template <class T>
using Wide = std::conditional_t<kIsHalf<std::remove_const_t<T>>, float, std::remove_const_t<T>>;

constexpr bool IsHalf(ScalarType type) { return type == ScalarType::Half || type == ScalarType::BFloat16; }
constexpr ScalarType WideType(ScalarType type) { return IsHalf(type) ? ScalarType::Float : type; }
inline int64_t SizeOf(ScalarType type) { return static_cast<int64_t>(c10::elementSize(type)); }

// c10 has no type for strings, so one that doppio has no other use for stands in.
inline constexpr ScalarType kString = ScalarType::Bits8;

// NumPy's name for the type.
std::string TypeName(ScalarType type);

template <class... Ts>
struct TypeList {};

inline constexpr TypeList<float> kFloat32;
inline constexpr TypeList<bool> kBool;
inline constexpr TypeList<float, Half, BFloat16, double> kFloats;
inline constexpr TypeList<int32_t, int64_t> kIndices;
inline constexpr TypeList<float, Half, BFloat16, double, int32_t, int64_t> kNumbers;
inline constexpr TypeList<float, Half, BFloat16, double, int32_t, int64_t, int16_t, int8_t, uint16_t, uint8_t,
                          bool>
    kAllTypes;

// Calls `body.template operator()<T>()` for the T of the list that `type` names.
template <class... Ts, class Body>
void Dispatch(TypeList<Ts...> /*types*/, ScalarType type, const Body& body) {
  const bool found = ((type == kTypeOf<Ts> && (body.template operator()<Ts>(), true)) || ...);
  if (!found) Fail("{} is not supported here", TypeName(type));
}

// Calls `body.template operator()<T>()` with an unsigned T of that many bytes.
template <class Body>
void DispatchUnsigned(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    default: return body.template operator()<uint64_t>();
  }
}

// Elements whose type is known at run time. A tensor's memory starts and ends on a multiple of 16 bytes, and
// the math layer relies on that.
struct ConstData {
  const void* pointer = nullptr;
  ScalarType dtype = ScalarType::Float;
};

struct Data {
  void* pointer = nullptr;
  ScalarType dtype = ScalarType::Float;

  operator ConstData() const { return {pointer, dtype}; }  // NOLINT(google-explicit-constructor)
};

}  // namespace doppio

template <>
struct fmt::formatter<c10::ScalarType> : doppio::DescribingFormatter<c10::ScalarType, doppio::TypeName> {};
