// A convolution as a product with the matrix of its windows. A pointwise one reads that in place. For others,
// a thread spells out a block of it at a time, in its own cache.
#include <optional>

#include "doppio/utils/math/cpu/conv/algorithms.h"
#include "doppio/utils/math/cpu/conv/panel.h"
#include "doppio/utils/math/cpu/conv/tuning.h"

namespace doppio::math::conv {
namespace {

using Range = Shares::Range;

// Copies `count` channels of each pixel, or zeros if `from` is null.
void CopyChannels(Pixels<const float> from, Pixels<float> to, int64_t pixels, int64_t count) {
  for (int64_t channel = 0; channel < count; channel += kLanes) {
    const Lanes lanes(count - channel);
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      lanes.Store(to[pixel] + channel, from.data != nullptr ? lanes.Load(from[pixel] + channel) : Floats{});
  }
}

// The same through the prologue, for the channels from `first` on.
void ScaleChannels(Pixels<const float> from, Pixels<float> to, int64_t pixels, int64_t count,
                   const Prologue& prologue, int64_t first) {
  const Clamp clamp(prologue.limits);
  for (int64_t channel = 0; channel < count; channel += kLanes) {
    const Lanes lanes(count - channel);
    const Floats center = lanes.Load(prologue.center + first + channel),
                 scale = lanes.Load(prologue.scale + first + channel),
                 shift = lanes.Load(prologue.shift + first + channel);
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      lanes.Store(to[pixel] + channel, clamp((lanes.Load(from[pixel] + channel) - center) * scale + shift));
  }
}

class DirectConv final : public PackedConv {
 public:
  explicit DirectConv(const ConvProblem& problem)
      : problem_(problem),
        window_(problem_.window),
        panels_(problem.group_filters()),
        channels_(problem.group_channels()),
        depth_(channels_ * window_.kernel_area()),
        turn_depth_(std::min(depth_, RoundUp(EvenPiece(depth_, kMostDepth), kLanes))),
        reads_one_pixel_(window_.reads_one_pixel()),
        in_place_(window_.is_pointwise() && !problem.has_prologue && problem.sources.empty()),
        runs_(problem.groups) {
    for (int64_t channel = 0; reads_one_pixel_ && channel < window_.channels; ++channel) {
      std::vector<ChannelRun>& runs = runs_[channel / channels_];
      const int64_t source = problem.sources.empty() ? channel : problem.sources[channel];
      if (runs.empty() || runs.back().source + runs.back().count != source)
        runs.push_back({channel % channels_, source, 0});
      ++runs.back().count;
    }
  }

  std::string format() const override { return "direct"; }
  int64_t packed_count() const override { return problem_.groups * depth_ * panels_.padded(); }

  void Pack(CPUContext& context, const float* weights, float* packed) const override {
    const int64_t panels = panels_.count();
    context.ParallelFor(problem_.groups * panels, depth_ * panels_.full_width,
                        [&](int64_t begin, int64_t end) {
                          for (int64_t index = begin; index < end; ++index) {
                            const int64_t group = index / panels, panel = index % panels;
                            for (int64_t start = 0; start < depth_; start += turn_depth_) {
                              PackPanel(problem_, weights, group * panels_.filters + panels_.first(panel),
                                        panels_.columns(panel), start, TurnFrom(start).end,
                                        packed + PanelAt(group, start, panel));
                            }
                          }
                        });
  }

  void Run(CPUContext& context, const ConvOperands& operands) const override {
    const auto weights = static_cast<double>(depth_ * panels_.full_width);
    const Shares::Costs costs = {static_cast<double>(depth_) / kActivationsPerCycle,
                                 weights / kWeightsPerCycle, weights / kProductsPerCycle};
    Shares(context, problem_.pixels(), problem_.groups * panels_.count(), costs)
        .Run([&](Range pixels, Range panels) {
          SuitsOverlap(operands.x) ? RunOverlapped(operands, pixels, panels)
                                   : RunShare(operands, pixels, panels);
        });
  }

