#include "doppio/utils/math/cpu/simd.h"

#include <Eigen/Core>

namespace doppio::math {
namespace {

template <class Eigen16>
void WidenAs(const void* from, int64_t count, float* to) {
  using Packet = Eigen::internal::packet_traits<Eigen16>::type;
  const auto* narrow = static_cast<const Eigen16*>(from);
  int64_t i = 0;
  if constexpr (kSimdLevel > 0) {
    using Floats = Eigen::internal::packet_traits<float>::type;
    for (constexpr int kLanes = kSimdBytes / sizeof(float); i + kLanes <= count; i += kLanes) {
      Eigen::internal::pstoreu(
          to + i, Eigen::internal::pcast<Packet, Floats>(Eigen::internal::ploadu<Packet>(narrow + i)));
    }
  }
  for (; i < count; ++i) to[i] = static_cast<float>(narrow[i]);
}

template <class Eigen16>
void NarrowAs(const float* from, int64_t count, void* to) {
  using Packet = Eigen::internal::packet_traits<Eigen16>::type;
  auto* narrow = static_cast<Eigen16*>(to);
  int64_t i = 0;
  if constexpr (kSimdLevel > 0) {
    using Floats = Eigen::internal::packet_traits<float>::type;
    for (constexpr int kLanes = kSimdBytes / sizeof(float); i + kLanes <= count; i += kLanes) {
      Eigen::internal::pstoreu(
          narrow + i, Eigen::internal::pcast<Floats, Packet>(Eigen::internal::ploadu<Floats>(from + i)));
    }
  }
  for (; i < count; ++i) narrow[i] = Eigen16(from[i]);
}

}  // namespace

// Eigen 3.4 converts whole packets, but its cast expression does not use that.
void Widen(ConstData from, int64_t count, float* to) {
  (from.dtype == ScalarType::Half ? WidenAs<Eigen::half> : WidenAs<Eigen::bfloat16>)(from.pointer, count, to);
}

void Narrow(const float* from, int64_t count, Data to) {
  (to.dtype == ScalarType::Half ? NarrowAs<Eigen::half> : NarrowAs<Eigen::bfloat16>)(from, count, to.pointer);
}

}  // namespace doppio::math
