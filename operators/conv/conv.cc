#include "doppio/operators/conv/conv.h"

#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/utils/indexer.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/gemm.h"

namespace doppio {
namespace {

// Writes one line of an image's unfolded matrix. In NCHW that matrix is [channel, kernel, output], and a line
// runs along the output's width. In NHWC it is [output, group, kernel, channel], and a line runs along the
// channels.
template <class T>
struct Unfold {
  Indexer<int64_t, int64_t, 1 + Window::kAxes, 1 + 2 * Window::kAxes>
      lines;  // to the channel in x, and the place
  Window window;
  int64_t length;
  const T* x;
  T* matrix;

  Unfold(const ConvShape& shape, T* matrix) : window(shape.window), matrix(matrix) {
    const auto push = [&](const Window::Sizes& sizes, const Window::Sizes& steps, int axes) {
      for (int axis = axes - 1; axis >= 0; --axis) {
        std::array<int64_t, 1 + Window::kAxes> strides{};
        strides[1 + axis] = steps[axis];
        lines.Push(sizes[axis], strides);
      }
    };
    if (window.channels_last) {
      length = window.channels / shape.groups;
      push(window.kernel, window.dilation, Window::kAxes);
      lines.Push(shape.groups, {length});
      push(window.output, window.stride, Window::kAxes);
    } else {
      length = window.output[2];
      push(window.output, window.stride, Window::kAxes - 1);
      push(window.kernel, window.dilation, Window::kAxes);
      lines.Push(window.channels, {window.input_area()});
    }
  }

  DOPPIO_INLINE void operator()(int64_t line) const {
    const auto place = lines(line);
    const auto& [depth, height, width] = window.input;
    const int64_t d = place[1] - window.pad_before[0];
    const int64_t h = place[2] - window.pad_before[1];
    const int64_t w = place[3] - window.pad_before[2];
    const bool row_inside = d >= 0 && d < depth && h >= 0 && h < height;
    const int64_t first =
        place[0] + ((d * height + h) * width + w) * (window.channels_last ? window.channels : 1);
    const int64_t x_step = window.channels_last ? 1 : window.stride[2];
    const int64_t w_step = window.channels_last ? 0 : window.stride[2];
    T* to = matrix + line * length;
    for (int64_t i = 0; i < length; ++i) {
      const bool inside = row_inside && w + i * w_step >= 0 && w + i * w_step < width;
      to[i] = inside ? x[first + i * x_step] : T{};
    }
  }
};

// A pointwise convolution's input already is its unfolded matrix.
bool NeedsUnfolding(const Window& window) {
  return window.channels > 0 &&
         (window.kernel_area() != 1 || window.output != window.input || Product(window.stride) != 1);
}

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
ConvShape ConvOp<Context>::ShapeOf(Inputs in) const {
  const Input &x = in[0], &weights = in[1];
  weights.ExpectRank(3, 2 + Window::kAxes);
  x.ExpectRank(weights.rank(), weights.rank());
  const IntArrayRef kernel =
      IntArrayRef(weights.dims).slice(window_.channels_last() ? 1 : 2, weights.rank() - 2);
  return {x.dtype, window_.Over(x, kernel), weights.dims[0], groups_};
}

template <class Context>
TensorTypes ConvOp<Context>::Infer(Inputs in) const {
  const Input &x = in[0], &weights = in[1];
  x.ExpectType(kFloats);
  for (const Input& parameters : in.slice(1)) parameters.ExpectTypeOf(x);
  const ConvShape shape = ShapeOf(in);
  const Window& window = shape.window;
  const Dims kernel = window_.Kernel(x);
  if (!kernel.empty() && kernel != Window::Last(window.kernel, window.rank)) {
    weights.Refuse(
        fmt::format("match the kernel {} in {} order", kernel, window.channels_last ? "NHWC" : "NCHW"));
  }
  const int64_t channels = Product({window.channels_last ? weights.dims.back() : weights.dims[1], groups_});
  if (window.channels != channels) {
    x.Refuse(fmt::format("have the {} channels that {} takes, on axis {}", channels, Quoted{weights.name},
                         window.channels_last ? x.rank() - 1 : 1));
  }
  if (shape.filters % groups_ != 0)
    weights.Refuse(fmt::format("have filters that split into {} groups", groups_));
  if (in.has(2)) in[2].ExpectCount(shape.filters);
  return {{x.dtype, window.OutputDims(shape.filters)}};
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
  Dispatch(kFloats, shape.dtype, [&]<class T>() {
    for (int64_t image = 0; image < window.batch; ++image) {
      ConstData matrix{in[0].data<T>() + image * window.channels * window.input_area(), shape.dtype};
      if (NeedsUnfolding(window)) {
        Unfold<T> unfold(shape, context.template scratch<T>(UnfoldedCount(window)));
        unfold.x = static_cast<const T*>(matrix.pointer);
        math::ForEach(context, unfold.lines.count(), unfold);
        matrix.pointer = unfold.matrix;
      }
      const Data y{out[0].data<T>() + image * shape.filters * window.output_area(), shape.dtype};
      const ConstData weights = in[1];
      math::Gemm(context, product, window.channels_last ? matrix : weights,
                 window.channels_last ? weights : matrix, nullptr, y);
    }
  });
  AddBias(context, in, out[0]);
}

template <class Context>
void ConvOp<Context>::AddBias(Context& context, Inputs in, const Output& y) const {
  if (!in.has(2)) return;
  Dims per_channel(y.rank(), 1);
  per_channel[window_.channels_last() ? y.rank() - 1 : 1] = in[2].count();
  Dispatch(kFloats, y.dtype, [&]<class T>() {
    math::Map(context, Add{}, y.as<T>(), Span<const T>{y.data<T>(), y.dims}, in[2].as<T>(per_channel));
  });
}

template class ConvOp<BackendContext>;

DOPPIO_OPERATOR(Conv, ConvOp<Context>)
    .Doc(
        "Convolution over one to three spatial axes. W is [filters, channels / group, kernel...] in NCHW, "
        "and has its "
        "channels last in NHWC. The engines are CUDNN and ONEDNN, which are the defaults where present, and "
        "GEMM.")
    .Inputs({"X", "W", "[b]"})
    .Outputs({"Y"})
    .With(WindowArguments::Declare)
    .Arg("group", "The number of groups that channels and filters are split into. Default 1.")
    .PackedInput(1);

DOPPIO_ENGINE(Conv, GEMM, kOnRequest, ConvOp<Context>);

}  // namespace doppio
