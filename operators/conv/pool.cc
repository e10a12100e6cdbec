#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/conv/window.h"
#include "doppio/utils/indexer.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

using math::Reduction;

// One output element.
template <class T, Reduction kReduction>
struct PoolWindow {
  using Acc = Wide<T>;

  Indexer<int64_t, int64_t, 1 + Window::kAxes, 2 + Window::kAxes>
      outputs;  // to the image in x, and the window's corner
  Window::Sizes input, kernel, pad, x_strides;
  bool counts_padding;
  const T* x;
  T* y;

  PoolWindow(const Window& window, bool counts_padding, const T* x, T* y)
      : input(window.input),
        kernel(window.kernel),
        pad(window.pad_before),
        counts_padding(counts_padding),
        x(x),
        y(y) {
    int64_t x_stride = window.channels_last ? window.channels : 1;
    if (window.channels_last) outputs.Push(window.channels, {1});
    for (int axis = Window::kAxes - 1; axis >= 0; --axis) {
      std::array<int64_t, 1 + Window::kAxes> strides{};
      strides[1 + axis] = window.stride[axis];
      outputs.Push(window.output[axis], strides);
      x_strides[axis] = std::exchange(x_stride, x_stride * input[axis]);
    }
    outputs.Push(window.batch * (window.channels_last ? 1 : window.channels), {x_stride});
  }

  DOPPIO_INLINE void operator()(int64_t index) const {
    const auto place = outputs(index);
    const T* corner = x + place[0];
    int extents[Window::kAxes];
    for (int axis = 0; axis < Window::kAxes; ++axis) {
      const int64_t start = place[1 + axis] - pad[axis];
      const int64_t first = std::max<int64_t>(start, 0);
      extents[axis] =
          static_cast<int>(std::max<int64_t>(std::min(start + kernel[axis], input[axis]) - first, 0));
      corner += first * x_strides[axis];
    }
    constexpr Acc kNothing = kReduction == Reduction::kMax ? math::kBottom<Acc> : 0;
    const auto combine = [](Acc a, Acc b) { return kReduction == Reduction::kMax ? math::Max(a, b) : a + b; };
    Acc result = kNothing;
    for (int d = 0; d < extents[0]; ++d) {
      for (int h = 0; h < extents[1]; ++h) {
        const T* row = corner + d * x_strides[0] + h * x_strides[1];
        Acc of_row = kNothing;  // apart, so that a large window's sum stays accurate
        for (int w = 0; w < extents[2]; ++w) of_row = combine(of_row, row[w * x_strides[2]]);
        result = combine(result, of_row);
      }
    }
    if constexpr (kReduction == Reduction::kMean) {
      const int64_t count =
          counts_padding ? kernel[0] * kernel[1] * kernel[2] : int64_t{extents[0]} * extents[1] * extents[2];
      result /= static_cast<Acc>(std::max<int64_t>(count, 1));
    }
    y[index] = result;
  }
};

template <class Context, Reduction kReduction>
class PoolOp final : public Operator<Context> {
 public:
  explicit PoolOp(const Arguments& args)
      : window_(args),
        global_(args.Flag("global_pooling")),
        counts_padding_(args.Flag("count_include_pad")) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    const Window window = WindowOver(x);
    Enforce(window.dilation == Window::Sizes{1, 1, 1}, "pooling has no dilation");
    Enforce(window_.PadsLessThan(x, Window::Last(window.kernel, window.rank)),
            "the padding must be smaller than the kernel");
    Enforce(!global_ || IsGlobal(window), "global pooling has no padding");
    return {{x.dtype, window.OutputDims(window.channels)}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const Window window = WindowOver(x);
    if (IsGlobal(window)) return math::Reduce(context, kReduction, x.dims, out[0].dims, x, out[0]);
    if (out[0].count() == 0) return;
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::ForEach(context, out[0].count(),
                    PoolWindow<T, kReduction>(window, counts_padding_, x.data<T>(), out[0].data<T>()));
    });
  }

 private:
  static bool IsGlobal(const Window& window) {
    return window.kernel == window.input && window.output_area() == 1 && window.pad_before == Window::Sizes{};
  }

  Window WindowOver(const Input& x) const {
    x.ExpectRank(3);
    const Dims kernel = global_
                            ? Dims(IntArrayRef(x.dims).slice(window_.channels_last() ? 1 : 2, x.rank() - 2))
                            : window_.Kernel(x);
    Enforce(!kernel.empty(), "it needs a kernel, or global_pooling");
    return window_.Over(x, kernel);
  }

  WindowArguments window_;
  bool global_;
  bool counts_padding_;
};

void DeclarePool(OperatorSchema& schema) {
  schema.Inputs({"X"})
      .Outputs({"Y"})
      .With(WindowArguments::Declare)
      .Arg("global_pooling", "Whether the window is the whole image. Default 0.")
      .Arg("count_include_pad", "Whether padding counts in an average. Default 0.");
}

DOPPIO_OPERATOR(MaxPool, PoolOp<Context, Reduction::kMax>)
    .Doc(
        "The largest value in each window, over one to three spatial axes. Padding never wins, and NaN "
        "always does.")
    .With(DeclarePool);

DOPPIO_OPERATOR(AveragePool, PoolOp<Context, Reduction::kMean>)
    .Doc("The mean of each window, over one to three spatial axes.")
    .With(DeclarePool);

}  // namespace
}  // namespace doppio
