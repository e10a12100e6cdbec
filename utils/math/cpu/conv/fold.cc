// With stride s, a line of the image is made of periods of s pixels. All of a period gets its terms from the
// same windows, where they lie side by side, so even three channels make use of a register.
#include <bit>

#include "doppio/utils/math/cpu/conv/floats.h"
#include "doppio/utils/math/packed_conv.h"

namespace doppio::math {
namespace {

using conv::Floats, conv::kLanes, conv::Lanes;

// Where period p gets a register of terms: from window p - back of a line of windows.
struct Term {
  const float* line;
  int64_t back;
  Lanes lanes;
};

[[gnu::flatten]] void FoldLine(const Window& window, ArrayRef<const float*> lines, const float* bias,
                               float* to) {
  const int64_t channels = window.channels, period = window.stride[2] * channels,
                reach = window.kernel[2] * channels;
  const int64_t pitch = window.kernel_area() * channels, windows = window.output[2];
  const int64_t cut = window.pad_before[2] * channels, length = window.input[2] * channels;
  for (int64_t offset = 0; offset < period; offset += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, period - offset);
    Floats biases{};
    for (int lane = 0, channel = static_cast<int>(offset % channels); bias != nullptr && lane < count;
         ++lane) {
      biases[lane] = bias[channel];
      channel = channel + 1 < channels ? channel + 1 : 0;
    }
    SmallVector<Term, 16> terms;
    for (const float* line : lines) {
      for (int64_t back = 0, at = offset; at < reach; ++back, at += period)
        terms.push_back({line + at, back, Lanes(std::min(count, reach - at))});
    }
    const Lanes whole(count);
    for (int64_t index = cut / period, at = index * period + offset - cut; at < length;
         ++index, at += period) {
      Floats sum = biases;
      for (const Term& term : terms) {
        if (const int64_t own = index - term.back; own >= 0 && own < windows)
          sum += term.lanes.Load(term.line + own * pitch);
      }
      if (at >= 0 && at + count <= length) {
        whole.Store(to + at, sum);
      } else {
        const auto values = std::bit_cast<std::array<float, kLanes>>(sum);
        for (int64_t lane = std::max<int64_t>(-at, 0); lane < std::min(count, length - at); ++lane)
          to[at + lane] = values[lane];
      }
    }
  }
}

}  // namespace

void FoldChannelsLast(CPUContext& context, const Window& window, const float* matrices, const float* bias,
                      float* images) {
  const int64_t length = window.input[2] * window.channels, reach = window.kernel[2] * window.channels;
  context.ParallelFor(window.batch * window.input[1], length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t image = line / window.input[1], place = line % window.input[1] + window.pad_before[1];
      SmallVector<const float*, 8> lines;
      for (int64_t down = place % window.stride[1], row = place / window.stride[1];
           down < window.kernel[1] && row >= 0; down += window.stride[1], --row) {
        if (row < window.output[1])
          lines.push_back(matrices +
                          ((image * window.output[1] + row) * window.output[2] * window.kernel[1] + down) *
                              reach);
      }
      FoldLine(window, lines, bias, images + line * length);
    }
  });
}

}  // namespace doppio::math
