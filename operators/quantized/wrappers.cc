// The Int8 operators that an ordinary one can do the work of: on the stored bytes if it only moves or picks
// them and the quantization stays, and otherwise on the float32 values that they stand for.
#include <algorithm>

#include "doppio/operators/quantized/quantized.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

enum class Work : uint8_t { kMoves, kComputes };

// The same definition, for the operator that the schema extends.
std::unique_ptr<OperatorBase> CreateOrdinary(const Arguments& args) {
  const OperatorSchema& schema = OperatorSchema::Get(std::string(OperatorSchema::Get(args.type()).base()));
  OperatorDef def = args.def();
  def.set_type(std::string(schema.runs_as()));
  auto& arguments = *def.mutable_arg();
  Enforce(def.type() != "ResizeNearest" || !args.Has("output_size"), "output_size is not supported");
  arguments.erase(std::remove_if(arguments.begin(), arguments.end(),
                                 [&](const Argument& a) { return !schema.Declares(a.name()); }),
                  arguments.end());
  const auto by_default = [&](const char* name) -> Argument* {
    if (!schema.Declares(name) || args.Has(name)) return nullptr;
    def.add_arg()->set_name(name);
    return &*arguments.rbegin();
  };
  if (Argument* axis = def.type() == "Concat" && !args.Has("order") ? by_default("axis") : nullptr)
    axis->set_i(0);
  if (Argument* order = by_default("order")) order->set_s(def.type() == "GroupNorm" ? "NCHW" : "NHWC");
  // Caffe2's two quantized back ends disagree on this.
  if (Argument* counts = by_default("count_include_pad"))
    counts->set_i(def.engine().find("DNNLOWP") == std::string::npos ? 1 : 0);
  return CreateOperator(def, DeviceType::CPU);
}

template <Work kWork>
class WrapperOp final : public Operator<CPUContext> {
 public:
  explicit WrapperOp(const Arguments& args)
      : to_(args),
        keeps_quantization_(kWork == Work::kMoves && !args.Has("Y_scale") && !args.Has("Y_zero_point")),
        is_view_(OperatorSchema::Get(args.type()).is_view()),
        ordinary_(CreateOrdinary(args)) {}

  TensorTypes Infer(Inputs in) const override {
    ExpectQuantized(in[0]);
    const QuantizedOutput to = OutputFor(in);
    Enforce(!is_view_ || OnBytes(in), "Y_scale and Y_zero_point must be those of {}", Quoted{in[0].name});
    TensorTypes types = ordinary_->Infer(Unwrapped(in));
    types[0] = to.Type(types[0].dims);
    return types;
  }

  int64_t Prepare(CPUContext& context, Inputs in, Outputs out) override {
    ordinary_bytes_ = ordinary_->PrepareOn(context, Unwrapped(in), Unwrapped(in, out));
    Scratch scratch;
    scratch.Take<char>(ordinary_bytes_);
    for (const Input& x : in) scratch.Take<float>(x.is_quantized() && !OnBytes(in) ? x.count() : 0);
    scratch.Take<float>(OnBytes(in) ? 0 : out[0].count());
    return scratch.bytes();
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    SmallVector<Input, 4> inputs = Unwrapped(in);
    SmallVector<Output, 4> outputs = Unwrapped(in, out);
    if (OnBytes(in)) return ordinary_->RunOn(context, inputs, outputs);
    Scratch scratch(context);
    scratch.Take<char>(ordinary_bytes_);
    for (size_t index = 0; index < in.size(); ++index) {
      if (!in[index].is_quantized()) continue;
      auto* values = scratch.Take<float>(in[index].count());
      Dequantize(context, in[index], values);
      inputs[index].pointer = values;
    }
    outputs[0].pointer = scratch.Take<float>(out[0].count());
    ordinary_->RunOn(context, inputs, outputs);
    Quantize(context, out[0].count(), outputs[0].data<float>(), OutputFor(in), out[0].data<uint8_t>());
  }

 private:
  QuantizedOutput OutputFor(Inputs in) const {
    QuantizedOutput to = to_;
    if (keeps_quantization_) to.quantization = in[0].quantization;
    return to;
  }

