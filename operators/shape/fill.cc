// Operators that make a tensor out of their arguments.
#include <algorithm>
#include <utility>
#include <vector>

#include "doppio/operators/shape/filled_shape.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

// Refuses an integer that does not fit.
template <class T, class Value>
T Exactly(Value value) {
  if constexpr (std::is_integral_v<T> && std::is_integral_v<Value> && !std::is_same_v<T, bool>) {
    Enforce(std::in_range<T>(value), "the value {} does not fit {}", value, kTypeOf<T>);
  }
  return static_cast<T>(value);
}

template <class Context>
class ConstantFillOp final : public Operator<Context> {
 public:
  explicit ConstantFillOp(const Arguments& args)
      : shape_(args),
        dtype_(args.Type("dtype", args.HoldsInteger("value") ? ScalarType::Long : ScalarType::Float)) {
    Dispatch(kAllTypes, dtype_, [&]<class T>() {
      const T value =
          std::is_integral_v<T> ? Exactly<T>(args.Int("value", 0)) : static_cast<T>(args.Float("value", 0));
      std::memcpy(&bits_, &value, sizeof(T));
    });
  }

  TensorTypes Infer(Inputs in) const override {
    if (in.has(1)) {
      in[1].ExpectTypeIn({dtype_});
      in[1].ExpectCount(1);
    }
    return {{dtype_, shape_.Of(in)}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    if (in.has(1)) return math::Broadcast(context, {}, out[0].dims, in[1], out[0]);
    math::FillBits(context, out[0].count(), bits_, out[0]);
  }

 private:
  FilledShape shape_;
  ScalarType dtype_;
  uint64_t bits_ = 0;
};

template <class Context, ScalarType kDefault>
class GivenTensorFillOp final : public Operator<Context> {
 public:
  explicit GivenTensorFillOp(const Arguments& args)
      : shape_(args), dtype_(kDefault == ScalarType::Float ? args.Type("dtype", kDefault) : kDefault) {
    Dispatch(kAllTypes, dtype_, [&]<class T>() {
      const auto keep = [&](const auto& values) {
        bytes_.resize(values.size() * sizeof(T));
        std::transform(values.begin(), values.end(), reinterpret_cast<T*>(bytes_.data()),
                       [](auto value) { return Exactly<T>(value); });
      };
      if (args.type().find("ByteString") != std::string::npos) return KeepBytes(args.Strings("values"));
      std::is_integral_v<T> ? keep(args.Ints("values")) : keep(args.Floats("values"));
    });
  }

  TensorTypes Infer(Inputs in) const override {
    const TensorType y{dtype_, shape_.Of(in)};
    Enforce(y.bytes() == bytes_.size(), "the shape {} does not hold its {} values", y.dims,
            bytes_.size() / SizeOf(dtype_));
    return {y};
  }

  void Run(Context& context, Inputs /*in*/, Outputs out) const override {
    context.Copy(out[0].pointer, bytes_.data(), out[0].bytes());
  }

 private:
  void KeepBytes(const std::vector<std::string>& strings) {
    Enforce(strings.size() == 1, "values must be a single string of bytes");
    bytes_.assign(strings[0].begin(), strings[0].end());
  }

  FilledShape shape_;
  ScalarType dtype_;
  std::vector<char> bytes_;
};

DOPPIO_OPERATOR(ConstantFill, ConstantFillOp<Context>)
    .Doc(
        "A tensor with one value throughout. Without dtype it is int64 if the value is an integer, and else "
        "float32.")
    .Inputs({"[like]", "[value]"})
    .With(FilledShape::Declare)
    .Arg("value", "The value, unless it is an input. Default 0.");

#define DOPPIO_GIVEN_FILL(Name, type, type_name)                      \
  DOPPIO_OPERATOR(Name, GivenTensorFillOp<Context, ScalarType::type>) \
      .Doc("A tensor of the listed " type_name " values.")            \
      .Inputs({"[like]"})                                             \
      .With(FilledShape::Declare)                                     \
      .Arg("values", "The elements, in row-major order.")

DOPPIO_GIVEN_FILL(GivenTensorFill, Float, "float32");
DOPPIO_GIVEN_FILL(GivenTensorDoubleFill, Double, "float64");
DOPPIO_GIVEN_FILL(GivenTensorIntFill, Int, "int32");
DOPPIO_GIVEN_FILL(GivenTensorInt64Fill, Long, "int64");
DOPPIO_GIVEN_FILL(GivenTensorInt16Fill, Short, "int16");
DOPPIO_GIVEN_FILL(GivenTensorBoolFill, Bool, "bool");
DOPPIO_GIVEN_FILL(GivenTensorByteStringToUInt8Fill, Byte, "uint8")
    .Doc("A uint8 tensor of the bytes of a string.");

}  // namespace
}  // namespace doppio
