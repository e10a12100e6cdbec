#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/image/remap.h"

namespace doppio {
namespace {

// By how much the height and width grow: arguments, or a second input.
class Scales {
 public:
  explicit Scales(const Arguments& args)
      : given_{args.Float32("height_scale", 1), args.Float32("width_scale", 1)},
        channels_last_(args.ChannelsLast()) {}

  static void Declare(OperatorSchema& schema) {
    schema.Inputs({"X", "[scales]"})
        .Outputs({"Y"})
        .Order()
        .Arg("height_scale", "Unless both are an input. The new size is rounded down. Default 1.")
        .Arg("width_scale", "The same for the width.")
        .HostInput(1);
  }

  bool channels_last() const { return channels_last_; }

  std::array<float, 2> Of(Inputs in) const {
    if (!in.has(1)) return given_;
    in[1].ExpectType(kFloat32);
    in[1].ExpectCount(2);
    return {in[1].data<float>()[0], in[1].data<float>()[1]};
  }

  TensorType Resized(Inputs in) const {
    constexpr float kLargest = 1 << 24;  // places are worked out in floats
    in[0].ExpectRank(4, 4);
    TensorType y = in[0];
    for (int axis = channels_last_ ? 1 : 2; const float scale : Of(in)) {
      const float size = static_cast<float>(y.dims[axis]) * scale;
      Enforce(scale > 0, "a scale is {}, but must be positive", scale);
      if (size > kLargest || static_cast<float>(y.dims[axis]) > kLargest)
        in[0].Refuse(fmt::format("have sides of at most {} before and after", kLargest));
      y.dims[axis++] = static_cast<int64_t>(size);
    }
    return y;
  }

 private:
  std::array<float, 2> given_;
  bool channels_last_;
};

struct Nearest {
  std::array<float, Window::kAxes> scales;
  Window::Sizes sizes;

  DOPPIO_INLINE int Source(int axis, int64_t place) const {
    const auto source = static_cast<int>(static_cast<float>(static_cast<int>(place)) / scales[axis]);
    return std::min(source, static_cast<int>(sizes[axis]) - 1);
  }

  template <class Bits>
  DOPPIO_INLINE void CopyRow(math::Strip strip, const Bits* from, Bits* to, Bits /*fill*/) const {
    if (scales[2] == 2)
      return strip.Each(0, sizes[2], [&](int /*slot*/, int64_t i) { to[2 * i] = to[2 * i + 1] = from[i]; });
    strip.Each([&](int /*slot*/, int64_t i) { to[i] = from[Source(2, i)]; });
  }
};

template <class Context>
class ResizeNearestOp final : public Operator<Context> {
 public:
  explicit ResizeNearestOp(const Arguments& args) : scales_(args) {}

  TensorTypes Infer(Inputs in) const override { return {scales_.Resized(in)}; }

  void State(Inputs in, Facts& facts) const override {
    facts.per_example = true;
    if (scales_.channels_last() || FillsVectors(in[0].dims[1])) facts.order = {scales_.channels_last()};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const RemapShape shape(in[0].dims, out[0].dims, scales_.channels_last());
    const auto [height, width] = scales_.Of(in);
    Remap(context, shape, Nearest{{1, height, width}, shape.from}, 0, in[0], out[0]);
  }

 private:
  Scales scales_;
};

// One axis, whose first and last pixels keep their places.
struct Interpolation {
  struct Place {
    int before;
    int after;
    float share;  // of `after`
  };

  int last;
  float step;

  Interpolation(int64_t from, int64_t to)
      : last(static_cast<int>(from) - 1),
        step(to > 1 ? static_cast<float>(last) / static_cast<float>(to - 1) : 0) {}

  DOPPIO_INLINE Place operator[](int64_t index) const {
    const float exact = step * static_cast<float>(static_cast<int>(index));
    const int before = std::min(static_cast<int>(exact), last);
    return {before, std::min(before + 1, last), exact - static_cast<float>(before)};
  }
};

template <class T>
struct InterpolateRow {
  WindowRows rows;
  RemapShape shape;
  Interpolation vertical, horizontal;
  const T* x;
  T* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const auto place = rows(row);
    const Interpolation::Place line = vertical[place[2]];
    const int64_t pitch = shape.from[2] * shape.inner;
    const T* above = x + (place[0] * shape.from[1] + line.before) * pitch;
    const T* below = above + (line.after - line.before) * pitch;
    const auto blend = [&](auto left, auto right, Wide<T> share) {
      const auto along = [&](const T* from) {
        return (1 - share) * Wide<T>(from[left]) + share * Wide<T>(from[right]);
      };
      return (1 - Wide<T>(line.share)) * along(above) + line.share * along(below);
    };
    if (shape.inner == 1) {
      return strip.Each([&](int /*slot*/, int64_t i) {
        const Interpolation::Place column = horizontal[i];
        y[row * shape.to[2] + i] = blend(column.before, column.after, column.share);
      });
    }
    strip.Each([&, column = horizontal[place[3]]](int /*slot*/, int64_t i) {
      y[row * shape.inner + i] =
          blend(column.before * shape.inner + i, column.after * shape.inner + i, column.share);
    });
  }
};

template <class Context>
class UpsampleBilinearOp final : public Operator<Context> {
 public:
  explicit UpsampleBilinearOp(const Arguments& args) : scales_(args) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    return {scales_.Resized(in)};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    if (out[0].count() == 0) return;
    const RemapShape shape(in[0].dims, out[0].dims, scales_.channels_last());
    const WindowRows rows = shape.Rows();
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      math::ForEachStrip(context, rows.count(), shape.row_length(), 4,
                         InterpolateRow<T>{rows,
                                           shape,
                                           {shape.from[1], shape.to[1]},
                                           {shape.from[2], shape.to[2]},
                                           in[0].data<T>(),
                                           out[0].data<T>()});
    });
  }

 private:
  Scales scales_;
};

DOPPIO_OPERATOR(ResizeNearest, ResizeNearestOp<Context>)
    .Doc("Resizes images. A pixel is the one at its place over the scale, rounded down.")
    .With(Scales::Declare);

DOPPIO_OPERATOR(UpsampleBilinear, UpsampleBilinearOp<Context>)
    .Doc("Resizes images by linear interpolation, with the corner pixels kept in place.")
    .With(Scales::Declare);

}  // namespace
}  // namespace doppio
