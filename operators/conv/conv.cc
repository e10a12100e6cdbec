#include "doppio/operators/conv/conv.h"

#include "doppio/core/facts.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/conv/unfold.h"
#include "doppio/utils/math/gemm.h"

namespace doppio {
namespace {

// A pointwise convolution's input already is its unfolded matrix.
bool NeedsUnfolding(const Window& window) { return window.channels > 0 && !window.is_pointwise(); }

int64_t UnfoldedCount(const Window& window) {
  return NeedsUnfolding(window) && window.batch > 0
             ? Product({window.channels, window.kernel_area(), window.output_area()})
             : 0;
}

// One product for each group of one image.
math::GemmShape ProductOf(const ConvShape& shape) {
  const int64_t filters = shape.filters / shape.groups;
  const int64_t area = shape.window.output_area();
  const int64_t k = shape.window.channels / shape.groups * shape.window.kernel_area();
  if (!shape.window.channels_last) {
    return {filters,
            area,
            k,
            shape.groups,
            {.batch_stride = filters * k},
            {.batch_stride = k * area},
            {.batch_stride = filters * area}};
  }
  return {area,
          filters,
          k,
          shape.groups,
          {false, k * shape.groups, k},
          {true, 0, filters * k},
          {false, shape.filters, filters}};
}

}  // namespace

template <class Context>
ConvOp<Context>::ConvOp(const Arguments& args)
    : epilogue_(args), has_prologue_(Epilogue::HasPrologue(args.inputs())), arguments_(args) {
  if (args.type() != "FusedConv") return;
  Enforce(args.inputs() != 5, "it takes all of center, scale and shift, or none");
  prologue_limits_ = LimitsFrom(args, "prologue_");
  Enforce(has_prologue_ || prologue_limits_.are_open(), "it has limits for a prologue, but no prologue");
  sources_ = args.Ints("sources");
}

template <class Context>
TensorTypes ConvOp<Context>::Infer(Inputs in) const {
  in[0].ExpectType(kFloats);
  const size_t vectors = has_prologue_ ? 3 : 0;
  for (const Input& other : in.slice(1, in.size() - 1 - vectors)) other.ExpectTypeOf(in[0]);
  const ConvShape shape = ShapeOf(in);
  const TensorType y{shape.dtype, shape.window.OutputDims(shape.filters)};
  epilogue_.Check(in, y);
  if (!has_prologue_ && sources_.empty()) return {y};

  Enforce(ReadsChannelsFreely(shape),
          "a prologue and sources need the default engine, NHWC, a 1 by 1 kernel without padding, and on the "
          "CPU float32");
  const int64_t channels = shape.window.channels;
  for (const Input& vector : in.slice(in.size() - vectors)) {
    vector.ExpectType(kFloat32);
    vector.ExpectCount(channels);
  }
  const auto is_channel = [&](int64_t source) { return source >= 0 && source < channels; };
  Enforce(sources_.empty() || (sources_.size() == channels && std::ranges::all_of(sources_, is_channel)),
          "sources must list {} channels, each below that", channels);
  return {y};
}

template <class Context>
void ConvOp<Context>::State(Inputs in, Facts& facts) const {
  const ConvShape shape = ShapeOf(in);
  const Window& window = shape.window;
  facts.per_example = true;
  facts.limits = epilogue_.limits;
  if (!epilogue_.has_residual || window.channels_last)
    facts.order = {.channels_last = window.channels_last, .images = 2};
  if (HasOwnKernel(shape)) StateOwnKernel(window, facts);
  if (in[1].count() == 0) return;
  facts.product = {.fused_type = "FusedConv",
                   .channel_axis = ChannelAxis(in[0], window.channels_last),
                   .groups = shape.groups,
                   .is_depthwise = shape.groups == window.channels && shape.groups == shape.filters,
                   .reads_channels_freely = ReadsChannelsFreely(shape),
                   .has_sources = !sources_.empty()};
}

template <class Context>
void ConvOp<Context>::StateOwnKernel(const Window& window, Facts& facts) const {
  if (!facts.order) return;
  facts.order->prefers_last = true;
  if (!window.channels_last) return;
  facts.takes_pitch = true;
  facts.pitched_inputs = {0};
  if (!epilogue_.has_residual) return;
  facts.pitched_inputs.push_back(Epilogue::kResidual);
  facts.overwritable = Epilogue::kResidual;
}

template <class Context>
math::Prologue ConvOp<Context>::PrologueOf(Inputs in) const {
  if (!has_prologue_) return {};
  const Input* last = in.end() - 3;
  return {last[0].data<float>(), last[1].data<float>(), last[2].data<float>(), prologue_limits_};
}

template <class Context>
int64_t ConvOp<Context>::Prepare(Context& context, Inputs in, Outputs /*out*/) {
  math::PrepareGemm(context);
  return Product({UnfoldedCount(ShapeOf(in).window), SizeOf(in[0].dtype)});
}

template <class Context>
void ConvOp<Context>::Run(Context& context, Inputs in, Outputs out) const {
  if (out[0].count() == 0) return;
  const ConvShape shape = ShapeOf(in);
  const Window& window = shape.window;
  const math::GemmShape product = ProductOf(shape);
  Window one_image = window;
  one_image.batch = 1;
  Dispatch(kFloats, shape.dtype, [&]<class T>() {
    for (int64_t image = 0; image < window.batch; ++image) {
      ConstData matrix{in[0].data<T>() + image * window.channels * window.input_area(), shape.dtype};
      if (NeedsUnfolding(window)) {
        const Data unfolded{context.template scratch<T>(UnfoldedCount(window)), shape.dtype};
        Unfold(context, one_image, shape.groups, matrix, unfolded);
        matrix = unfolded;
      }
      const Data y{out[0].data<T>() + image * shape.filters * window.output_area(), shape.dtype};
      const ConstData weights = in[1];
      math::Gemm(context, product, window.channels_last ? matrix : weights,
                 window.channels_last ? weights : matrix, nullptr, y);
    }
  });
  Finish(context, in, out[0]);
}

template <class Context>
void ConvOp<Context>::Finish(Context& context, Inputs in, const Output& y) const {
  ApplyEpilogue(context, epilogue_, in[2].pointer, ChannelAxis(y, arguments_.channels_last()), in, y);
}

template class ConvOp<BackendContext>;

DOPPIO_OPERATOR(Conv, ConvOp<Context>)
    .Doc(
        "Convolution over one to three spatial axes. W is [filters, channels / group, kernel...] in NCHW, "
        "and has its channels last in NHWC. The engines are CUDNN and PACKED, which are the defaults on a "
        "GPU and on the CPU, and GEMM.")
    .With(ConvArguments::Declare)
    .PackedInput(1);

DOPPIO_ENGINE(Conv, GEMM, kOnRequest, ConvOp<Context>);

DOPPIO_SYNONYM(Conv1D, Conv);
DOPPIO_SYNONYM(Conv2D, Conv);
DOPPIO_SYNONYM(Conv3D, Conv);
DOPPIO_SCHEMA(ConvRelu).RunsAs("Conv").Doc("Conv, and then Relu.");

DOPPIO_SCHEMA(FusedConv)
    .RunsAs("Conv")
    .Doc(
        "Conv with what the compiler fuses into it. Y = Conv(prologue(X)) + residual, between limits. The "
        "prologue is ScaleChannels, with the last three of six or seven inputs.")
    .Inputs({"X", "W", "b", "[residual]", "[center]", "[scale]", "[shift]"})
    .With(Epilogue::Declare)
    .Arg("prologue_min", "The prologue's lower limit.")
    .Arg("prologue_max", "Its upper limit.")
    .Arg("sources", "For each channel that W sees, the channel of X that it is. Default: in order.");

}  // namespace doppio
