// Each lane of a register convolves a channel of its own.
#include "doppio/utils/math/cpu/conv/algorithms.h"
#include "doppio/utils/math/cpu/conv/panel.h"

namespace doppio::math::conv {
namespace {

class DepthwiseConv final : public PackedConv {
 public:
  explicit DepthwiseConv(const ConvProblem& problem)
      : problem_(problem), window_(problem_.window), taps_(window_.kernel_area()) {}

  std::string format() const override { return "depthwise"; }
  int64_t packed_count() const override { return taps_ * RoundUp(window_.channels, kLanes); }

  // A panel for each register of channels.
  void Pack(CPUContext& /*context*/, const float* weights, float* packed) const override {
    for (int64_t channel = 0; channel < window_.channels; channel += kLanes) {
      PackPanel(problem_, weights, channel, std::min<int64_t>(window_.channels - channel, kLanes), 0, taps_,
                packed + channel * taps_);
    }
  }

  void Run(CPUContext& context, const ConvOperands& operands) const override {
    const bool is_usual = window_.kernel == Window::Sizes{1, 3, 3} && window_.dilation[2] == 1;
    const int64_t stride = is_usual ? window_.stride[2] : 0;
    const auto convolve = stride == 1   ? &DepthwiseConv::Slide<1>
                          : stride == 2 ? &DepthwiseConv::Slide<2>
                                        : &DepthwiseConv::SumTaps;
    const Window::Sizes& sizes = window_.output;
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t plane = line / sizes[1];
        (this->*convolve)(operands, {line * sizes[2], plane / sizes[0],
                                     plane % sizes[0] * window_.stride[0] - window_.pad_before[0],
                                     line % sizes[1] * window_.stride[1] - window_.pad_before[1]});
      }
    };
    context.ParallelFor(problem_.pixels() / sizes[2], sizes[2] * window_.channels * CeilDiv(taps_, 8), run);
  }

 private:
  // A line of the output.
  struct Line {
    int64_t first_pixel;
    int64_t image, front, top;  // where its windows start
  };

  // Finishes one register of channels for each pixel of a line in turn.
  class Writer {
   public:
    Writer(const ConvOperands& operands, const Line& line, int64_t channel, Lanes lanes)
        : lanes_(lanes),
          clamp_(operands.limits),
          residual_(operands.residual.From(line.first_pixel, channel)),
          y_(operands.y.From(line.first_pixel, channel)) {}

    DOPPIO_INLINE void operator()(int64_t pixel, Floats sum) const {
      if (residual_.data != nullptr) sum += lanes_.Load(residual_[pixel]);
      lanes_.Store(y_[pixel], clamp_(sum));
    }

   private:
    Lanes lanes_;
    Clamp clamp_;
    Pixels<const float> residual_;
    Pixels<float> y_;
  };

  // The line of x that a line of the kernel meets. In the padding, all its pixels are one register of zeros.
  Pixels<const float> InputLine(Pixels<const float> x, const Line& line, int64_t deep, int64_t down,
                                int64_t channel) const {
    static constexpr float kZeros[kLanes] = {};
    const int64_t depth = line.front + deep * window_.dilation[0],
                  height = line.top + down * window_.dilation[1];
    if (depth < 0 || depth >= window_.input[0] || height < 0 || height >= window_.input[1])
      return {kZeros, 0};
    return x.From(((line.image * window_.input[0] + depth) * window_.input[1] + height) * window_.input[2],
                  channel);
  }

  // For 3 by 3. Each column of x is loaded once, and added to the sums of all windows that hold it.
  template <int kStride>
  [[gnu::flatten]] void Slide(const ConvOperands& operands, const Line& line) const {
    const int64_t width = window_.input[2], pixels = window_.output[2];
    for (int64_t channel = 0; channel < window_.channels; channel += kLanes) {
      const Lanes lanes(window_.channels - channel);
      const Writer write(operands, line, channel, lanes);
      const Floats bias = operands.bias != nullptr ? lanes.Load(operands.bias + channel) : Floats{};
      Floats weights[9], column[3];
      Unrolled<9>([&](int tap) { weights[tap] = Load(operands.packed + channel * 9 + tap * kLanes); });
      Pixels<const float> rows[3];
      Unrolled<3>([&](int down) { rows[down] = InputLine(operands.x, line, 0, down, channel); });
      int64_t at = -window_.pad_before[2];
      const auto advance = [&] {
        if (at >= 0 && at < width) {
          Unrolled<3>([&](int down) { column[down] = lanes.Load(rows[down][at]); });
        } else {
          Unrolled<3>([&](int down) { column[down] = Floats{}; });
        }
        ++at;
      };
      const auto add = [&](Floats sum, int across) {
        Unrolled<3>([&](int down) { sum += column[down] * weights[3 * down + across]; });
        return sum;
      };
      advance();
      Floats sum = add(bias, 0), next{};
      if constexpr (kStride == 1) {
        advance();
        sum = add(sum, 1);
        next = add(bias, 0);
      }
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        if constexpr (kStride == 2) {
          advance();
          sum = add(sum, 1);
        }
        advance();
        write(pixel, add(sum, 2));
        sum = kStride == 1 ? add(next, 1) : add(bias, 0);
        next = add(bias, 0);
      }
    }
  }

  // For any window, several pixels at a time.
  [[gnu::flatten]] void SumTaps(const ConvOperands& operands, const Line& line) const {
    constexpr int kPixels = 8;
    const int64_t width = window_.input[2], pixels = window_.output[2], stride = window_.stride[2];
    for (int64_t channel = 0; channel < window_.channels; channel += kLanes) {
      const Lanes lanes(window_.channels - channel);
      const Writer write(operands, line, channel, lanes);
      for (int64_t first = 0; first < pixels; first += kPixels) {
        Floats sums[kPixels];
        std::fill_n(sums, kPixels, operands.bias != nullptr ? lanes.Load(operands.bias + channel) : Floats{});
        const float* weights = operands.packed + channel * taps_;
        for (int64_t deep = 0; deep < window_.kernel[0]; ++deep) {
          for (int64_t down = 0; down < window_.kernel[1]; ++down) {
            const Pixels<const float> row = InputLine(operands.x, line, deep, down, channel);
            for (int64_t across = 0; across < window_.kernel[2]; ++across, weights += kLanes) {
              const int64_t start = first * stride + across * window_.dilation[2] - window_.pad_before[2];
              const Floats weight = Load(weights);
              Unrolled<kPixels>([&](int pixel) {
                const int64_t at = start + pixel * stride;
                sums[pixel] += weight * (at >= 0 && at < width ? lanes.Load(row[at]) : Floats{});
              });
            }
          }
        }
        Unrolled<kPixels>([&](int pixel) {
          if (first + pixel < pixels) write(first + pixel, sums[pixel]);
        });
      }
    }
  }

  const ConvProblem problem_;
  const Window& window_;
  int64_t taps_;
};

}  // namespace

std::unique_ptr<PackedConv> PlanDepthwise(const ConvProblem& problem) {
  return std::make_unique<DepthwiseConv>(problem);
}

}  // namespace doppio::math::conv
