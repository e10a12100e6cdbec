// Between ragged data, which is members and the lengths of their segments, and other forms of it.
#include "doppio/operators/segments/segments.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/bits.h"

namespace doppio {
namespace {

int64_t TypicalLength(int64_t members, int64_t segments) {
  return members / std::max<int64_t>(segments, 1) + 1;
}

struct WriteRange {
  const int64_t* starts;
  int32_t* ranges;

  DOPPIO_INLINE void operator()(int64_t segment) const {
    ranges[2 * segment] = static_cast<int32_t>(starts[segment]);
    ranges[2 * segment + 1] = static_cast<int32_t>(starts[segment + 1] - starts[segment]);
  }
};

struct NumberMembers {
  Segments segments;
  bool by_segment;  // or by the place in it
  int32_t* y;

  DOPPIO_INLINE void operator()(int64_t segment, math::Team team) const {
    const Segments::Range range = segments[segment];
    team.Each(range.begin, range.end, [&](int64_t member) {
      y[member] = static_cast<int32_t>(by_segment ? segment : member - range.begin);
    });
  }
};

template <class Context>
class FromLengthsOp final : public ScratchOperator<Context> {
 public:
  explicit FromLengthsOp(const Arguments& args)
      : gives_ranges_(args.type() == "LengthsToRanges"), by_segment_(args.type() == "LengthsToSegmentIds") {}

  TensorTypes Infer(Inputs in) const override {
    const int64_t members = SumOfLengths(in[0]);
    Enforce(members <= INT32_MAX, "the sum of {} does not fit int32", Quoted{in[0].name});
    return {{ScalarType::Int, gives_ranges_ ? Dims{in[0].count(), 2} : Dims{members}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t count = in[0].count();
    const LengthSegments<Context> lengths(context, scratch, count);
    if (scratch.measures()) return;
    const Segments segments = lengths.FindChecked(Indices(context, in, 0));
    auto* y = out[0].data<int32_t>();
    if (gives_ranges_) return math::ForEach(context, count, WriteRange{segments.starts, y});
    math::ForEachTeam(context, count, TypicalLength(out[0].count(), count),
                      NumberMembers{segments, by_segment_, y});
  }

 private:
  bool gives_ranges_;
  bool by_segment_;
};

struct ReadRangeLength {
  Indices ranges;
  int64_t* lengths;

  DOPPIO_INLINE void operator()(int64_t range) const { lengths[range] = ranges[2 * range + 1]; }
};

struct SumRangeLengths {
  const int64_t* starts;
  int64_t ranges_of_example;
  int32_t* lengths;

  DOPPIO_INLINE void operator()(int64_t example) const {
    const int64_t* first = starts + example * ranges_of_example;
    lengths[example] = static_cast<int32_t>(first[ranges_of_example] - first[0]);
  }
};

template <class Bits>
struct CopyRange {
  Indices ranges;
  const int64_t* starts;
  const Bits* data;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t range, math::Team team) const {
    const int64_t shift = ranges[2 * range] - starts[range];
    team.Each(starts[range], starts[range + 1], [&](int64_t i) { y[i] = data[i + shift]; });
  }
};

template <class Context>
class GatherRangesOp final : public ScratchOperator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    const Input &data = in[0], &ranges = in[1];
    data.ExpectRank(1, 1);
    ranges.ExpectRank(3, 3);
    ranges.ExpectDims({ranges.dims[0], ranges.dims[1], 2});
    const Dims numbers = ranges.Integers();
    int64_t total = 0;
    for (size_t i = 0; i < numbers.size(); i += 2) {
      const int64_t start = numbers[i], length = numbers[i + 1];
      Enforce(length == 0 || (length > 0 && start >= 0 && start <= data.count() - length),
              "{} holds a range of {} from {}, but {} has {} elements", Quoted{ranges.name}, length, start,
              Quoted{data.name}, data.count());
      total += length;
      Enforce(total <= INT32_MAX, "the ranges' lengths do not fit int32");
    }
    return {data.WithRows(total), {ScalarType::Int, {ranges.dims[0]}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t count = in[1].count(0, 2);
    const math::RunningSums<Context> lengths(context, scratch, count);
    if (scratch.measures()) return;
    const Indices ranges(context, in, 1);
    math::ForEach(context, count, ReadRangeLength{ranges, lengths.values()});
    lengths.Run();
    math::ForEach(context, out[1].count(),
                  SumRangeLengths{lengths.sums(), in[1].dims[1], out[1].data<int32_t>()});
    DispatchUnsigned(SizeOf(in[0].dtype), [&]<class Bits>() {
      math::ForEachTeam(context, count, TypicalLength(out[0].count(), count),
                        CopyRange<Bits>{ranges, lengths.sums(), in[0].data<Bits>(), out[0].data<Bits>()});
    });
  }
};

// A segment's part of the padded tensor is one row, which starts with its members' elements.
template <class Bits, bool kPacks>
struct MoveSegment {
  Segments segments;
  int64_t member_size;
  int64_t padded_size;
  Bits padding;
  const Bits* x;
  Bits* y;

  DOPPIO_INLINE void operator()(int64_t segment, math::Strip strip) const {
    const Segments::Range range = segments[segment];
    const int64_t ragged = range.begin * member_size, padded = segment * padded_size;
    const Bits* from = x + (kPacks ? ragged : padded);
    Bits* to = y + (kPacks ? padded : ragged);
    strip.Each(0, range.size() * member_size, [&](int /*slot*/, int64_t i) { to[i] = from[i]; });
    if (kPacks)
      strip.Each(range.size() * member_size, padded_size, [&](int /*slot*/, int64_t i) { to[i] = padding; });
  }
};

struct MarkPresent {
  Indices lengths;
  FixedDivisor<int64_t> longest;
  bool* present;

