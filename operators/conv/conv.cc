#include "doppio/operators/conv/conv.h"

#include "doppio/operators/conv/unfold.h"
#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/gemm.h"

namespace doppio {
namespace {

struct AddBias {
  bool rectifies;

  template <class T>
  DOPPIO_INLINE T operator()(T sum, T bias) const {
    return rectifies ? Relu{}(sum + bias) : sum + bias;
  }
};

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
TensorTypes ConvOp<Context>::Infer(Inputs in) const {
  in[0].ExpectType(kFloats);
  for (const Input& parameters : in.slice(1)) parameters.ExpectTypeOf(in[0]);
  const ConvShape shape = ShapeOf(in);
  return {{shape.dtype, shape.window.OutputDims(shape.filters)}};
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
  Dims per_channel(y.rank(), 1);
  per_channel[ShapeOf(in).window.channels_last ? y.rank() - 1 : 1] = in[2].count();
  Dispatch(kFloats, y.dtype, [&]<class T>() {
    const Span<const T> sums{y.data<T>(), y.dims};
    if (in.has(2)) {
      math::Map(context, AddBias{rectifies_}, y.as<T>(), sums, in[2].as<T>(per_channel));
    } else if (rectifies_) {
      math::Map(context, Relu{}, y.as<T>(), sums);
    }
  });
}

template class ConvOp<BackendContext>;

DOPPIO_OPERATOR(Conv, ConvOp<Context>)
    .Doc(
        "Convolution over one to three spatial axes. W is [filters, channels / group, kernel...] in NCHW, "
        "and has its channels last in NHWC. The engines are CUDNN and ONEDNN, which are the defaults where "
        "present, and GEMM.")
    .With(ConvArguments::Declare)
    .PackedInput(1);

DOPPIO_ENGINE(Conv, GEMM, kOnRequest, ConvOp<Context>);

DOPPIO_SYNONYM(Conv1D, Conv);
DOPPIO_SYNONYM(Conv2D, Conv);
DOPPIO_SYNONYM(Conv3D, Conv);
DOPPIO_SCHEMA(ConvRelu).RunsAs("Conv").Doc("Conv, and then Relu.");

}  // namespace doppio
