#include "doppio/core/operator.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

struct Shrink {
  float threshold;

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x - math::Max<T>(-threshold, math::Min<T>(x, threshold));
  }

  template <class T>
  DOPPIO_INLINE T operator()(T dy, T y) const {  // the gradient
    return y == 0 ? 0 : dy;
  }
};

template <class Context, bool kGradient>
class SoftShrinkOp final : public Operator<Context> {
 public:
  explicit SoftShrinkOp(const Arguments& args) : shrink_{static_cast<float>(args.Float("threshold", 0.5))} {
    Enforce(shrink_.threshold >= 0, "the threshold is {}, but must not be negative", shrink_.threshold);
  }

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    in.back().ExpectLike(in[0]);
    return {in[0]};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      if constexpr (kGradient) {
        math::Map(context, shrink_, out[0].as<T>(), in[0].as<T>(), in[1].as<T>());
      } else {
        math::Map(context, shrink_, out[0].as<T>(), in[0].as<T>());
      }
    });
  }

 private:
  Shrink shrink_;
};

DOPPIO_OPERATOR(SoftShrink, SoftShrinkOp<Context, false>)
    .Doc("Moves each element towards 0 by a threshold, and no further than 0.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Arg("threshold", "How far. Default 0.5.")
    .InPlace(0, 0);

DOPPIO_OPERATOR(SoftShrinkGradient, SoftShrinkOp<Context, true>)
    .Doc("The gradient of SoftShrink.")
    .Inputs({"dY", "Y"})
    .Outputs({"dX"})
    .Arg("threshold", "As for SoftShrink.");

DOPPIO_GRADIENT(SoftShrink) { g.Add("SoftShrinkGradient", {g.GO(0), g.O(0)}, {g.GI(0)}); }

}  // namespace
}  // namespace doppio
