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
  const T* first = static_cast<const T*>(operands.x.data) + corner.pixel * operands.x.pitch + channel;
  const int64_t across_step = window.dilation.x * operands.x.pitch,
                down_step = window.dilation.y * (window.width * operands.x.pitch);
  for (int top = 0; top < window.kernel_height; top += kSide) {
    for (int left = 0; left < window.kernel_width; left += kSide) {
      Values x[kSide * kSide], weights[kSide * kSide];
      bool counts[kSide * kSide];
      const T* patch = first + top * down_step + left * across_step;
#pragma unroll
      for (int tap = 0; tap < kSide * kSide; ++tap) {
        const int down = top + tap / kSide, across = left + tap % kSide;
        const int rows = down * window.dilation.y, columns = across * window.dilation.x;
        counts[tap] = window.IsInside(corner, rows, columns) && down < window.kernel_height &&
                      across < window.kernel_width;
        x[tap] =
            counts[tap] ? Values::From(patch + tap / kSide * down_step, tap % kSide * across_step) : zeros;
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
  Values::Of([&](int i) {
    return kKind == Kind::kMax    ? results[i]
           : kKind == Kind::kMean ? results[i] / count
                                  : Limited(results[i] + bias[i] + residual[i], operands.limits);
  }).To(operands.y.data, pixel * operands.y.pitch + channel);
}

template <int kStride>
constexpr int kColumnPixels = kStride == 1 ? 7 : 4;

// A large 3 by 3 convolution is bound by its instructions. So a thread takes a column of pixels, and loads
// and converts each input once for all windows there. The job's window counts such columns as its pixels.
template <class T, int kCount, int kStride>
__global__ void __launch_bounds__(kThreads) ColumnKernel(const __grid_constant__ Job job, int output_height) {
  using Values = ElementRun<T, kCount>;
  constexpr int kPixels = kColumnPixels<kStride>, kLines = (kPixels - 1) * kStride + 3;
  const FlatWindow& window = job.window;
  const GpuConv::Operands& operands = job.operands;
  const auto [column, run] = job.runs.DivMod(int64_t{blockIdx.x} * kThreads + threadIdx.x);
  const int channel = run * kCount;
  const FlatWindow::Corner corner = window.CornerOf(column);
  const auto [band, across] = window.line.DivMod(column);
  const auto [image, band_in_image] = window.lines.DivMod(band);
  const int top = band_in_image * kPixels,
            pixel = (image * output_height + top) * window.line.divisor() + across;
  AwaitPreviousKernel();
  if (column >= window.pixels) return;

  Values x[kLines][3], taps[9];
  const T* line = static_cast<const T*>(operands.x.data) + corner.pixel * operands.x.pitch + channel;
#pragma unroll
  for (int down = 0; down < kLines; ++down, line += window.width * operands.x.pitch) {
    for (int right = 0; right < 3; ++right)
      x[down][right] =
          window.IsInside(corner, down, right) ? Values::From(line, right * operands.x.pitch) : Values{};
  }
  for (int tap = 0; tap < 9; ++tap) taps[tap] = Values::From(operands.packed, tap * job.channels + channel);
  const Values bias = operands.bias != nullptr ? Values::From(operands.bias, channel) : Values{};
  T* y = static_cast<T*>(operands.y.data) + pixel * operands.y.pitch + channel;
#pragma unroll
  for (int down = 0; down < kPixels; ++down, y += window.line.divisor() * operands.y.pitch) {
    const Values result = Values::Of([&](int i) {
      float sum = bias[i];
#pragma unroll
      for (int tap = 0; tap < 9; ++tap) sum += x[down * kStride + tap / 3][tap % 3][i] * taps[tap][i];
      return Limited(sum, operands.limits);
    });
    if (top + down < output_height) result.To(y, 0);
  }
}

template <class T, int kCount, int kStride>
void LaunchColumns(CUDAContext& context, Window window, Job job) {
  const auto height = static_cast<int>(window.output[1]);
  window.output[1] = CeilDiv(window.output[1], kColumnPixels<kStride>);
  window.stride[1] *= kColumnPixels<kStride>;
  job.window = FlatWindow(window);
  job.runs = FixedDivisor<int64_t>(job.channels / kCount);
  Launch(context, ColumnKernel<T, kCount, kStride>,
         {CeilDiv(job.window.pixels * job.runs.divisor(), kThreads)}, job, height);
}

int64_t AccessBytesOf(const Job& job, int64_t size) {
  return std::min({AccessBytes(job.operands.x, job.channels, size),
                   AccessBytes(job.operands.residual, job.channels, size),
                   AccessBytes(job.operands.y, job.channels, size)});
}

// In elements to a thread, if the GPU were just full.
int64_t LoadOf(const CUDAContext& context, const Job& job) {
  return int64_t{job.window.pixels} * job.channels /
         (int64_t{context.traits().multiprocessors} * 4 * kThreads);
}

template <Kind kKind>
void RunChannelwise(CUDAContext& context, ScalarType dtype, Job job) {
  const int64_t size = SizeOf(dtype), bytes = AccessBytesOf(job, size);
  Dispatch(kConvTypes, dtype, [&]<class T>() {
    const auto launch = [&]<int kCount>() {
      job.runs = FixedDivisor<int64_t>(job.channels / kCount);
      Launch(context, ChannelwiseKernel<kKind, T, kCount>,
             {CeilDiv(job.window.pixels * job.runs.divisor(), kThreads)}, job);
    };
    // A small job is over sooner if more threads share it.
    if (bytes == kGranule && LoadOf(context, job) > 0)
      return launch.template operator()<kGranule / sizeof(T)>();
    bytes >= 2 * size ? launch.template operator()<2>() : launch.template operator()<1>();
  });
}

}  // namespace

void RunDepthwise(CUDAContext& context, const Window& window, ScalarType dtype,
                  const GpuConv::Operands& operands) {
  constexpr int64_t kLeastLoad = 6;
  const Job job{FlatWindow(window), operands, static_cast<int>(window.channels)};
  const int64_t size = SizeOf(dtype), bytes = AccessBytesOf(job, size), stride = window.stride[1];
  if (window.kernel != Window::Sizes{1, 3, 3} || window.dilation != Window::Sizes{1, 1, 1} || stride > 2 ||
      bytes < 2 * size || operands.residual.data != nullptr || LoadOf(context, job) < kLeastLoad)
    return RunChannelwise<Kind::kConvolve>(context, dtype, job);
  Dispatch(kConvTypes, dtype, [&]<class T>() {
    constexpr int kWide = 8 / sizeof(T);
    const auto launch = bytes >= 8 ? (stride == 1 ? LaunchColumns<T, kWide, 1> : LaunchColumns<T, kWide, 2>)
                                   : (stride == 1 ? LaunchColumns<T, 2, 1> : LaunchColumns<T, 2, 2>);
    launch(context, window, job);
  });
}

void PoolChannelsLast(CUDAContext& context, const SmallPool& pool, ScalarType dtype, Pixels<const void> x,
                      Pixels<void> y) {
  const Job job{
      FlatWindow(pool.window), {.x = x, .y = y}, static_cast<int>(pool.window.channels), pool.counts_padding};
  (pool.is_max ? RunChannelwise<Kind::kMax> : RunChannelwise<Kind::kMean>)(context, dtype, job);
}

}  // namespace doppio::math
