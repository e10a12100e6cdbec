// Tensors as an operator sees them: a name for messages, a type, and a pointer. It owns nothing.
#pragma once

#include <string_view>

#include "doppio/core/tensor_type.h"
#include "doppio/utils/span.h"

namespace doppio {

struct ConstantSource;

// In Infer, only the inputs that the schema wants on the host have elements.
struct Input : TensorType {
  std::string_view name;
  const void* pointer = nullptr;
  int64_t pitch = 0;  // between rows of the last axis, in elements; 0 unless the Facts allow it
  ConstantSource* source = nullptr;  // in Prepare, if the elements stay until the next; see core/constant.h

  int64_t row_pitch() const { return pitch != 0 ? pitch : dims.back(); }

  template <class T>
  const T* data() const {
    return static_cast<const T*>(pointer);
  }
  template <class T>
  Span<const T> as() const {
    return {data<T>(), dims};
  }
  template <class T>
  Span<const T> as(IntArrayRef other_dims) const {
    return {data<T>(), other_dims};
  }
  operator ConstData() const { return {pointer, dtype}; }  // NOLINT(google-explicit-constructor)

  // The elements of an int32 or int64 input on the host.
  Dims Integers() const;

  // These fail with a sentence that names the blob.
  template <class... Ts>
  void ExpectType(TypeList<Ts...> /*types*/) const {
    ExpectTypeIn({kTypeOf<Ts>...});
  }
  void ExpectTypeIn(ArrayRef<ScalarType> types) const;
  void ExpectTypeOf(const Input& other) const;
  void ExpectLike(const Input& other) const;
  void ExpectDims(IntArrayRef expected) const;
  void ExpectCount(int64_t expected) const;
  void ExpectIndexVector() const;  // int32 or int64, with one axis
  void ExpectRank(int least, int most = kMaxRank) const;
  [[noreturn]] void Refuse(std::string_view requirement) const;

  // The one element of an int32 or int64 input on the host.
  int64_t Integer() const;

  // `axis` counted from the front.
  int Axis(int64_t axis) const;
};

struct Output : TensorType {
  void* pointer = nullptr;
  // For operators that only bound their rows: where, on the device, Run stores how many this output has.
  // The counts of neighbouring outputs are neighbours.
  int64_t* rows = nullptr;
  int64_t pitch = 0;  // as for an Input

  int64_t row_pitch() const { return pitch != 0 ? pitch : dims.back(); }

  template <class T>
  T* data() const {
    return static_cast<T*>(pointer);
  }
  template <class T>
  Span<T> as() const {
    return {data<T>(), dims};
  }
  template <class T>
  Span<T> as(IntArrayRef other_dims) const {
    return {data<T>(), other_dims};
  }
  operator Data() const { return {pointer, dtype}; }       // NOLINT(google-explicit-constructor)
  operator ConstData() const { return {pointer, dtype}; }  // NOLINT(google-explicit-constructor)
};

// Past the end stands an operand with a null pointer, which the math layer takes for "left out".
template <class Operand>
class Operands : public ArrayRef<Operand> {
 public:
  using ArrayRef<Operand>::ArrayRef;

  bool has(size_t index) const { return index < this->size(); }
  const Operand& operator[](size_t index) const {
    static const Operand kAbsent;
    return has(index) ? this->data()[index] : kAbsent;
  }
};

using Inputs = Operands<Input>;
using Outputs = Operands<Output>;
using TensorTypes = SmallVector<TensorType, 2>;

}  // namespace doppio
