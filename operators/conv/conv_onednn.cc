// Conv through oneDNN, for float32. It is fastest with channels last, so NCHW is transposed on the way in and
// out.
#include <dnnl.hpp>

#include "doppio/operators/conv/conv.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

using dnnl::memory;

const dnnl::engine& CpuEngine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

void Execute(const dnnl::primitive& primitive, const std::unordered_map<int, memory>& arguments) {
  dnnl::stream stream(CpuEngine());
  primitive.execute(stream, arguments);
  stream.wait();
}

memory::dims Join(memory::dims leading, const Window::Sizes& sizes, int rank) {
  leading.insert(leading.end(), sizes.end() - rank, sizes.end());
  return leading;
}

memory::desc Describe(const memory::dims& dims, int spatial_rank, bool channels_last) {
  const Dims strides = StridesInOrder(dims, spatial_rank, channels_last);
  return {dims, memory::data_type::f32, memory::dims(strides.begin(), strides.end())};
}

memory::dims WeightDims(const ConvShape& shape) {
  memory::dims dims = {shape.filters / shape.groups, shape.window.channels / shape.groups};
  if (shape.groups > 1) dims.insert(dims.begin(), shape.groups);
  return Join(dims, shape.window.kernel, shape.window.rank);
}

dnnl::convolution_forward::primitive_desc Plan(const ConvShape& shape, bool has_bias) {
  const Window& window = shape.window;
  const int rank = window.rank;
  const memory::desc x = Describe(Join({window.batch, window.channels}, window.input, rank), rank, true);
  const memory::desc y = Describe(Join({window.batch, shape.filters}, window.output, rank), rank, true);
  const memory::desc weights(WeightDims(shape), memory::data_type::f32, memory::format_tag::any);
  const memory::desc bias = has_bias ? Describe({shape.filters}, 0, false) : memory::desc();
  memory::dims gaps = Join({}, window.dilation, rank);
  for (auto& gap : gaps) --gap;
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const auto operation =
      std::make_tuple(dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, x, weights,
                      bias, y, Join({}, window.stride, rank), gaps, Join({}, window.pad_before, rank),
                      Join({}, window.pad_after, rank));
#if DNNL_VERSION_MAJOR >= 3
  return std::make_from_tuple<dnnl::convolution_forward::primitive_desc>(
      std::tuple_cat(std::tie(CpuEngine()), operation, std::tie(attributes)));
#else
  return {std::make_from_tuple<dnnl::convolution_forward::desc>(operation), attributes, CpuEngine()};
#endif
}

// In NCHW a pointwise convolution is a plain matrix product, which needs no transposes. That packs the
// weights on every run, which pays where each meets enough pixels.
bool IsBetterAsProduct(const ConvShape& shape) {
  constexpr int64_t kLeastArea = 128;
  constexpr int64_t kLeastFilters = 16;
  const Window& window = shape.window;
  return !window.channels_last && window.is_pointwise() && window.output_area() >= kLeastArea &&
         shape.filters >= kLeastFilters * shape.groups;
}

class OneDnnConvOp final : public ConvOp<CPUContext> {
 public:
  using ConvOp::ConvOp;

  int64_t Prepare(CPUContext& context, Inputs in, Outputs out) override {
    const ConvShape shape = ShapeOf(in);
    plan_ = {};
    if (shape.dtype == ScalarType::Float && shape.is_ordinary() && !IsBetterAsProduct(shape))
      context.WithThreads([&] { TryToPlan(shape, in); });
    if (!plan_) return ConvOp::Prepare(context, in, out);

    const Window& window = shape.window;
    constexpr int64_t kAlignment = 64;
    x_at_ = RoundUp<int64_t>(plan_.scratchpad_desc().get_size(), kAlignment);
    y_at_ = x_at_ + (window.channels_last ? 0 : RoundUp(in[0].bytes(), kAlignment));
    return scratch_bytes_ = y_at_ + (window.channels_last ? 0 : out[0].bytes());
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    if (!plan_) return ConvOp::Run(context, in, out);
    const ConvShape shape = ShapeOf(in);
    const Window& window = shape.window;
    char* scratch = context.scratch<char>(scratch_bytes_);
    const Data x{window.channels_last ? const_cast<void*>(in[0].pointer) : scratch + x_at_};
    const Data y{window.channels_last ? out[0].pointer : scratch + y_at_};
    if (!window.channels_last)
      math::Transpose(context, {window.batch, window.channels, window.input_area()}, {0, 2, 1}, in[0], x);
    context.WithThreads([&] {
      Execute(convolution_,
              {{DNNL_ARG_SRC, {plan_.src_desc(), CpuEngine(), x.pointer}},
               {DNNL_ARG_WEIGHTS, weights_},
               {DNNL_ARG_BIAS, {plan_.bias_desc(), CpuEngine(), const_cast<void*>(in[2].pointer)}},
               {DNNL_ARG_DST, {plan_.dst_desc(), CpuEngine(), y.pointer}},
               {DNNL_ARG_SCRATCHPAD, {plan_.scratchpad_desc(), CpuEngine(), scratch}}});
    });
    if (!window.channels_last)
      math::Transpose(context, {window.batch, window.output_area(), shape.filters}, {0, 2, 1}, y, out[0]);
    Finish(context, {in.data(), 2}, out[0]);  // oneDNN has added the bias, but its ReLU would lose NaN
  }

 private:
  // Leaves no plan if oneDNN cannot do it.
  void TryToPlan(const ConvShape& shape, Inputs in) {
    try {
      plan_ = Plan(shape, in.has(2));
    } catch (const dnnl::error&) {
      return;
    }
    convolution_ = dnnl::convolution_forward(plan_);
    if (weights_ && weights_.get_desc() == plan_.weights_desc() && packed_version_ == in[1].version) return;
    packed_version_ = -1;
    const memory given(Describe(WeightDims(shape), shape.window.rank, shape.window.channels_last),
                       CpuEngine(), const_cast<void*>(in[1].pointer));
    weights_ = memory(plan_.weights_desc(), CpuEngine());
    Execute(dnnl::reorder(given, weights_), {{DNNL_ARG_FROM, given}, {DNNL_ARG_TO, weights_}});
    packed_version_ = in[1].version;
  }

  dnnl::convolution_forward::primitive_desc plan_;
  dnnl::convolution_forward convolution_;
  memory weights_;
  int64_t packed_version_ = -1;
  int64_t x_at_ = 0;
  int64_t y_at_ = 0;
  int64_t scratch_bytes_ = 0;
};

DOPPIO_ENGINE(Conv, ONEDNN, kPreferred, OneDnnConvOp);

}  // namespace
}  // namespace doppio
