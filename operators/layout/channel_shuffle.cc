// Shuffles within an image. Each swaps the two middle axes of some four-axis view, and its gradient swaps
// them back.
#include "doppio/operators/channel_layout.h"
#include "doppio/operators/layout/permuting_op.h"

namespace doppio {
namespace {

Permuting SwapMiddle(const Input& x, Dims view) { return {std::move(view), {0, 2, 1, 3}, x.dims}; }

struct ChannelShuffleRule {
  bool channels_last;
  int64_t groups;

  explicit ChannelShuffleRule(const Arguments& args)
      : channels_last(args.ChannelsLast()), groups(args.Positive("group", 1)) {}

  static void Declare(OperatorSchema& schema) {
    schema.Order()
        .Arg("group", "The number of groups, which must divide the channels. Default 1.")
        .Arg("kernel", "No effect. Old versions of Caffe2 demanded it.");
  }

  void State(Facts& facts) const {
    StateEitherOrder(channels_last, facts);
    facts.shuffled_groups = groups;
  }

  Permuting operator()(const Input& x) const {
    const ChannelLayout layout(x, channels_last);
    if (layout.channels % groups != 0)
      x.Refuse(fmt::format("have channels that split into {} groups", groups));
    return SwapMiddle(x, {layout.outer(), groups, layout.channels / groups, layout.inner()});
  }
};

struct BlockChannelShuffleRule {
  bool channels_last;
  int64_t groups;
  int64_t block;

  explicit BlockChannelShuffleRule(const Arguments& args)
      : channels_last(args.ChannelsLast()),
        groups(args.Positive("group", 1)),
        block(args.Positive("block", 1)) {}

  static void Declare(OperatorSchema& schema) {
    schema.Order()
        .Arg("group", "The number of groups. Default 1.")
        .Arg("block", "The channels in a chunk. Default 1.");
  }

  Permuting operator()(const Input& x) const {
    const ChannelLayout layout(x, channels_last);
    if (layout.channels % Product({groups, block}) != 0) {
      x.Refuse(fmt::format("have channels that split into {} groups of whole blocks of {}", groups, block));
    }
    return SwapMiddle(x,
                      {layout.outer(), layout.channels / (groups * block), groups, block * layout.inner()});
  }
};

struct ChannelInterleaveRule {
  explicit ChannelInterleaveRule(const Arguments& args) {
    Enforce(!args.ChannelsLast(), "it is defined for NCHW only");
  }

  static void Declare(OperatorSchema& schema) { schema.Arg("order", "Only NCHW."); }

  Permuting operator()(const Input& x) const {
    const ChannelLayout layout(x, false);
    return SwapMiddle(x, {layout.batch, layout.channels, layout.area, 1});
  }
};

template <class Rule>
struct Inverse : Rule {
  using Rule::Rule;

  void State(Facts& facts) const = delete;

  Permuting operator()(const Input& dy) const {
    Permuting permuting = Rule::operator()(dy);
    std::swap(permuting.dims[1], permuting.dims[2]);
    return permuting;
  }
};

#define DOPPIO_SHUFFLE(Name, doc)                                            \
  DOPPIO_OPERATOR(Name, PermutingOp<Context, Name##Rule>)                    \
      .Doc(doc)                                                              \
      .Inputs({"X"})                                                         \
      .Outputs({"Y"})                                                        \
      .With(Name##Rule::Declare);                                            \
  DOPPIO_OPERATOR(Name##Gradient, PermutingOp<Context, Inverse<Name##Rule>>) \
      .Doc("The gradient of " #Name ", which is its inverse.")               \
      .Inputs({"dY"})                                                        \
      .Outputs({"dX"})                                                       \
      .With(Name##Rule::Declare);                                            \
  DOPPIO_GRADIENT(Name) { g.Add(#Name "Gradient", {g.GO(0)}, {g.GI(0)}); }

DOPPIO_SHUFFLE(
    ChannelShuffle,
    "Interleaves groups of channels, as in ShuffleNet. Channel k of group g goes to k * group + g.")
DOPPIO_SHUFFLE(
    BlockChannelShuffle,
    "Deals chunks of channels out to groups. Chunk q goes to group q % group, at position q / group. Caffe2 "
    "does not have it.")
DOPPIO_SHUFFLE(ChannelInterleave,
               "Transposes each image from [channels, area] to [area, channels], and keeps X's shape. Caffe2 "
               "does not have it.")

}  // namespace
}  // namespace doppio
