#include "doppio/core/operand.h"

#include <algorithm>

namespace doppio {

void Input::Refuse(std::string_view requirement) const {
  Fail("{} is {}, but must {}", Quoted{name}, static_cast<const TensorType&>(*this), requirement);
}

Dims Input::Integers() const {
  ExpectType(kIndices);
  Dims values;
  Dispatch(kIndices, dtype, [&]<class T>() { values.assign(data<T>(), data<T>() + count()); });
  return values;
}

int64_t Input::Integer() const {
  ExpectCount(1);
  return Integers()[0];
}

void Input::ExpectIndexVector() const {
  ExpectType(kIndices);
  ExpectRank(1, 1);
}

void Input::ExpectTypeIn(ArrayRef<ScalarType> types) const {
  if (std::find(types.begin(), types.end(), dtype) != types.end()) return;
  std::string names;
  for (size_t i = 0; i < types.size(); ++i)
    names += (i == 0 ? "" : i + 1 < types.size() ? ", " : " or ") + TypeName(types[i]);
  Refuse("be " + names);
}

void Input::ExpectTypeOf(const Input& other) const {
  if (dtype != other.dtype)
    Refuse(fmt::format("have the type of {}, which is {}", Quoted{other.name}, other.dtype));
}

void Input::ExpectLike(const Input& other) const {
  ExpectTypeOf(other);
  if (dims != other.dims)
    Refuse(fmt::format("have the shape of {}, which is {}", Quoted{other.name}, other.dims));
}

void Input::ExpectDims(IntArrayRef expected) const {
  if (!expected.equals(dims)) Refuse(fmt::format("have the shape {}", expected));
}

void Input::ExpectCount(int64_t expected) const {
  if (count() != expected) Refuse(fmt::format("have {} element{}", expected, expected == 1 ? "" : "s"));
}

void Input::ExpectRank(int least, int most) const {
  if (least <= rank() && rank() <= most) return;
  const int limit = rank() < least ? least : most;
  const char* bound = least == most ? "" : rank() < least ? "at least " : "at most ";
  Refuse(fmt::format("have {}{} {}", bound, limit, limit == 1 ? "axis" : "axes"));
}

int Input::Axis(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) Refuse(fmt::format("have an axis {}", axis));
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

}  // namespace doppio
