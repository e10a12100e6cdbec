// Between host tensors and Caffe2's TensorProto.
#pragma once

#include "doppio/core/tensor.h"

namespace doppio {

class TensorProto;

// From a TensorProto.DataType. Fails on one that is no tensor of numbers.
ScalarType ScalarTypeOf(int64_t data_type);
int DataTypeOf(ScalarType type);  // of a storable one

Tensor DecodeTensor(const TensorProto& proto);

// Leaves the name alone.
void EncodeTensor(const Tensor& tensor, TensorProto& proto);

// The same with only a flat range of the elements, for a tensor of a storable type.
void EncodeElements(const Tensor& stored, int64_t begin, int64_t end, TensorProto& proto);

// Neither TensorProto nor .npy has bfloat16 or quantized types, so files get such values as float32.
Tensor InStorableType(const Tensor& tensor);

}  // namespace doppio
