#include <algorithm>
#include <numeric>

#include "doppio/operators/layout/permuting_op.h"

namespace doppio {
namespace {

Dims InOrder(size_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Permuting ByAxes(const Input& x, const Dims& axes) {
  Permuting permuting{x.dims, axes};
  for (const int64_t axis : axes) permuting.y_dims.push_back(x.dims[axis]);
  return permuting;
}

struct TransposeRule {
  Dims axes;

  explicit TransposeRule(const Arguments& args) : axes(args.Ints("axes")) {
    Enforce(axes.size() <= kMaxRank, "a tensor has at most {} axes", kMaxRank);
    for (int64_t& axis : axes) axis += axis < 0 ? static_cast<int64_t>(axes.size()) : 0;
    Enforce(std::is_permutation(axes.begin(), axes.end(), InOrder(axes.size()).begin()),
            "the axes {} do not name each axis once", args.Ints("axes"));
  }

  Permuting operator()(const Input& x) const {
    if (axes.empty()) {
      const Dims order = InOrder(x.rank());
      return ByAxes(x, Dims(order.rbegin(), order.rend()));
    }
    x.ExpectRank(static_cast<int>(axes.size()), static_cast<int>(axes.size()));
    return ByAxes(x, axes);
  }
};

template <bool kToChannelsLast>
struct OrderSwitchRule {
  explicit OrderSwitchRule(const Arguments& /*args*/) {}

  static void State(Facts& facts) {
    facts.moves_channels_last = kToChannelsLast;
    facts.per_example = true;
  }

  Permuting operator()(const Input& x) const {
    x.ExpectRank(2);
    Dims axes = InOrder(x.rank());
    std::rotate(axes.begin() + 1, kToChannelsLast ? axes.begin() + 2 : axes.end() - 1, axes.end());
    return ByAxes(x, axes);
  }
};

DOPPIO_OPERATOR(Transpose, PermutingOp<Context, TransposeRule>)
    .Doc("Reorders the axes.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Arg("axes", "For each axis of Y, the axis of X that it is. Default: all, reversed.");

DOPPIO_GRADIENT(Transpose) {
  const Dims axes = TransposeRule(g.arguments()).axes;
  Dims inverse(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) inverse[axes[axis]] = static_cast<int64_t>(axis);
  g.Add("Transpose", {g.GO(0)}, {g.GI(0)});
  g.SetInts("axes", inverse);
}

DOPPIO_OPERATOR(NCHW2NHWC, PermutingOp<Context, OrderSwitchRule<true>>)
    .Doc("Moves axis 1 to the end.")
    .Inputs({"X"})
    .Outputs({"Y"});

DOPPIO_OPERATOR(NHWC2NCHW, PermutingOp<Context, OrderSwitchRule<false>>)
    .Doc("Makes the last axis axis 1.")
    .Inputs({"X"})
    .Outputs({"Y"});

DOPPIO_GRADIENT(NCHW2NHWC) { g.Add("NHWC2NCHW", {g.GO(0)}, {g.GI(0)}); }
DOPPIO_GRADIENT(NHWC2NCHW) { g.Add("NCHW2NHWC", {g.GO(0)}, {g.GI(0)}); }

}  // namespace
}  // namespace doppio
