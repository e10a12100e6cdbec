// What an operator tells the compiler about itself, given its arguments and its inputs' types. Passes act on
// these, and never on the names of a net's operators.
#pragma once

#include <optional>
#include <vector>

#include "doppio/core/operand.h"
#include "doppio/utils/math/limits.h"

namespace doppio {

// (x - center) * scale + shift, in float32. The center keeps a large mean from swallowing the result's
// digits.
struct Affine {
  using Numbers = std::vector<double>;  // one, or one for each channel

  int input = 0;
  std::optional<int> axis{};  // of the channels, 1 or the last, unless all three are single numbers
  Numbers center{0}, scale{1}, shift{0};

  static Numbers NumbersOf(const Input& constant) {
    return {constant.data<float>(), constant.data<float>() + constant.count()};
  }

  bool changes_nothing() const { return center == Numbers{0} && scale == Numbers{1} && shift == Numbers{0}; }
};

struct Facts {
  // "The output" is the first, and these hold once the others are dropped.
  bool has_optional_outputs = false;

  bool is_identity = false;  // the output is the first input, whatever its shape
  bool is_view = false;      // it has the bytes of the first input

  // It keeps apart the entries along the first axis of its data: the first input, a residual, or joined
  // parts.
  bool per_example = false;

  struct Order {
    bool channels_last;
    bool prefers_last = false;
    int images = 1;
  };
  std::optional<Order> order;
  std::optional<bool> moves_channels_last;  // it only changes the order, to that or from it
  int64_t shuffled_groups = 0;              // it is ChannelShuffle, with an Order

  // It is pointwise, once its inputs have these dims and broadcast by NumPy's rule. Then it works as well on
  // inputs that have these dims already, without the argument `broadcast`.
  std::vector<Dims> aligned;

  // It puts its inputs side by side along this axis, or cuts its input so. The argument `axis` decides.
  std::optional<int> joined_axis;
  std::optional<int> split_axis;

  // Sums of products, where each entry along the first axis of input 1 makes one channel.
  struct Product {
    const char* fused_type;  // takes the same arguments, and the inputs in operators/linear/fusion.h
    int channel_axis;
    int64_t groups = 1;
    bool is_depthwise = false;
    bool reads_channels_freely = false;  // so it may get a prologue, or `sources`
    bool has_sources = false;
  };

  // What it computes, before it applies the limits.
  std::optional<Product> product;
  std::optional<Affine> affine;
  bool adds = false;        // two float32 inputs of one shape
  bool broadcasts = false;  // so that shape may be an accident of these sizes
  math::Limits limits;
  bool takes_relu = false;  // as an argument

  // Operands that may have a pitch: these inputs, or all of a join's or split's, and the outputs.
  SmallVector<int, 2> pitched_inputs;
  bool takes_pitch = false;

  // Beyond what the schema allows, the output may be this input's memory.
  std::optional<int> overwritable;
};

// For an operator whose inputs all have the output's shape.
inline void StatePointwise(Inputs in, Facts& facts) {
  for (const Input& input : in) facts.aligned.push_back(input.dims);
}

// For an operator that takes its images in either order, and keeps them apart.
inline void StateEitherOrder(bool channels_last, Facts& facts) {
  facts.order = {channels_last};
  facts.per_example = true;
}

// Whether the data is float32, and all the other inputs have their elements.
inline bool HasConstantParameters(Inputs in) {
  return in[0].dtype == ScalarType::Float &&
         std::all_of(in.begin() + 1, in.end(), [](const Input& input) { return input.pointer != nullptr; });
}

}  // namespace doppio
