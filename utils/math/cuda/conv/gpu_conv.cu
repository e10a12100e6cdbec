#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/cuda/conv/common.cuh"
#include "doppio/utils/math/cuda/conv/tile_plan.h"
#include "doppio/utils/math/functors.h"

namespace doppio::math {
namespace {

constexpr int kPaddedChannels = 4;

// An image's three colours allow only accesses of single elements. Four channels take one for each pixel.
bool PadsChannels(const ConvProblem& problem) {
  return problem.groups == 1 && problem.window.channels < kPaddedChannels && !problem.is_depthwise() &&
         !problem.window.reads_one_pixel();
}

ConvProblem Padded(ConvProblem problem) {
  if (PadsChannels(problem)) problem.window.channels = kPaddedChannels;
  return problem;
}

template <class T>
struct PadChannels {
  Pixels<const T> x;
  int channels;
  void* y;

  __device__ void operator()(int64_t pixel) const {
    ElementRun<T, kPaddedChannels> run{};
    for (int c = 0; c < kPaddedChannels; ++c)
      run.values[c] = c < channels ? x.data[pixel * x.pitch + c] : T{};
    run.To(y, pixel * kPaddedChannels);
  }
};

// From [filters, taps, channels] to RunTiles' order. The kernel leaves it to the tensor cores to cut weights
// to TF32, so they are rounded here.
template <class T>
struct PackSlabs {
  static constexpr int kInSlab = kSlabBytes / sizeof(T);

  const T* weights;
  int64_t filters, taps, channels, padded_channels;
  bool rounds;
  T* packed;

  __device__ void operator()(int64_t index) const {
    const int64_t row = index / kInSlab, depth = row / filters * kInSlab + index % kInSlab;
    const int64_t tap = depth / padded_channels, channel = depth % padded_channels;
    T weight =
        tap < taps && channel < channels ? weights[(row % filters * taps + tap) * channels + channel] : T{};
    if constexpr (std::is_same_v<T, float>) {
      uint32_t rounded;
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(weight));
      weight = rounds ? __uint_as_float(rounded) : weight;
    }
    packed[index] = weight;
  }
};

}  // namespace

bool GpuConv::Suits(ScalarType dtype, const Window& window, int64_t filters) {
  constexpr int64_t kMost = 1 << 30;  // so that sums of two fit 32 bits
  constexpr int64_t kMostTaps = 15;   // along an axis, as each gets a bit
  const auto is_small = [&](int axis) {
    return window.output[axis] * window.stride[axis] + window.kernel[axis] * window.dilation[axis] < kMost &&
           window.pad_before[axis] < kMost && window.kernel[axis] <= kMostTaps;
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

std::string GpuConv::format() const {
  return problem_.is_depthwise() ? "depthwise"
                                 : fmt::format("slabs of {} channels{}", Padded(problem_).group_channels(),
                                               in_tf32_ ? " in TF32" : "");
}

c10::DataPtr GpuConv::Pack(CUDAContext& context, const void* weights) const {
  const int64_t filters = problem_.filters, taps = problem_.window.kernel_area(),
                channels = Padded(problem_).group_channels();
  const int64_t size = SizeOf(dtype_),
                rows = CeilDiv(taps * channels * size, kSlabBytes) * filters + kMostTileFilters;
  c10::DataPtr packed = context.Allocate(problem_.is_depthwise() ? filters * taps * size : rows * kSlabBytes);
  Dispatch(kConvTypes, dtype_, [&]<class T>() {
    if (problem_.is_depthwise())
      return Transpose(context, {filters, taps}, {1, 0}, {weights, dtype_}, {packed.get(), dtype_});
    ForEach(context, rows * kSlabBytes / size,
            PackSlabs<T>{static_cast<const T*>(weights), filters, taps, problem_.group_channels(), channels,
                         in_tf32_, static_cast<T*>(packed.get())});
  });
  context.Synchronize();  // kernels read weights before they wait, and from any stream
  return packed;
}

int64_t GpuConv::scratch_bytes() const {
  return PadsChannels(problem_)
             ? problem_.window.batch * problem_.window.input_area() * kPaddedChannels * SizeOf(dtype_)
             : 0;
}

void GpuConv::Run(CUDAContext& context, Operands operands) const {
  if (problem_.is_depthwise()) return RunDepthwise(context, problem_.window, dtype_, operands);
  if (!PadsChannels(problem_))
    return RunTiles(context, problem_, dtype_, in_tf32_, static_cast<const int*>(sources_.get()), operands);
  const Window& window = problem_.window;
  void* padded = context.scratch<char>(scratch_bytes());
  Dispatch(kConvTypes, dtype_, [&]<class T>() {
    ForEach(context, window.batch * window.input_area(),
            PadChannels<T>{operands.x.As<const T>(), static_cast<int>(window.channels), padded});
  });
  operands.x = {padded, kPaddedChannels};
  RunTiles(context, Padded(problem_), dtype_, in_tf32_, nullptr, operands);
}

}  // namespace doppio::math