 private:
  // Neighbouring channels of x, and their place in a group's rows.
  struct ChannelRun {
    int64_t place, source, count;
  };

  // Neighbouring pixels in one line of the output, and the part of their windows to spell out.
  struct Strip {
    int64_t image;
    Window::Sizes corner;  // of the first window
    int64_t pixels;
    int64_t group = 0;
    Range turn{};
    Pixels<float> rows{};
  };

  Range TurnFrom(int64_t start) const { return {start, std::min(start + turn_depth_, depth_)}; }

  // The packed weights are [group, turn, panel], in the order of their use.
  int64_t PanelAt(int64_t group, int64_t start, int64_t panel) const {
    return (group * depth_ + start) * panels_.padded() + TurnFrom(start).size() * panels_.first(panel);
  }

  // `panels` counts through all groups.
  void RunShare(const ConvOperands& operands, Range pixels, Range panels) const {
    const bool resident = panels.size() * panels_.full_width * depth_ <= kResidentWeights;
    const int64_t tile = panels_.tile_rows(), pitch = RoundUp(turn_depth_, kLanes) | kLanes;
    const int64_t most_rows = (resident ? kSmallBlock : kLargeBlock) / std::max(pitch, panels_.full_width);
    const int64_t block_rows = tile * EvenPiece(CeilDiv(pixels.size(), tile), CeilDiv(most_rows, tile));
    const Pixels<float> buffer{static_cast<float*>(ThreadBuffer(block_rows * pitch * sizeof(float))), pitch};
    const int64_t count = panels_.count();
    for (int64_t first = pixels.begin; first < pixels.end; first += block_rows) {
      const Range block{first, std::min(first + block_rows, pixels.end)};
      for (int64_t group = panels.begin / count; group * count < panels.end; ++group) {
        const Range own{std::max<int64_t>(panels.begin - group * count, 0),
                        std::min(panels.end - group * count, count)};
        for (int64_t start = 0; start < depth_; start += turn_depth_) {
          const Range turn = TurnFrom(start);
          if (!in_place_) Unfold(operands, block, group, turn, buffer);
          const Pixels<const float> x = in_place_ ? operands.x.From(first, group * channels_ + start)
                                                  : Pixels<const float>{buffer.data, pitch};
          for (int64_t panel = own.begin; panel < own.end; ++panel) {
            const int64_t next = panel + 1 < own.end ? PanelAt(group, start, panel + 1)
                                 : turn.end < depth_ ? PanelAt(group, turn.end, own.begin)
                                 : (group + 1) * count < panels.end
                                     ? PanelAt(group + 1, 0, 0)
                                     : PanelAt(panels.begin / count, 0, panels.begin % count);
            PanelProduct product = ProductOf(operands, x, block, group, turn, panel);
            if (!resident || first == pixels.begin) product.next_panel = operands.packed + next;
            Multiply(product);
          }
        }
      }
    }
  }

  // In a net's first layer, spelling out the windows would cost a good part of the products.
  bool SuitsOverlap(Pixels<const float> x) const {
    return !reads_one_pixel_ && x.pitch == channels_ && window_.dilation[2] == 1 &&
           window_.stride[2] <= window_.kernel[2] && depth_ == turn_depth_ &&
           packed_count() <= kResidentWeights && window_.output[2] >= 2 * panels_.tile_rows();
  }

