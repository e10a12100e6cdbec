#include "doppio/core/operator.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/bits.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

enum class Mode : uint8_t { kSequence, kWindow, kUpper, kLower, kUpperDiagonal, kLowerDiagonal };

// X is matrices, whose rows each keep one range of their entries. An entry is `repeats` elements.
struct Mask {
  Mode mode;
  int64_t radius;
  Indices given;  // lengths or centres
  FixedDivisor<int64_t> rows;
  int64_t entries;
  int64_t repeats;

  // So that sums cannot overflow.
  DOPPIO_INLINE static int64_t Near(int64_t place) { return std::clamp(place, INT64_MIN / 4, INT64_MAX / 4); }

  DOPPIO_INLINE std::array<int64_t, 2> Kept(int64_t row) const {
    switch (mode) {
      case Mode::kSequence: return {0, given[row]};
      case Mode::kWindow: return {Near(given[row]) - Near(radius), Near(given[row]) + Near(radius) + 1};
      case Mode::kUpper: return {0, row + 1};
      case Mode::kLower: return {row, entries};
      case Mode::kUpperDiagonal: return {0, row};
      default: return {row + 1, entries};
    }
  }
};

template <class Bits>
struct MaskRow {
  Mask mask;
  Bits fill;
  const Bits* x;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    auto kept = mask.Kept(mask.rows.DivMod(row).remainder);
    for (int64_t& end : kept) end = std::clamp<int64_t>(end, 0, mask.entries) * mask.repeats;
    const int64_t at = row * mask.entries * mask.repeats;
    strip.Each(0, kept[0], [&](int /*slot*/, int64_t i) { y[at + i] = fill; });
    strip.Each(kept[0], kept[1], [&](int /*slot*/, int64_t i) { y[at + i] = x[at + i]; });
    strip.Each(kept[1], mask.entries * mask.repeats, [&](int /*slot*/, int64_t i) { y[at + i] = fill; });
  }
};

template <class Context>
class SequenceMaskOp final : public Operator<Context> {
 public:
  explicit SequenceMaskOp(const Arguments& args)
      : mode_(static_cast<Mode>(
            args.Choice("mode", {"sequence", "window", "upper", "lower", "upperdiag", "lowerdiag"}))),
        axis_(args.Int("axis", 1)),
        radius_(args.Int("radius", 10)),
        fill_(args.Flag("grad") ? 0 : args.Float32("fill_val", math::kBottom<float>)) {
    Enforce(args.Has("mode"), "it needs a mode");
    Enforce(!NeedsInput() || args.inputs() == 2, "this mode needs a second input");
    Enforce(mode_ == Mode::kSequence || !args.Has("repeat_from_axis"),
            "repeat_from_axis needs the mode sequence");
    if (args.Has("repeat_from_axis")) {
      repeat_axis_ = args.Int("repeat_from_axis", 0);
    } else if (args.Has("batch")) {
      batch_axis_ = args.Int("batch", 0);
    }
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    Enforce(FirstRowAxis(x) <= x.Axis(axis_), "batch must be before axis");
    Enforce(RepeatAxis(x) >= x.Axis(axis_), "repeat_from_axis must not be before axis");
    if (NeedsInput()) {
      in[1].ExpectType(kIndices);
      if (in[1].count() < Rows(x)) in[1].ExpectCount(Rows(x));
    }
    return {x};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    if (x.count() == 0) return;
    const int axis = x.Axis(axis_);
    const Mask mask{mode_,
                    radius_,
                    Indices(context, in, 1),
                    FixedDivisor<int64_t>(Rows(x)),
                    x.count(axis, RepeatAxis(x)),
                    x.count(RepeatAxis(x), x.rank())};
    uint64_t fill = 0;
    Dispatch(kFloats, x.dtype, [&]<class T>() { fill = math::BitsOf<T>(fill_); });
    DispatchUnsigned(SizeOf(x.dtype), [&]<class Bits>() {
      math::ForEachStrip(context, x.count(0, axis), x.count(axis, x.rank()), 1,
                         MaskRow<Bits>{mask, static_cast<Bits>(fill), x.data<Bits>(), out[0].data<Bits>()});
    });
  }

 private:
  bool NeedsInput() const { return mode_ == Mode::kSequence || mode_ == Mode::kWindow; }
  int FirstRowAxis(const Input& x) const { return batch_axis_ ? x.Axis(*batch_axis_) + 1 : 0; }
  int RepeatAxis(const Input& x) const { return repeat_axis_ ? x.Axis(*repeat_axis_) : x.rank(); }
  int64_t Rows(const Input& x) const { return x.count(FirstRowAxis(x), x.Axis(axis_)); }

  Mode mode_;
  int64_t axis_;
  int64_t radius_;
  float fill_;
  std::optional<int64_t> batch_axis_;
  std::optional<int64_t> repeat_axis_;
};

DOPPIO_OPERATOR(SequenceMask, SequenceMaskOp<Context>)
    .Doc("Sees X as a matrix, and overwrites a part of each row.")
    .Inputs({"X", "[lengths_or_centres]"})
    .Outputs({"Y"})
    .Arg("mode",
         "Which part. sequence: from the row's length on. window: further than the radius from the row's "
         "centre. upper, lower: that triangle. upperdiag, lowerdiag: with the diagonal.")
    .Arg("axis", "The axes from this one on make the columns. Default 1.")
    .Arg("batch", "If given, the axes up to and including this one count separate matrices.")
    .Arg("repeat_from_axis", "If given, the axes from this one on share their mask.")
    .Arg("radius", "Default 10.")
    .Arg("fill_val", "What to write. Default: minus infinity.")
    .Arg("grad", "Whether to write 0 instead. Default 0.")
    .InPlace(0, 0);

}  // namespace
}  // namespace doppio
