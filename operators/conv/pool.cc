#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/conv/window_rows.h"
#include "doppio/utils/math/elementary.h"
#include "doppio/utils/math/gpu_conv.h"
#include "doppio/utils/math/packed_conv.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

// A pool has a Term for each element, and gives a result from their maximum or sum, and their number.
struct MaxPool {
  static constexpr TypeList<float, Half, BFloat16, double, uint8_t> kTypes{};

  explicit MaxPool(const Arguments& /*args*/) {}

  template <class T>
  DOPPIO_INLINE T Term(T x) const {
    return x;
  }
  template <class T>
  DOPPIO_INLINE T Result(T largest, float /*count*/) const {
    return largest;
  }
};

struct AveragePool {
  static constexpr auto kTypes = kFloats;

  explicit AveragePool(const Arguments& /*args*/) {}

  template <class T>
  DOPPIO_INLINE T Term(T x) const {
    return x;
  }
  template <class T>
  DOPPIO_INLINE T Result(T sum, float count) const {
    return sum / (count < 1 ? 1 : count);
  }
};

struct LpPool {
  static constexpr auto kTypes = kFloats;

  float p;

  explicit LpPool(const Arguments& args) : p(args.Float32("p", 2)) { Enforce(p > 0, "p must be positive"); }

  template <class T>
  DOPPIO_INLINE T Term(T x) const {
    return std::pow(std::abs(x), static_cast<T>(p));
  }
  template <class T>
  DOPPIO_INLINE T Result(T sum, float /*count*/) const {
    return std::pow(sum, 1 / static_cast<T>(p));
  }
};

// A row of the output runs along the width in NCHW, and along the channels in NHWC.
template <class T, class Pool>
struct PoolRow {
  using Value = Wide<T>;
  static constexpr bool kIsMax = std::is_same_v<Pool, MaxPool>;

  WindowRows rows;  // to the image in x, and the window's corner
  Window window;
  StridedRow strided;
  int64_t length;
  Pool pool;
  float padded_count;  // if the padding counts, and else 0
  const T* x;
  T* y;
  int64_t x_pitch, y_pitch;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const auto place = rows(row);
    Window::Sizes start, first, end;
    for (int axis = 0; axis < Window::kAxes; ++axis) {
      start[axis] = place[1 + axis] - window.pad_before[axis];
      first[axis] = std::max<int64_t>(start[axis], 0);
      end[axis] = std::max(std::min(start[axis] + window.kernel[axis], window.input[axis]), first[axis]);
    }
    // The rows of a large window are summed apart, which keeps it accurate.
    const bool is_large = !kIsMax && window.kernel[0] * window.kernel[1] * window.kernel[2] > 64;
    Value results[math::Strip::kWidth], earlier[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t /*column*/) {
      results[slot] = earlier[slot] = kIsMax ? math::kBottom<Value> : 0;
    });
    const auto take = [&](int slot, int64_t /*column*/, Value value) {
      results[slot] = kIsMax ? math::Max(results[slot], value) : results[slot] + pool.Term(value);
    };
    for (int64_t d = first[0]; d < end[0]; ++d) {
      for (int64_t h = first[1]; h < end[1]; ++h) {
        const int64_t pixel = (d * window.input[1] + h) * window.input[2];
        if (window.channels_last) {
          for (int64_t w = first[2]; w < end[2]; ++w) {
            const T* from = x + place[0] + (pixel + w) * x_pitch;
            strip.Each([&](int slot, int64_t column) { take(slot, column, from[column]); });
          }
        } else {
          const int64_t leftmost =
              std::max(start[2], -(length - 1) * window.stride[2]);  // that any column reads from
          for (int64_t w = leftmost; w < std::min(start[2] + window.kernel[2], window.input[2]); ++w)
            strided.Read(strip, x + place[0] + pixel, w, take);
        }
        if (is_large)
          strip.Each(
              [&](int slot, int64_t /*column*/) { earlier[slot] += results[slot], results[slot] = 0; });
      }
    }
    const auto lines = static_cast<float>((end[0] - first[0]) * (end[1] - first[1]));
    const auto write = [&](int slot, int64_t column, int64_t inside) {
      const float count = padded_count > 0 ? padded_count : lines * static_cast<float>(inside);
      y[row * y_pitch + column] = pool.Result(is_large ? earlier[slot] : results[slot], count);
    };
    const int64_t span = window.channels_last ? end[2] - first[2] : window.kernel[2];
    strip.Each([&](int slot, int64_t column) { write(slot, column, span); });
    if (!std::is_same_v<Pool, AveragePool> || window.channels_last) return;
    const auto write_cut = [&](int slot, int64_t column) {
      const int64_t from = start[2] + column * window.stride[2];
      write(slot, column, std::min(from + span, window.input[2]) - std::max<int64_t>(from, 0));
    };
    strip.Each(0, strided.FirstFrom(start[2], 0), write_cut);
    strip.Each(strided.FirstFrom(start[2] + span - 1, window.input[2]), length, write_cut);
  }
};

