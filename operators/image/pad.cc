// Operators that pad or crop images.
#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/image/remap.h"
#include "doppio/utils/math/bits.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

enum class Mode : uint8_t { kConstant, kReflect, kEdge };

struct Padding {
  Mode mode;
  Window::Sizes before;
  Window::Sizes sizes;

  DOPPIO_INLINE int64_t Source(int axis, int64_t place) const {
    const int64_t source = place - before[axis], last = sizes[axis] - 1;
    if (source >= 0 && source <= last) return source;
    if (mode == Mode::kConstant) return -1;
    if (mode == Mode::kEdge || last == 0) return source < 0 ? 0 : last;
    int64_t phase = source < 0 ? -source : source;
    if (phase > 2 * last) phase %= 2 * last;
    return phase <= last ? phase : 2 * last - phase;
  }

  template <class Bits>
  DOPPIO_INLINE void CopyRow(math::Strip strip, const Bits* from, Bits* to, Bits fill) const {
    const auto pad = [&](int /*slot*/, int64_t i) {
      to[i] = mode == Mode::kConstant ? fill : from[Source(2, i)];
    };
    strip.Each(0, before[2], pad);
    strip.Each(before[2], before[2] + sizes[2],
               [&](int /*slot*/, int64_t i) { to[i] = from[i - before[2]]; });
    strip.Each(before[2] + sizes[2], INT64_MAX / 2, pad);
  }
};

// Top, left, bottom and right. Negative ones crop.
class Margins {
 public:
  explicit Margins(const Arguments& args)
      : pads_(args, "pad", {"_t", "_l", "_b", "_r"}, -INT32_MAX), channels_last_(args.ChannelsLast()) {}

  bool channels_last() const { return channels_last_; }

  // With the sign -1, they are taken off.
  Dims Around(const Input& x, Dims dims, int sign = 1) const {
    const Dims pads = For(x);
    for (int axis = 0; axis < 2; ++axis) {
      int64_t& size = dims[axis + (channels_last_ ? 1 : 2)];
      size += sign * (pads[axis] + pads[axis + 2]);
      if (size < 0) x.Refuse(fmt::format("be large enough for the pads {}", pads));
    }
    return dims;
  }

  template <class Context>
  void Apply(Context& context, const Input& x, const Output& y, Mode mode, uint64_t fill,
             int sign = 1) const {
    const Dims pads = For(x);
    const RemapShape shape(x.dims, y.dims, channels_last_);
    Remap(context, shape, Padding{mode, {0, sign * pads[0], sign * pads[1]}, shape.from}, fill, x, y);
  }

 private:
  Dims For(const Input& x) const {
    x.ExpectRank(4, 4);
    const Dims pads = pads_.For(x, 2, "pads");
    return pads.empty() ? Dims(4, 0) : pads;
  }

  PerAxis pads_;
  bool channels_last_;
};

template <class Context>
class PadImageOp final : public Operator<Context> {
 public:
  explicit PadImageOp(const Arguments& args)
      : margins_(args),
        mode_(static_cast<Mode>(args.Choice("mode", {"constant", "reflect", "edge"}))),
        value_(args.Float32("value", 0)) {
    Enforce(args.Int("legacy_pad", 0) == 0, "it takes no legacy_pad");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    const TensorType y{x.dtype, margins_.Around(x, x.dims)};
    if (mode_ != Mode::kConstant && x.count() == 0 && y.count() > 0) x.Refuse("have pixels to repeat");
    return {y};
  }

  void State(Inputs in, Facts& facts) const override {
    facts.per_example = true;
    if (margins_.channels_last() || FillsVectors(in[0].dims[1])) facts.order = {margins_.channels_last()};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dispatch(kFloats, in[0].dtype,
             [&]<class T>() { margins_.Apply(context, in[0], out[0], mode_, math::BitsOf<T>(value_)); });
  }

 private:
  Margins margins_;
  Mode mode_;
  float value_;
};

// Pads and then transposes, or the other way round.
template <class Context, bool kToBatch>
class SpaceBatchOp final : public ScratchOperator<Context> {
 public:
  explicit SpaceBatchOp(const Arguments& args) : margins_(args), block_(args.Positive("block_size", 2)) {
    Enforce(!margins_.channels_last(), "it takes only the order NCHW");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    const Dims space = PaddedSpace(x);
    if (!kToBatch) return {{x.dtype, margins_.Around(x, space, -1)}};
    if (space[2] % block_ != 0 || space[3] % block_ != 0)
      x.Refuse(fmt::format("split into blocks of {}, once padded", block_));
    return {{x.dtype, {Product({space[0], block_, block_}), space[1], space[2] / block_, space[3] / block_}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const TensorType type{x.dtype, PaddedSpace(x)};
    const bool pads = type.dims != (kToBatch ? x.dims : out[0].dims);
    void* const padded = pads ? scratch.Take<char>(type.bytes()) : nullptr;
    if (scratch.measures()) return;
    const int64_t planes = type.count(0, 2), height = type.dims[2] / block_, width = type.dims[3] / block_;
    if (kToBatch) {
      if (pads) margins_.Apply(context, x, {type, padded}, Mode::kConstant, 0);
      math::Transpose(context, {planes, height, block_, width, block_}, {2, 4, 0, 1, 3},
                      {pads ? padded : x.pointer, x.dtype}, out[0]);
    } else {
      math::Transpose(context, {block_, block_, planes, height, width}, {2, 3, 0, 4, 1}, x,
                      {pads ? padded : out[0].pointer, x.dtype});
      if (pads) margins_.Apply(context, {type, x.name, padded}, out[0], Mode::kConstant, 0, -1);
    }
  }

 private:
  Dims PaddedSpace(const Input& x) const {
    if (kToBatch) return margins_.Around(x, x.dims);
    x.ExpectRank(4, 4);
    const int64_t blocks = Product({block_, block_});
    if (x.dims[0] % blocks != 0) x.Refuse(fmt::format("have a batch that divides by {}", blocks));
    return {x.dims[0] / blocks, x.dims[1], Product({x.dims[2], block_}), Product({x.dims[3], block_})};
  }

  Margins margins_;
  int64_t block_;
};

DOPPIO_OPERATOR(PadImage, PadImageOp<Context>)
    .Doc("Pads images, or with negative padding crops them.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Order()
    .With(WindowArguments::DeclarePadding)
    .Arg("mode", "constant (default), reflect (about the last pixel) or edge.")
    .Arg("value", "The constant. Default 0.")
    .Arg("legacy_pad", "Only 0.")
    .Ignores({"kernel"});

void DeclareSpaceBatch(OperatorSchema& schema) {
  schema.Inputs({"X"})
      .Outputs({"Y"})
      .With(WindowArguments::DeclarePadding)
      .Arg("block_size", "The side of a block. Default 2.")
      .Arg("order", "Only NCHW.");
}

DOPPIO_OPERATOR(SpaceToBatch, SpaceBatchOp<Context, true>)
    .Doc(
        "Pads images with 0 and cuts them into blocks. Each place in a block then makes a batch of smaller "
        "images.")
    .With(DeclareSpaceBatch);

DOPPIO_OPERATOR(BatchToSpace, SpaceBatchOp<Context, false>)
    .Doc("Undoes SpaceToBatch.")
    .With(DeclareSpaceBatch);

}  // namespace
}  // namespace doppio
