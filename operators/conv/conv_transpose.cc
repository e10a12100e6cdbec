#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/conv/conv_shape.h"
#include "doppio/operators/conv/unfold.h"
#include "doppio/utils/math/gemm.h"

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
    StateEitherOrder(arguments_.ShapeOf(in).window.channels_last, facts);
    facts.order->images = 2;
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
      Fold(context, window, shape.groups, matrices, in[2].pointer,
           {out[0].data<char>() + image * out[0].row_bytes(), shape.dtype});
    }
  }

 private:
  TransposedConvArguments arguments_;
};

DOPPIO_OPERATOR(ConvTranspose, ConvTransposeOp<Context>)
    .Doc(
        "The transpose of Conv, which enlarges images by the stride. W is [X's channels, Y's channels / "
        "group, kernel...] in NCHW, and has its second axis last in NHWC. The padding is cut off Y.")
    .With(TransposedConvArguments::Declare);

}  // namespace
}  // namespace doppio