  DOPPIO_INLINE void operator()(int64_t i) const {
    const auto [segment, place] = longest.DivMod(i);
    present[i] = place < lengths[segment];
  }
};

template <class Context>
class PackSegmentsOp final : public ScratchOperator<Context> {
 public:
  explicit PackSegmentsOp(const Arguments& args)
      : longest_(args.Int("max_length", -1)), pads_with_bottom_(args.Flag("pad_minf")) {
    Enforce(args.Flag("return_presence_mask") || args.outputs() == 1,
            "a second output needs return_presence_mask");
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &lengths = in[0], &data = in[1];
    data.ExpectRank(1);
    const int64_t members = SumOfLengths(lengths);
    if (members != data.dims[0])
      data.Refuse(fmt::format("have the {} rows that {} sums to", members, Quoted{lengths.name}));
    const int64_t longest = longest_ != -1 ? longest_
                            : members == 0 ? 0
                                           : std::ranges::max(lengths.Integers());
    TensorType packed = data.WithRows(longest);
    packed.dims.insert(packed.dims.begin(), lengths.count());
    return {packed, {ScalarType::Bool, {lengths.count(), longest}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& data = in[1];
    const Output& packed = out[0];
    const LengthSegments<Context> lengths(context, scratch, in[0].count());
    if (scratch.measures()) return;
    const Segments segments = lengths.FindChecked(Indices(context, in, 0));
    uint64_t padding = 0;
    if (pads_with_bottom_ && c10::isFloatingType(data.dtype)) {
      Dispatch(kFloats, data.dtype, [&]<class T>() { padding = math::BitsOf<T>(math::kBottom<Wide<T>>); });
    }
    DispatchUnsigned(SizeOf(data.dtype), [&]<class Bits>() {
      math::ForEachStrip(
          context, packed.dims[0], packed.row_count(), 1,
          MoveSegment<Bits, true>{segments, data.row_count(), packed.row_count(), static_cast<Bits>(padding),
                                  data.data<Bits>(), packed.data<Bits>()});
    });
    if (out.has(1) && out[1].count() > 0) {
      math::ForEach(
          context, out[1].count(),
          MarkPresent{Indices(context, in, 0), FixedDivisor<int64_t>(packed.dims[1]), out[1].data<bool>()});
    }
  }

 private:
  int64_t longest_;
  bool pads_with_bottom_;
};

template <class Context>
class UnpackSegmentsOp final : public ScratchOperator<Context> {
 public:
  explicit UnpackSegmentsOp(const Arguments& args) : longest_(args.Int("max_length", -1)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &lengths = in[0], &packed = in[1];
    packed.ExpectRank(2);
    lengths.ExpectDims({packed.dims[0]});
    const int64_t members = SumOfLengths(lengths, packed.dims[1]);
    if (longest_ == -1 ? members != SumOfLengths(lengths) : longest_ != packed.dims[1])
      packed.Refuse("have a second axis as long as max_length, or without that, as every segment");
    Dims dims(packed.dims.begin() + 1, packed.dims.end());
    dims[0] = members;
    return {{packed.dtype, dims}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& packed = in[1];
    const LengthSegments<Context> lengths(context, scratch, in[0].count());
    if (scratch.measures()) return;
    const Segments segments = lengths.FindChecked(Indices(context, in, 0), packed.dims[1]);
    DispatchUnsigned(SizeOf(packed.dtype), [&]<class Bits>() {
      math::ForEachStrip(context, packed.dims[0], packed.row_count(), 1,
                         MoveSegment<Bits, false>{segments, out[0].row_count(), packed.row_count(), 0,
                                                  packed.data<Bits>(), out[0].data<Bits>()});
    });
  }

 private:
  int64_t longest_;
};

void DeclareFromLengths(OperatorSchema& schema) {
  schema.Inputs({"lengths"}).Outputs({"Y"}).InspectedInput(0);
}

DOPPIO_OPERATOR(LengthsToRanges, FromLengthsOp<Context>)
    .Doc("The start and the length of each segment.")
    .With(DeclareFromLengths);
DOPPIO_OPERATOR(LengthsToSegmentIds, FromLengthsOp<Context>)
    .Doc("For each member, the number of its segment.")
    .With(DeclareFromLengths);
DOPPIO_OPERATOR(LengthsRangeFill, FromLengthsOp<Context>)
    .Doc("For each member, its place in its segment.")
    .With(DeclareFromLengths);

DOPPIO_OPERATOR(GatherRanges, GatherRangesOp<Context>)
    .Doc("Joins ranges of a vector. They are [examples, ranges, 2], each a start and a length.")
    .Inputs({"data", "ranges"})
    .Outputs({"joined", "lengths"})
    .InspectedInput(1);

DOPPIO_OPERATOR(PackSegments, PackSegmentsOp<Context>)
    .Doc("Pads segments to one length, which gives [segments, length, ...].")
    .Inputs({"lengths", "data"})
    .Outputs({"packed", "[presence_mask]"})
    .Arg("max_length", "That length; longer segments are cut. Default: the longest one's.")
    .Arg("pad_minf", "Whether floats are padded with minus infinity, rather than 0. Default 0.")
    .Arg("return_presence_mask",
         "Whether there is a second output, which is false at the padding. Default 0.")
    .InspectedInput(0);

DOPPIO_OPERATOR(UnpackSegments, UnpackSegmentsOp<Context>)
    .Doc("Undoes PackSegments.")
    .Inputs({"lengths", "packed"})
    .Outputs({"data"})
    .Arg("max_length", "The length that segments were cut to, if any.")
    .Ignores({"pad_minf", "return_presence_mask"})
    .InspectedInput(0);

}  // namespace
}  // namespace doppio