// Each device has a kernel of its own for the usual types. Returns whether that ran.
template <class Context>
bool RunInRegisters(Context& context, const math::SmallPool& pool, const Input& x, const Output& y) {
  if constexpr (Context::kDeviceType == DeviceType::CPU) {
    if (x.dtype != ScalarType::Float) return false;
    math::PoolChannelsLast(context, pool, {x.data<float>(), x.row_pitch()}, {y.data<float>(), y.row_pitch()});
  } else {
    if (!math::GpuConv::Suits(x.dtype, pool.window, pool.window.channels)) return false;
    math::PoolChannelsLast(context, pool, x.dtype, {x.pointer, x.row_pitch()}, {y.pointer, y.row_pitch()});
  }
  return true;
}

template <class Context, class Pool>
class PoolOp final : public Operator<Context> {
 public:
  explicit PoolOp(const Arguments& args)
      : window_(args),
        pool_(args),
        global_(args.Flag("global_pooling")),
        counts_padding_(args.Flag("count_include_pad")) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(Pool::kTypes);
    const Window window = WindowOver(x);
    Enforce(window.dilation == Window::Sizes{1, 1, 1}, "pooling has no dilation");
    Enforce(window_.PadsLessThan(x, Window::Last(window.kernel, window.rank)),
            "the padding must be smaller than the kernel");
    Enforce(!global_ || IsGlobal(window), "global pooling has no padding");
    return {{x.dtype, window.OutputDims(window.channels)}};
  }

  void State(Inputs in, Facts& facts) const override {
    StateEitherOrder(window_.channels_last(), facts);
    facts.takes_pitch = window_.channels_last() && !IsGlobal(WindowOver(in[0]));
    if (facts.takes_pitch) facts.pitched_inputs = {0};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const Window window = WindowOver(x);
    if (IsGlobal(window) && !std::is_same_v<Pool, LpPool> && x.dtype != ScalarType::Byte) {
      const auto reduction = std::is_same_v<Pool, MaxPool> ? math::Reduction::kMax : math::Reduction::kMean;
      return math::Reduce(context, reduction, x.dims, out[0].dims, x, out[0]);
    }
    if (out[0].count() == 0) return;
    if (!std::is_same_v<Pool, LpPool> && math::SmallPool::Suits(window) &&
        RunInRegisters(context, {window, std::is_same_v<Pool, MaxPool>, counts_padding_}, x, out[0]))
      return;
    WindowRows rows;
    rows.PushAxes(window.output, window.stride, Window::kAxes - (window.channels_last ? 0 : 1));
    const int64_t images = window.batch * (window.channels_last ? 1 : window.channels);
    rows.Push(images, {x.count(0, x.rank() - 1) / images * x.row_pitch()});
    const int64_t length = out[0].dims.back();
    const float padded_count = counts_padding_ ? static_cast<float>(window.kernel_area()) : 0;
    Dispatch(Pool::kTypes, x.dtype, [&]<class T>() {
      math::ForEachStrip(context, rows.count(), length, window.kernel_area(),
                         PoolRow<T, Pool>{rows, window, StridedRow(window), length, pool_, padded_count,
                                          x.data<T>(), out[0].data<T>(), x.row_pitch(), out[0].row_pitch()});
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
  Pool pool_;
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

DOPPIO_OPERATOR(MaxPool, PoolOp<Context, MaxPool>)
    .Doc(
        "The largest value in each window, over one to three spatial axes. Padding never wins, and NaN "
        "always does.")
    .With(DeclarePool);

DOPPIO_OPERATOR(AveragePool, PoolOp<Context, AveragePool>)
    .Doc("The mean of each window, over one to three spatial axes.")
    .With(DeclarePool);

DOPPIO_OPERATOR(LpPool, PoolOp<Context, LpPool>)
    .Doc("The p-norm of each window, over one to three spatial axes.")
    .With(DeclarePool)
    .Arg("p", "Default 2.");

DOPPIO_SYNONYM(MaxPool1D, MaxPool);
DOPPIO_SYNONYM(MaxPool2D, MaxPool);
DOPPIO_SYNONYM(MaxPool3D, MaxPool);
DOPPIO_SYNONYM(AveragePool1D, AveragePool);
DOPPIO_SYNONYM(AveragePool2D, AveragePool);
DOPPIO_SYNONYM(AveragePool3D, AveragePool);

}  // namespace
}  // namespace doppio
