#pragma once

#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/utils/math/copy.h"

namespace doppio {

// X is seen with `dims` and transposed by `axes`, and the result is seen with `y_dims`.
struct Permuting {
  Dims dims;
  Dims axes;
  Dims y_dims;
};

// An operator that only moves elements. Its Rule is built from the arguments, and gives a Permuting for X.
template <class Context, class Rule>
class PermutingOp final : public Operator<Context> {
 public:
  explicit PermutingOp(const Arguments& args) : rule_(args) {}

  TensorTypes Infer(Inputs in) const override { return {{in[0].dtype, rule_(in[0]).y_dims}}; }

  void State(Inputs in, Facts& facts) const override {
    auto [dims, axes, y_dims] = rule_(in[0]);
    axes.erase(
        std::remove_if(axes.begin(), axes.end(), [&sizes = dims](int64_t axis) { return sizes[axis] == 1; }),
        axes.end());
    facts.is_view = std::ranges::is_sorted(axes);
    if constexpr (requires { rule_.State(facts); }) rule_.State(facts);
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Permuting permuting = rule_(in[0]);
    math::Transpose(context, permuting.dims, permuting.axes, in[0], out[0]);
  }

 private:
  Rule rule_;
};

}  // namespace doppio