  // Copies the lines of x that a strip's windows cover, with their padding. The rows of the product then
  // overlap.
  void RunOverlapped(const ConvOperands& operands, Range pixels, Range panels) const {
    const int64_t lines = window_.kernel[0] * window_.kernel[1], most = 12 * panels_.tile_rows();
    const int64_t pitch =
        RoundUp(((most - 1) * window_.stride[2] + window_.kernel[2]) * channels_, kLanes) | kLanes;
    const Pixels<float> buffer{static_cast<float*>(ThreadBuffer(lines * pitch * sizeof(float))), pitch};
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const Strip strip = StripAt(pixel, std::min(pixels.end - pixel, most));
      const int64_t left = strip.corner[2],
                    width = (strip.pixels - 1) * window_.stride[2] + window_.kernel[2];
      for (int64_t line = 0; line < lines; ++line) {
        const std::optional<int64_t> start = LineOf(strip, line);
        const int64_t begin = std::clamp<int64_t>(-left, 0, width);
        const int64_t end = start ? std::clamp(window_.input[2] - left, begin, width) : begin;
        std::fill(buffer[line], buffer[line] + begin * channels_, 0.0F);
        if (start)
          std::copy_n(operands.x[*start + left + begin], (end - begin) * channels_,
                      buffer[line] + begin * channels_);
        std::fill(buffer[line] + end * channels_, buffer[line] + width * channels_, 0.0F);
      }
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        PanelProduct product = ProductOf(operands, {buffer.data, window_.stride[2] * channels_},
                                         {pixel, pixel + strip.pixels}, 0, TurnFrom(0), panel);
        product.lines = lines;
        product.line_pitch = pitch;
        Multiply(product);
      }
      pixel += strip.pixels;
    }
  }

  // The first turn takes in the bias and the residual, later ones add to y, and the last applies the limits.
  PanelProduct ProductOf(const ConvOperands& operands, Pixels<const float> x, Range block, int64_t group,
                         Range turn, int64_t panel) const {
    const int64_t filter = group * panels_.filters + panels_.first(panel);
    const Pixels<float> y = operands.y.From(block.begin, filter);
    const bool is_first = turn.begin == 0;
    return {.rows = block.size(),
            .depth = turn.size(),
            .columns = panels_.columns(panel),
            .x = x,
            .panel = operands.packed + PanelAt(group, turn.begin, panel),
            .y = y,
            .bias = is_first && operands.bias != nullptr ? operands.bias + filter : nullptr,
            .addend =
                is_first ? operands.residual.From(block.begin, filter) : Pixels<const float>{y.data, y.pitch},
            .limits = turn.end == depth_ ? operands.limits : Limits()};
  }

  void Unfold(const ConvOperands& operands, Range block, int64_t group, Range turn,
              Pixels<float> rows) const {
    constexpr int64_t kMostPixels = 32;  // whose lines stay in the L1 cache while their channels are walked
    for (int64_t pixel = block.begin; pixel < block.end;) {
      Strip strip = StripAt(pixel, std::min(block.end - pixel, kMostPixels));
      strip.group = group;
      strip.turn = turn;
      strip.rows = rows.From(pixel - block.begin, 0);
      reads_one_pixel_ ? Gather(operands, strip) : UnfoldWindows(operands.x, strip);
      pixel += strip.pixels;
    }
  }

  Strip StripAt(int64_t pixel, int64_t most_pixels) const {
    const Window::Sizes& sizes = window_.output;
    const int64_t line = pixel / sizes[2], plane = line / sizes[1];
    Strip strip{plane / sizes[0], {plane % sizes[0], line % sizes[1], pixel % sizes[2]}};
    strip.pixels = std::min(sizes[2] - strip.corner[2], most_pixels);
    for (int axis = 0; axis < Window::kAxes; ++axis)
      strip.corner[axis] = strip.corner[axis] * window_.stride[axis] - window_.pad_before[axis];
    return strip;
  }

  // The first pixel of the line of x that a line of the kernel meets, unless that is padding.
  std::optional<int64_t> LineOf(const Strip& strip, int64_t line) const {
    const int64_t depth = strip.corner[0] + line / window_.kernel[1] * window_.dilation[0];
    const int64_t height = strip.corner[1] + line % window_.kernel[1] * window_.dilation[1];
    if (depth < 0 || depth >= window_.input[0] || height < 0 || height >= window_.input[1])
      return std::nullopt;
    return ((strip.image * window_.input[0] + depth) * window_.input[1] + height) * window_.input[2];
  }

