#include "doppio/core/operator.h"
#include "doppio/utils/math/normalize.h"

namespace doppio {
namespace {

template <class Context>
class SoftmaxOp final : public Operator<Context> {
 public:
  explicit SoftmaxOp(const Arguments& args) : axis_(args.Int("axis", 1)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    in[0].Axis(axis_);
    return {in[0]};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    math::Softmax(context, x.count(0, x.Axis(axis_)), x.count(x.Axis(axis_), x.rank()), x, out[0]);
  }

 private:
  int64_t axis_;
};

DOPPIO_OPERATOR(Softmax, SoftmaxOp<Context>)
    .Doc("exp(X) over its sum across the trailing axes.")
    .Inputs({"X"})
    .Outputs({"Y"})
    .Arg("axis", "This axis and all after it are summed over together. Default 1.")
    .InPlace(0, 0);

}  // namespace
}  // namespace doppio
