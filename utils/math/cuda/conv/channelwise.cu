// Windows within one channel: depthwise convolutions and pools. A thread takes a run of one pixel's channels.
#include "doppio/utils/math/cuda/conv/common.cuh"
#include "doppio/utils/math/prefetch.h"

namespace doppio::math {
namespace {

enum class Kind { kConvolve, kMax, kMean };

struct Job {
  FlatWindow window;
  GpuConv::Operands operands;
  int channels;
  bool counts_padding = false;
  FixedDivisor<int64_t> runs{1};  // in a pixel
};

template <Kind kKind, class T, int kCount>
__global__ void __launch_bounds__(kThreads) ChannelwiseKernel(const __grid_constant__ Job job) {
  using Values = ElementRun<T, kCount>;
  constexpr int kSide = 3;  // of the patches of taps whose loads are all in flight together
  const FlatWindow& window = job.window;
  const GpuConv::Operands& operands = job.operands;
  const auto [pixel, run] = job.runs.DivMod(int64_t{blockIdx.x} * kThreads + threadIdx.x);
  const int channel = run * kCount;
  const FlatWindow::Corner corner = window.CornerOf(pixel);
  if constexpr (kKind == Kind::kConvolve) {
    for (int tap = 0; tap < kSide * kSide && IsSmallGrid(); ++tap)
      Prefetch(static_cast<const T*>(operands.packed) +
               min(tap, window.kernel_height * window.kernel_width - 1) * int64_t{job.channels} + channel);
  }
  AwaitPreviousKernel();
  if (pixel >= window.pixels) return;

  const Values zeros{};
  const Values bias = operands.bias != nullptr ? Values::From(operands.bias, channel) : zeros;
  const Values residual =
      operands.residual.data != nullptr
          ? Values::From(operands.residual.data, pixel * operands.residual.pitch + channel)
          : zeros;
  float results[kCount];
  for (float& result : results) result = kKind == Kind::kMax ? kBottom<float> : 0;
  int inside = 0;
  for (int top = 0; top < window.kernel_height; top += kSide) {
    for (int left = 0; left < window.kernel_width; left += kSide) {
      Values x[kSide * kSide], weights[kSide * kSide];
      bool counts[kSide * kSide];
#pragma unroll
      for (int tap = 0; tap < kSide * kSide; ++tap) {
        const int down = top + tap / kSide, across = left + tap % kSide,
                  at = window.PixelAt(corner, down, across);
        counts[tap] = at >= 0 && down < window.kernel_height && across < window.kernel_width;
        x[tap] = counts[tap] ? Values::From(operands.x.data, at * operands.x.pitch + channel) : zeros;
        if constexpr (kKind == Kind::kConvolve)
          weights[tap] = counts[tap]
                             ? Values::From(operands.packed,
                                            (down * window.kernel_width + across) * job.channels + channel)
                             : zeros;
      }
#pragma unroll
      for (int tap = 0; tap < kSide * kSide; ++tap) {
        inside += counts[tap];
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          const float value = x[tap].values[i];
          if constexpr (kKind == Kind::kConvolve)
            results[i] += value * static_cast<float>(weights[tap].values[i]);
          if constexpr (kKind == Kind::kMean) results[i] += value;
          if (kKind == Kind::kMax && counts[tap]) results[i] = Max(results[i], value);
        }
      }
    }
  }
  const float count = job.counts_padding ? window.kernel_height * window.kernel_width : max(inside, 1);
  Values y;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    y.values[i] = kKind == Kind::kMax    ? results[i]
                  : kKind == Kind::kMean ? results[i] / count
                                         : operands.limits(results[i] + static_cast<float>(bias.values[i]) +
                                                           static_cast<float>(residual.values[i]));
  }
  y.To(operands.y.data, pixel * operands.y.pitch + channel);
}

template <Kind kKind>
void RunChannelwise(CUDAContext& context, ScalarType dtype, Job job) {
  const int64_t size = SizeOf(dtype);
  const int64_t bytes = std::min({AccessBytes(job.operands.x, job.channels, size),
                                  AccessBytes(job.operands.residual, job.channels, size),
                                  AccessBytes(job.operands.y, job.channels, size)});
  Dispatch(kConvTypes, dtype, [&]<class T>() {
    const auto launch = [&]<int kCount>() {
      job.runs = FixedDivisor<int64_t>(job.channels / kCount);
      Launch(context, ChannelwiseKernel<kKind, T, kCount>,
             {CeilDiv(job.window.pixels * job.runs.divisor(), kThreads)}, job);
    };
    // A small job is over sooner if more threads share it.
    const bool is_small =
        int64_t{job.window.pixels} * job.channels <= int64_t{context.traits().multiprocessors} * 4 * kThreads;
    if (bytes == kGranule && !is_small) return launch.template operator()<kGranule / sizeof(T)>();
    bytes >= 2 * size ? launch.template operator()<2>() : launch.template operator()<1>();
  });
}

}  // namespace

void RunDepthwise(CUDAContext& context, const Window& window, ScalarType dtype,
                  const GpuConv::Operands& operands) {
  RunChannelwise<Kind::kConvolve>(context, dtype,
                                  {FlatWindow(window), operands, static_cast<int>(window.channels)});
}

void PoolChannelsLast(CUDAContext& context, const SmallPool& pool, ScalarType dtype, Pixels<const void> x,
                      Pixels<void> y) {
  const Job job{
      FlatWindow(pool.window), {.x = x, .y = y}, static_cast<int>(pool.window.channels), pool.counts_padding};
  (pool.is_max ? RunChannelwise<Kind::kMax> : RunChannelwise<Kind::kMean>)(context, dtype, job);
}

}  // namespace doppio::math