  bool OnBytes(Inputs in) const {
    const auto stays = [&](const Input& x) {
      return !x.is_quantized() ||
             (x.dtype == ScalarType::QUInt8 && x.quantization == OutputFor(in).quantization);
    };
    return kWork == Work::kMoves && !to_.rectifies && std::ranges::all_of(in, stays);
  }

  template <class Operand>
  SmallVector<Operand, 4> Unwrapped(Inputs in, Operands<Operand> operands) const {
    SmallVector<Operand, 4> unwrapped(operands.begin(), operands.end());
    const ScalarType dtype = OnBytes(in) ? ScalarType::Byte : ScalarType::Float;
    for (TensorType& type : unwrapped) {
      if (type.is_quantized()) type = {dtype, type.dims};
    }
    return unwrapped;
  }
  SmallVector<Input, 4> Unwrapped(Inputs in) const { return Unwrapped(in, in); }

  QuantizedOutput to_;
  bool keeps_quantization_;
  bool is_view_;
  std::unique_ptr<OperatorBase> ordinary_;
  int64_t ordinary_bytes_ = 0;
};

// An ordinary fill, whose integers are then taken as levels.
class QuantizedFillOp final : public Operator<CPUContext> {
 public:
  explicit QuantizedFillOp(const Arguments& args) : to_(args), ordinary_(CreateOrdinary(args)) {}

  TensorTypes Infer(Inputs in) const override {
    const TensorType type = ordinary_->Infer(in)[0];
    return {{c10::toQIntType(type.dtype), type.dims, to_.quantization}};
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override { ordinary_->RunOn(context, in, out); }

 private:
  QuantizedOutput to_;
  std::unique_ptr<OperatorBase> ordinary_;
};

#define DOPPIO_QUANTIZED(Name, Ordinary, work, more)   \
  DOPPIO_OPERATOR(Int8##Name, WrapperOp<Work::work>)   \
      .Extends(#Ordinary)                              \
      .Doc(#Ordinary " on quantized tensors" more ".") \
      .With(QuantizedOutput::Declare)

DOPPIO_QUANTIZED(ChannelShuffle, ChannelShuffle, kMoves, "");
DOPPIO_QUANTIZED(Concat, Concat, kMoves, ", along axis 0 without an axis or order");
DOPPIO_QUANTIZED(Flatten, Flatten, kMoves, "");
DOPPIO_QUANTIZED(MaxPool, MaxPool, kMoves, "");
DOPPIO_QUANTIZED(MaxPoolRelu, MaxPool, kMoves, ", and then Relu");
DOPPIO_QUANTIZED(Reshape, Reshape, kMoves, "");
DOPPIO_QUANTIZED(ResizeNearest, ResizeNearest, kMoves, "").Arg("output_size", "Refused.");
DOPPIO_QUANTIZED(Slice, Slice, kMoves, "");
DOPPIO_QUANTIZED(Transpose, Transpose, kMoves, "");
DOPPIO_QUANTIZED(AveragePool, AveragePool, kComputes, ", where padding counts unless the engine is DNNLOWP");
DOPPIO_QUANTIZED(AveragePoolRelu, AveragePool, kComputes, ", as Int8AveragePool does it, and then Relu");
DOPPIO_QUANTIZED(GroupNorm, GroupNorm, kComputes, "");
DOPPIO_QUANTIZED(LeakyRelu, LeakyRelu, kComputes, "");
DOPPIO_QUANTIZED(RoIAlign, RoIAlign, kComputes, "");
DOPPIO_QUANTIZED(Sigmoid, Sigmoid, kComputes, "");
DOPPIO_QUANTIZED(Softmax, Softmax, kComputes, "");

DOPPIO_OPERATOR(Int8GivenTensorFill, QuantizedFillOp)
    .Extends("GivenTensorByteStringToUInt8Fill")
    .Doc("A quantized tensor, whose levels are the bytes of a string.")
    .With(QuantizedOutput::Declare);

DOPPIO_OPERATOR(Int8GivenIntTensorFill, QuantizedFillOp)
    .Extends("GivenTensorIntFill")
    .Doc("A quantized tensor of the listed int32 levels, such as a bias.")
    .With(QuantizedOutput::Declare);

}  // namespace
}  // namespace doppio
