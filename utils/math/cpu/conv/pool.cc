#include <span>

#include "doppio/utils/math/cpu/conv/floats.h"
#include "doppio/utils/math/packed_conv.h"

namespace doppio::math {
namespace {

using conv::Floats, conv::kLanes, conv::Lanes, conv::Larger, conv::Splat;

// Pools the channels of one pixel, from those at `corner` plus each of the offsets.
template <bool kIsMax, class Offsets>
void PoolPixel(const float* corner, const Offsets& offsets, int64_t channels, float count, float* to) {
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    const Lanes lanes(channels - channel);
    Floats result = Splat(kIsMax ? kBottom<float> : 0);
    for (const int64_t offset : offsets) {
      const Floats x = lanes.Load(corner + offset + channel);
      result = kIsMax ? Larger(result, x) : result + x;
    }
    lanes.Store(to + channel, kIsMax ? result : result / count);
  }
}

template <bool kIsMax>
[[gnu::flatten]] void PoolLine(const SmallPool& pool, int64_t line, Pixels<const float> x, Pixels<float> y) {
  const Window& window = pool.window;
  const int64_t image = line / window.output[1],
                top = line % window.output[1] * window.stride[1] - window.pad_before[1];
  const int64_t first_row = std::max<int64_t>(top, 0),
                rows = std::min(top + window.kernel[1], window.input[1]) - first_row;
  SmallVector<int64_t, SmallPool::kMostTaps> offsets;
  for (int64_t pixel = 0, listed = -1; pixel < window.output[2]; ++pixel) {
    const int64_t left = pixel * window.stride[2] - window.pad_before[2], first = std::max<int64_t>(left, 0);
    const int64_t columns = std::min(left + window.kernel[2], window.input[2]) - first;
    if (std::exchange(listed, columns) != columns) {
      offsets.clear();
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column)
          offsets.push_back((row * window.input[2] + column) * x.pitch);
      }
    }
    const auto count = static_cast<float>(pool.counts_padding ? window.kernel[1] * window.kernel[2]
                                                              : std::max<size_t>(offsets.size(), 1));
    const auto pool_with = [&](const auto& taps) {
      PoolPixel<kIsMax>(x[(image * window.input[1] + first_row) * window.input[2] + first], taps,
                        window.channels, count, y[line * window.output[2] + pixel]);
    };
    // The commonest window is unrolled.
    offsets.size() == 9 ? pool_with(std::span<const int64_t, 9>(offsets.data(), 9)) : pool_with(offsets);
  }
}

}  // namespace

void PoolChannelsLast(CPUContext& context, const SmallPool& pool, Pixels<const float> x, Pixels<float> y) {
  const Window& window = pool.window;
  const auto pool_line = pool.is_max ? PoolLine<true> : PoolLine<false>;
  context.ParallelFor(window.batch * window.output[1],
                      window.output[2] * window.channels * CeilDiv(window.kernel_area(), 4),
                      [&](int64_t begin, int64_t end) {
                        for (int64_t line = begin; line < end; ++line) pool_line(pool, line, x, y);
                      });
}

}  // namespace doppio::math
