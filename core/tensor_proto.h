// Between host tensors and Caffe2's TensorProto.
#pragma once

#include "doppio/core/tensor.h"

namespace doppio {

class TensorProto;

// From a TensorProto.DataType. Fails on one that is no tensor of numbers.
ScalarType ScalarTypeOf(int64_t data_type);

Tensor DecodeTensor(const TensorProto& proto);

// Leaves the name alone.
void EncodeTensor(const Tensor& tensor, TensorProto& proto);

// Neither TensorProto nor .npy has bfloat16, so files get such a tensor as float32. Others stay as they are.
Tensor InStorableType(const Tensor& tensor);

}  // namespace doppio
