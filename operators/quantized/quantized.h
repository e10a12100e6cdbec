// What the Int8 operators share. They run on the host.
#pragma once

#include "doppio/core/operator.h"

namespace doppio {

// The arguments Y_scale and Y_zero_point, and whether the operator's name ends in Relu.
struct QuantizedOutput {
  Quantization quantization;
  bool rectifies;

  explicit QuantizedOutput(const Arguments& args);

  static void Declare(OperatorSchema& schema);

  TensorType Type(Dims dims) const { return {ScalarType::QUInt8, std::move(dims), quantization}; }
  int32_t lowest() const { return rectifies ? quantization.zero_point : 0; }
};

inline void ExpectQuantized(const Input& x) { x.ExpectTypeIn({ScalarType::QUInt8}); }

void Quantize(CPUContext& context, int64_t count, const float* x, const QuantizedOutput& to, uint8_t* y);
void Dequantize(CPUContext& context, const Input& x, float* y);

}  // namespace doppio
