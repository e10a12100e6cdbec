#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/conv/conv_shape.h"
#include "doppio/operators/conv/unfold.h"
#include "doppio/utils/math/gemm.h"
#include "doppio/utils/math/packed_conv.h"

namespace doppio {
namespace {

// The unfolded matrices of `images`, from X and W. With several groups, the batch goes over those.
math::GemmShape ProductOf(const ConvShape& shape, int64_t images) {
  const Window& window = shape.window;
  const int64_t depth = shape.filters / shape.groups, area = window.output_area();
  const int64_t taps = window.channels / shape.groups * window.kernel_area();
  if (window.channels_last) {
    return {images * area,
            taps,
            depth,
            shape.groups,
            {false, shape.filters, depth},
            {.batch_stride = depth * taps},
            {false, taps * shape.groups, taps}};
  }
  return {taps,
          area,
          depth,
          images * shape.groups,
          {true, 0, shape.groups > 1 ? depth * taps : 0},
          {.batch_stride = depth * area},
          {.batch_stride = taps * area}};
}

template <class Context>
class ConvTransposeOp final : public ScratchOperator<Context> {
 public:
  explicit ConvTransposeOp(const Arguments& args) : arguments_(args) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    for (const Input& parameters : in.slice(1)) parameters.ExpectTypeOf(in[0]);
    return {{in[0].dtype, arguments_.ShapeOf(in).window.InputDims()}};
  }

  double MultiplyAdds(Inputs in) const override { return arguments_.ShapeOf(in).MultiplyAdds(); }

  void State(Inputs in, Facts& facts) const override {
    const ConvShape shape = arguments_.ShapeOf(in);
    facts.per_example = true;
    if (FoldsAnyChannels(shape) || FillsVectors(shape.window.channels / shape.groups))
      facts.order = {.channels_last = shape.window.channels_last, .images = 2};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    if (out[0].count() == 0) return;
    const ConvShape shape = arguments_.ShapeOf(in);
    Window window = shape.window;
    const int64_t batch = window.batch;
    const int64_t image_bytes =
        Product({window.channels, window.kernel_area(), window.output_area(), SizeOf(shape.dtype)});
    const int64_t step =
        shape.groups > 1 && !window.channels_last ? 1 : ItemsInPass<Context>(batch, image_bytes);
    const Data matrices{scratch.Take<char>(step * image_bytes), shape.dtype};
    if (scratch.measures()) return math::PrepareGemm(context);
    for (int64_t image = 0; image < batch; image += step) {
      window.batch = std::min(step, batch - image);
      const ConstData x{in[0].data<char>() + image * in[0].row_bytes(), shape.dtype}, weights = in[1];
      math::Gemm(context, ProductOf(shape, window.batch), window.channels_last ? x : weights,
                 window.channels_last ? weights : x, nullptr, matrices);
      void* images = out[0].data<char>() + image * out[0].row_bytes();
      if constexpr (Context::kDeviceType == DeviceType::CPU) {
        if (window.channels_last && FoldsAnyChannels(shape)) {
          math::FoldChannelsLast(context, window, static_cast<const float*>(matrices.pointer),
                                 in[2].data<float>(), static_cast<float*>(images));
          continue;
        }
      }
      Fold(context, window, shape.groups, matrices, in[2].pointer, {images, shape.dtype});
    }
  }

 private:
  // Whether NHWC is fast even with fewer channels than a register holds.
  static bool FoldsAnyChannels(const ConvShape& shape) {
    return shape.dtype == ScalarType::Float && shape.groups == 1 && shape.window.rank <= 2;
  }

  TransposedConvArguments arguments_;
};

DOPPIO_OPERATOR(ConvTranspose, ConvTransposeOp<Context>)
    .Doc(
        "The transpose of Conv, which enlarges images by the stride. W is [X's channels, Y's channels / "
        "group, kernel...] in NCHW, and has its second axis last in NHWC. The padding is cut off Y.")
    .With(TransposedConvArguments::Declare);

}  // namespace
}  // namespace doppio
