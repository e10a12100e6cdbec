#include "doppio/core/tensor_fill.h"

#include "doppio/core/tensor_proto.h"

namespace doppio {

OperatorDef FillOf(const std::string& name, const Tensor& tensor) {
  OperatorDef op;
  op.add_output(name);
  const auto add = [&](const char* argument) {
    op.add_arg()->set_name(argument);
    return &*op.mutable_arg()->rbegin();
  };
  const TensorType& type = tensor.type();
  add("shape")->mutable_ints()->Add(type.dims.begin(), type.dims.end());
  Argument& values = *add("values");
  if (type.dtype == kString) {
    op.set_type("GivenTensorStringFill");
    values.mutable_strings()->Add(tensor.strings().begin(), tensor.strings().end());
  } else if (type.is_quantized()) {
    const auto* levels = static_cast<const int32_t*>(tensor.raw_data());
    op.set_type(type.dtype == ScalarType::QUInt8 ? "Int8GivenTensorFill" : "Int8GivenIntTensorFill");
    type.dtype == ScalarType::QUInt8 ? values.set_s(tensor.raw_data(), type.bytes())
                                     : values.mutable_ints()->Add(levels, levels + type.count());
    add("Y_scale")->set_f(type.quantization.scale);
    add("Y_zero_point")->set_i(type.quantization.zero_point);
  } else {
    op.set_type("GivenTensorFill");
    add("dtype")->set_i(DataTypeOf(type.dtype));
    Dispatch(kAllTypes, type.dtype, [&]<class T>() {
      for (const T value : ArrayRef<T>(tensor.data<T>(), type.count())) {
        if constexpr (std::is_integral_v<T>) {
          values.add_ints(value);
        } else {
          values.add_floats(static_cast<float>(value));
          Enforce(static_cast<float>(value) == static_cast<double>(value) ||
                      std::isnan(static_cast<float>(value)),
                  "{} is {}, and a net can hold only values that float32 can", Quoted{name}, type);
        }
      }
    });
  }
  return op;
}

}  // namespace doppio
