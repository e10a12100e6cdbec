// The GPU's engine: doppio's own kernels for NHWC, which the compiler arranges, and else cuDNN's graph API.
#include <algorithm>
#include <map>

#include "doppio/operators/conv/conv.h"
#include "doppio/operators/conv/packed_weights.h"
#include "doppio/utils/cudnn.h"

namespace doppio {
namespace {

using cudnn::Descriptor;

std::optional<cudnn::Plan> PlanConvolution(CUDAContext& context, const ConvShape& shape) {
  const Window& window = shape.window;
  const int rank = std::max(window.rank, 2);  // cuDNN has no 1-D convolution
  bool supported = true;

  const auto tensor = [&](int64_t id, int64_t leading, int64_t channels, const Window::Sizes& sizes) {
    Descriptor descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    Dims dims = {leading, channels};
    dims.append(Window::Last(sizes, rank));
    descriptor.Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn::DataType(shape.dtype))
        .SetInts(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
        .SetInts(CUDNN_ATTR_TENSOR_STRIDES, StridesInOrder(dims, rank, window.channels_last))
        .SetInts(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
        .SetInts(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16});
    supported &= descriptor.Finalize();
    return descriptor;
  };

  Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  convolution
      .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn::DataType(WideType(shape.dtype)))
      .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .SetInts(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {rank})
      .SetInts(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Window::Last(window.pad_before, rank))
      .SetInts(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Window::Last(window.pad_after, rank))
      .SetInts(CUDNN_ATTR_CONVOLUTION_DILATIONS, Window::Last(window.dilation, rank))
      .SetInts(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Window::Last(window.stride, rank));
  const Descriptor x = tensor(0, window.batch, window.channels, window.input);
  const Descriptor weights = tensor(1, shape.filters, window.channels / shape.groups, window.kernel);
  const Descriptor y = tensor(2, window.batch, shape.filters, window.output);
  if (!supported || !convolution.Finalize()) return std::nullopt;

  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  operation.Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, weights)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
      .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, convolution);
  const auto set_factors = [&](cudnnBackendAttributeType_t type, auto one) {
    operation.Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, type, one)
        .Set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, type, one * 0);
  };
  shape.dtype == ScalarType::Double ? set_factors(CUDNN_TYPE_DOUBLE, 1.0)
                                    : set_factors(CUDNN_TYPE_FLOAT, 1.0F);
  return operation.Finalize() ? cudnn::Plan::For(context, operation, shape.dtype) : std::nullopt;
}

// A plan takes milliseconds to make, and most of a net's layers repeat an earlier one's shape.
class PlanCache {
 public:
  explicit PlanCache(CUDAContext& context) : context_(context) {}

  std::optional<cudnn::Plan> For(const ConvShape& shape) {
    constexpr size_t kMostPlans = 1024;
    if (const auto found = plans_.find(shape); found != plans_.end()) return found->second;
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_[shape] = PlanConvolution(context_, shape);
  }

 private:
  CUDAContext& context_;
  std::map<ConvShape, std::optional<cudnn::Plan>> plans_;
};

class CudnnConvOp final : public ConvOp<CUDAContext> {
 public:
  using ConvOp::ConvOp;

  int64_t Prepare(CUDAContext& context, Inputs in, Outputs out) override {
    const ConvShape shape = ShapeOf(in);
    if (shape.window.channels_last && HasOwnKernel(shape) && out[0].count() > 0) {
      weights_ = PackedWeights<CUDAContext>(context, ProblemOf(shape), in[1], epilogue_);
      return weights_->scratch_bytes();
    }
    weights_.reset();
    plan_ = shape.is_ordinary() ? context.resource<PlanCache>().For(shape) : std::nullopt;
    return plan_ ? plan_->workspace_bytes() : ConvOp::Prepare(context, in, out);
  }

  void Run(CUDAContext& context, Inputs in, Outputs out) const override {
    if (weights_) {
      return weights_->Run(context, in, epilogue_, {in[0].pointer, in[0].row_pitch()},
                           {out[0].pointer, out[0].row_pitch()}, PrologueOf(in));
    }
    if (!plan_) return ConvOp::Run(context, in, out);
    plan_->Run(context, {in[0].pointer, in[1].pointer, out[0].pointer});
    Finish(context, in, out[0]);
  }

 private:
  bool HasOwnKernel(const ConvShape& shape) const override {
    return math::GpuConv::Suits(shape.dtype, shape.window, shape.filters);
  }

  std::optional<PackedWeights<CUDAContext>> weights_;
  std::optional<cudnn::Plan> plan_;
};

DOPPIO_ENGINE(Conv, CUDNN, kPreferred, CudnnConvOp);

}  // namespace
}  // namespace doppio