  void Gather(const ConvOperands& operands, const Strip& strip) const {
    const float* first = operands.x[*LineOf(strip, 0) + strip.corner[2]];
    for (const ChannelRun& run : runs_[strip.group]) {
      const int64_t begin = std::max(run.place, strip.turn.begin);
      const int64_t count = std::min(run.place + run.count, strip.turn.end) - begin;
      if (count <= 0) continue;
      const int64_t source = run.source + begin - run.place;
      const Pixels<const float> from{first + source, operands.x.pitch * window_.stride[2]};
      const Pixels<float> to = strip.rows.From(0, begin - strip.turn.begin);
      if (!problem_.has_prologue) {
        CopyChannels(from, to, strip.pixels, count);
      } else {
        ScaleChannels(from, to, strip.pixels, count, operands.prologue, source);
      }
    }
  }

  void UnfoldWindows(Pixels<const float> x, const Strip& strip) const {
    const int64_t taps = window_.kernel[2], stride = window_.stride[2], dilation = window_.dilation[2];
    const int64_t line_depth = taps * channels_;
    // The pixels for which all taps from `first` to `last` are inside the image.
    const auto inside = [&](int64_t first, int64_t last) {
      const auto reaching = [&](int64_t gap) {
        return gap <= 0 ? 0 : std::min(CeilDiv(gap, stride), strip.pixels);
      };
      const int64_t begin = reaching(-strip.corner[2] - first * dilation);
      return Range{begin, std::max(begin, reaching(window_.input[2] - strip.corner[2] - last * dilation))};
    };
    // Where a line of the window is contiguous, it is copied whole.
    const Range whole = dilation == 1 && x.pitch == channels_ ? inside(0, taps - 1) : Range{0, 0};
    for (int64_t line = strip.turn.begin / line_depth; line * line_depth < strip.turn.end; ++line) {
      const std::optional<int64_t> start = LineOf(strip, line);
      const auto write = [&](int64_t tap, int64_t count, Range pixels, bool is_padding) {
        const int64_t place = line * line_depth + tap * channels_, begin = std::max(place, strip.turn.begin);
        const int64_t length = std::min(place + count * channels_, strip.turn.end) - begin;
        if (length <= 0 || pixels.size() <= 0) return;
        const int64_t pixel = start.value_or(0) + strip.corner[2] + pixels.begin * stride + tap * dilation;
        const float* from = is_padding ? nullptr : x[pixel] + strip.group * channels_ + begin - place;
        CopyChannels({from, x.pitch * stride}, strip.rows.From(pixels.begin, begin - strip.turn.begin),
                     pixels.size(), length);
      };
      if (!start) {
        write(0, taps, {0, strip.pixels}, true);
        continue;
      }
      write(0, taps, whole, false);
      for (const Range rest : {Range{0, whole.begin}, Range{whole.end, strip.pixels}}) {
        for (int64_t tap = 0; tap < taps && rest.size() > 0; ++tap) {
          const Range found = inside(tap, tap);
          const int64_t begin = std::clamp(found.begin, rest.begin, rest.end);
          const int64_t end = std::clamp(found.end, begin, rest.end);
          write(tap, 1, {rest.begin, begin}, true);
          write(tap, 1, {begin, end}, false);
          write(tap, 1, {end, rest.end}, true);
        }
      }
    }
  }

  const ConvProblem problem_;
  const Window& window_;
  Panels panels_;
  int64_t channels_;  // of a group
  int64_t depth_;
  int64_t turn_depth_;
  bool reads_one_pixel_;
  bool in_place_;
  std::vector<std::vector<ChannelRun>> runs_;  // of each group, if it reads one pixel
};

}  // namespace

std::unique_ptr<PackedConv> PlanDirect(const ConvProblem& problem) {
  return std::make_unique<DirectConv>(problem);
}

}  // namespace doppio::math::conv
