#include "doppio/core/tensor_proto.h"

#include <array>
#include <cstring>

#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

constexpr auto kDataTypes = std::to_array<std::pair<TensorProto::DataType, ScalarType>>({
    {TensorProto::FLOAT, ScalarType::Float},
    {TensorProto::INT32, ScalarType::Int},
    {TensorProto::BOOL, ScalarType::Bool},
    {TensorProto::UINT8, ScalarType::Byte},
    {TensorProto::BYTE, ScalarType::Byte},
    {TensorProto::INT8, ScalarType::Char},
    {TensorProto::UINT16, ScalarType::UInt16},
    {TensorProto::INT16, ScalarType::Short},
    {TensorProto::INT64, ScalarType::Long},
    {TensorProto::FLOAT16, ScalarType::Half},
    {TensorProto::DOUBLE, ScalarType::Double},
});

// What a T's elements are in their field: a half type goes by its bits.
template <class T>
using Stored = std::conditional_t<kIsHalf<T>, uint16_t, T>;

template <class T>
const auto& FieldOf(const TensorProto& proto) {
  if constexpr (std::is_same_v<T, float>) {
    return proto.float_data();
  } else if constexpr (std::is_same_v<T, double>) {
    return proto.double_data();
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return proto.int64_data();
  } else {
    return proto.int32_data();
  }
}

Tensor FromBytes(const TensorType& type, const std::string& bytes) {
  Enforce(bytes.size() == type.bytes(), "it is {}, but holds {} bytes", type, bytes.size());
  Tensor tensor(type);
  if (type.dtype == ScalarType::Bool) {
    std::transform(bytes.begin(), bytes.end(), tensor.mutable_data<bool>(),
                   [](char byte) { return byte != 0; });
  } else {
    std::memcpy(tensor.mutable_raw_data(), bytes.data(), bytes.size());
  }
  return tensor;
}

}  // namespace

int DataTypeOf(ScalarType type) {
  const auto* found = std::ranges::find(kDataTypes, type, [](const auto& entry) { return entry.second; });
  Enforce(found != kDataTypes.end(), "Caffe2's files cannot hold {}", type);
  return found->first;
}

ScalarType ScalarTypeOf(int64_t data_type) {
  for (const auto& [stored, type] : kDataTypes) {
    if (stored == data_type) return type;
  }
  Fail("{} is not a type of numbers",
       data_type == TensorProto::STRING ? "string" : fmt::format("data type {}", data_type));
}

Tensor DecodeTensor(const TensorProto& proto) {
  // The parser files a data_type that it does not know here, and would leave the default, float32.
  for (int index = 0; index < proto.unknown_fields().field_count(); ++index) {
    const auto& field = proto.unknown_fields().field(index);
    Enforce(field.number() != TensorProto::kDataTypeFieldNumber, "its data type is not one of Caffe2's");
  }
  const Dims dims(proto.dims().begin(), proto.dims().end());
  if (proto.data_type() == TensorProto::STRING)
    return Tensor::OfStrings(dims, {proto.string_data().begin(), proto.string_data().end()});
  const TensorType type{ScalarTypeOf(proto.data_type()), dims};
  if (proto.data_format() == TensorProto::FMT_BFLOAT16 && type.dtype == ScalarType::Float) {
    return InStorableType(FromBytes({ScalarType::BFloat16, type.dims}, proto.raw_data()));
  }
  Enforce(proto.data_format() == TensorProto::FMT_PROTOBUF, "its data format {} is not supported",
          proto.data_format());
  if (!proto.raw_data().empty()) return FromBytes(type, proto.raw_data());
  if (!proto.byte_data().empty()) return FromBytes(type, proto.byte_data());
  Tensor tensor;
  Dispatch(kAllTypes, type.dtype, [&]<class T>() {
    const auto& values = FieldOf<T>(proto);
    Enforce(values.size() == type.count(), "it is {}, but holds {} values", type, values.size());
    tensor = Tensor(type);
    std::copy(values.begin(), values.end(), static_cast<Stored<T>*>(tensor.mutable_raw_data()));
  });
  return tensor;
}

void EncodeTensor(const Tensor& tensor, TensorProto& proto) {
  EncodeElements(InStorableType(tensor), 0, tensor.count(), proto);
}

void EncodeElements(const Tensor& stored, int64_t begin, int64_t end, TensorProto& proto) {
  Enforce(end - begin <= INT32_MAX, "it has more elements than a TensorProto holds");
  proto.mutable_dims()->Assign(stored.dims().begin(), stored.dims().end());
  if (stored.dtype() == kString) {
    proto.set_data_type(TensorProto::STRING);
    return proto.mutable_string_data()->Assign(stored.strings().begin() + begin,
                                               stored.strings().begin() + end);
  }
  proto.set_data_type(static_cast<TensorProto::DataType>(DataTypeOf(stored.dtype())));
  Dispatch(kAllTypes, stored.dtype(), [&]<class T>() {
    auto& field = const_cast<std::remove_cvref_t<decltype(FieldOf<T>(proto))>&>(FieldOf<T>(proto));
    const auto* values = static_cast<const Stored<T>*>(stored.raw_data());
    field.Assign(values + begin, values + end);
  });
}

Tensor InStorableType(const Tensor& tensor) {
  if (tensor.dtype() != ScalarType::BFloat16 && !tensor.type().is_quantized()) return tensor;
  Tensor wide({ScalarType::Float, tensor.dims()});
  const Quantization quantization = tensor.type().quantization;
  Dispatch(TypeList<BFloat16, uint8_t, int32_t>(), c10::toUnderlying(tensor.dtype()), [&]<class T>() {
    const auto* values = static_cast<const T*>(tensor.raw_data());
    std::transform(values, values + tensor.count(), wide.mutable_data<float>(), [&](Wide<T> value) {
      return static_cast<float>(value - quantization.zero_point) * quantization.scale;
    });
  });
  return wide;
}

}  // namespace doppio
