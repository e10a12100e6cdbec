#pragma once

#include "doppio/utils/math/cuda/packet.cuh"

namespace doppio::math {

// A program's column parameters, once it is known that they are stored as Stored.
template <class Program, class Stored>
class ColumnParameters {
 public:
  __device__ explicit ColumnParameters(const Program& program) : program_(program) {}

  // Puts those of kCount columns after the inputs in `values`.
  template <bool kAligned = true, size_t kCount, class Column>
  __device__ void Load(Column column, std::array<typename Program::Values, kCount>& values) const {
    if constexpr (Program::kColumnParameters > 0) {
#pragma unroll
      for (int index = 0; index < Program::kColumnParameters; ++index) {
        const auto* stored = static_cast<const Stored*>(program_.column_parameters[index].data().pointer);
        std::array<Wide<Stored>, kCount> absent;
        absent.fill(Program::AbsentParameter(index));
        Packet<Stored, kCount> packet = Narrow<Stored>(absent);
        if constexpr (kAligned) {
          if (stored != nullptr) packet = LoadPacket<kCount>(stored + column);
        } else {
          if (stored != nullptr) packet = LoadUnalignedPacket<kCount>(stored + column);
        }
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i][Program::kInputs + index] = packet[i];
      }
    }
  }

 private:
  const Program& program_;
};

// Calls `body` with the ColumnParameters that go with data of type T. One branch around all loads lets them
// go out together.
template <class T, class Program, class Body>
__device__ inline auto WithColumnParameters(const Program& program, const Body& body) {
  if constexpr (Program::kColumnParameters > 0 && kIsHalf<T>) {
    if (program.column_parameters[0].data().dtype == kTypeOf<T>)
      return body(ColumnParameters<Program, T>(program));
  }
  return body(ColumnParameters<Program, typename Program::Acc>(program));
}

}  // namespace doppio::math
