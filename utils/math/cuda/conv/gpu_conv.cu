#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/cuda/conv/common.cuh"
#include "doppio/utils/math/cuda/conv/tile_plan.h"
#include "doppio/utils/math/functors.h"

namespace doppio::math {
namespace {

// The kernel rounds weights to TF32 by adding to their bits, which would carry a NaN's payload into its sign.
struct QuietNans {
  float* weights;

  __device__ void operator()(int64_t index) const {
    if (isnan(weights[index])) weights[index] = __int_as_float(0x7fc00000);
  }
};

}  // namespace

bool GpuConv::Suits(ScalarType dtype, const Window& window, int64_t filters) {
  constexpr int64_t kMost = 1 << 30;  // so that sums of two fit 32 bits
  const auto is_small = [&](int axis) {
    return window.output[axis] * window.stride[axis] + window.kernel[axis] * window.dilation[axis] < kMost &&
           window.pad_before[axis] < kMost;
  };
  return (dtype == ScalarType::Float || IsHalf(dtype)) && window.rank <= 2 && window.channels > 0 &&
         filters > 0 &&
         std::max({window.batch * window.input_area(), window.batch * window.output_area(),
                   window.channels * window.kernel_area(), filters}) < kMost &&
         is_small(1) && is_small(2);
}

GpuConv::GpuConv(CUDAContext& context, const ConvProblem& problem, ScalarType dtype, bool in_tf32)
    : problem_(problem), dtype_(dtype), in_tf32_(in_tf32) {
  if (problem.sources.empty()) return;
  const std::vector<int> sources(problem.sources.begin(), problem.sources.end());
  sources_ = context.Allocate(sources.size() * sizeof(int));
  context.Copy(sources_.get(), sources.data(), sources.size() * sizeof(int));
}

std::string GpuConv::format() const { return problem_.is_depthwise() ? "depthwise" : "slabs"; }

c10::DataPtr GpuConv::Pack(CUDAContext& context, const void* weights) const {
  const int64_t depth = problem_.group_channels() * problem_.window.kernel_area(),
                row_bytes = depth * SizeOf(dtype_);
  const int64_t pitch = RoundUp(row_bytes, problem_.is_depthwise() ? 1 : kSlabBytes),
                bytes = problem_.filters * pitch;
  c10::DataPtr packed = context.Allocate(bytes);
  if (problem_.is_depthwise()) {
    Transpose(context, {problem_.filters, depth}, {1, 0}, {weights, dtype_}, {packed.get(), dtype_});
  } else {
    FillBits(context, bytes / 4, 0, {packed.get(), ScalarType::Int});
    CopyMatrix(context, problem_.filters, row_bytes, weights, row_bytes, packed.get(), pitch);
    if (dtype_ == ScalarType::Float)
      ForEach(context, bytes / 4, QuietNans{static_cast<float*>(packed.get())});
  }
  context.Synchronize();  // kernels read weights before they wait, and from any stream
  return packed;
}

void GpuConv::Run(CUDAContext& context, const Operands& operands) const {
  if (problem_.is_depthwise()) return RunDepthwise(context, problem_.window, dtype_, operands);
  RunTiles(context, problem_, dtype_, in_tf32_, static_cast<const int*>(sources_.get()), operands);
}

}  // namespace doppio::math
