// To and from quantized tensors, and pointwise work on them.
#include "doppio/operators/quantized/quantized.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

// round(level) + zero_point, within the output's range.
struct Round {
  float zero_point;
  float lowest;

  explicit Round(const QuantizedOutput& to)
      : zero_point(static_cast<float>(to.quantization.zero_point)), lowest(static_cast<float>(to.lowest())) {}

  uint8_t operator()(float level) const {
    const float shifted = std::nearbyint(level) + zero_point, raised = shifted > lowest ? shifted : lowest;
    return static_cast<uint8_t>(static_cast<int>(raised < 255 ? raised : 255));
  }
};

// What a stored value stands for, in some unit.
struct Level {
  int32_t zero_point;
  float scale;

  Level(const Input& x, float unit)
      : zero_point(x.quantization.zero_point), scale(x.quantization.scale / unit) {}

  float operator()(int32_t stored) const { return static_cast<float>(stored - zero_point) * scale; }
};

class QuantizeOp final : public Operator<CPUContext> {
 public:
  explicit QuantizeOp(const Arguments& args) : to_(args) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloat32);
    return {to_.Type(in[0].dims)};
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    Quantize(context, in[0].count(), in[0].data<float>(), to_, out[0].data<uint8_t>());
  }

 private:
  QuantizedOutput to_;
};

class DequantizeOp final : public Operator<CPUContext> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectTypeIn({ScalarType::QUInt8, ScalarType::QInt32});
    return {{ScalarType::Float, in[0].dims}};
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    Dequantize(context, in[0], out[0].data<float>());
  }
};

// Of one or two inputs.
class QuantizedSumOp final : public Operator<CPUContext> {
 public:
  explicit QuantizedSumOp(const Arguments& args) : to_(args) {}

  TensorTypes Infer(Inputs in) const override {
    ExpectQuantized(in[0]);
    in.back().ExpectLike(in[0]);
    return {to_.Type(in[0].dims)};
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    Level first(in[0], to_.quantization.scale), second(in.back(), to_.quantization.scale);
    if (!in.has(1)) second.scale = 0;
    const auto add = [first, second, round = Round(to_)](uint8_t a, uint8_t b) {
      return round(first(a) + second(b));
    };
    math::Map(context, add, out[0].as<uint8_t>(), in[0].as<uint8_t>(), in.back().as<uint8_t>());
  }

 private:
  QuantizedOutput to_;
};

void DeclareSum(OperatorSchema& schema) {
  schema.Inputs({"A", "B"}).Outputs({"Y"}).With(QuantizedOutput::Declare).InPlace(0, 0).InPlace(1, 0);
}

DOPPIO_OPERATOR(Int8Quantize, QuantizeOp)
    .Doc("The quantized tensor that is nearest to X, which is float32.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .With(QuantizedOutput::Declare);

DOPPIO_OPERATOR(Int8Dequantize, DequantizeOp)
    .Doc("The float32 values that a quantized tensor stands for.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Ignores({"Y_scale", "Y_zero_point"})
    .TakesQuantized();

DOPPIO_OPERATOR(Int8Add, QuantizedSumOp).Doc("Adds two quantized tensors of one shape.").With(DeclareSum);
DOPPIO_SYNONYM(Int8Sum, Int8Add);
DOPPIO_OPERATOR(Int8AddRelu, QuantizedSumOp).Doc("Int8Add, and then Relu.").With(DeclareSum);
DOPPIO_SYNONYM(Int8SumRelu, Int8AddRelu);
DOPPIO_OPERATOR(Int8Relu, QuantizedSumOp).Doc("Relu on a quantized tensor.").With(DeclareSum).Inputs({"X"});

}  // namespace

QuantizedOutput::QuantizedOutput(const Arguments& args)
    : rectifies(args.type().ends_with("Relu") && !args.type().ends_with("LeakyRelu")) {
  const int64_t zero_point = args.Int("Y_zero_point", 0);
  quantization = {args.Float32("Y_scale", 1), static_cast<int32_t>(zero_point)};
  Enforce(quantization.scale > 0 && std::isfinite(quantization.scale), "Y_scale is {}, but must be positive",
          quantization.scale);
  Enforce(zero_point >= 0 && zero_point <= 255, "Y_zero_point is {}, but must be from 0 to 255", zero_point);
  Enforce(!args.Flag("dequantize_output"), "dequantize_output is not supported; add an Int8Dequantize");
}

void QuantizedOutput::Declare(OperatorSchema& schema) {
  schema.Arg("Y_scale", "The step between the output's levels. Default 1.")
      .Arg("Y_zero_point", "The level that stands for 0. Default 0.")
      .Arg("dequantize_output", "Only 0.")
      .TakesQuantized();
}

void Quantize(CPUContext& context, int64_t count, const float* x, const QuantizedOutput& to, uint8_t* y) {
  const Dims dims = {count};
  const auto quantize = [levels = 1 / to.quantization.scale, round = Round(to)](float value) {
    return round(value * levels);
  };
  math::Map(context, quantize, Span<uint8_t>{y, dims}, Span<const float>{x, dims});
}

void Dequantize(CPUContext& context, const Input& x, float* y) {
  Dispatch(TypeList<uint8_t, int32_t>(), c10::toUnderlying(x.dtype),
           [&]<class T>() { math::Map(context, Level(x, 1), Span<float>{y, x.dims}, x.as<T>()); });
}

}  // namespace doppio
