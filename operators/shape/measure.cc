// Operators that tell something about their inputs' shapes. Their outputs are on the host.
#include "doppio/core/operator.h"

namespace doppio {
namespace {

template <class Context>
class ShapeOp final : public Operator<Context> {
 public:
  explicit ShapeOp(const Arguments& args) : axes_(args.Ints("axes")) {}

  TensorTypes Infer(Inputs in) const override {
    return {{ScalarType::Long, {static_cast<int64_t>(Sizes(in[0]).size())}}};
  }

  void Run(Context& /*context*/, Inputs in, Outputs out) const override {
    std::ranges::copy(Sizes(in[0]), out[0].data<int64_t>());
  }

 private:
  Dims Sizes(const Input& x) const {
    Dims sizes;
    for (const int64_t axis : axes_) sizes.push_back(x.dims[x.Axis(axis)]);
    return axes_.empty() ? x.dims : sizes;
  }

  Dims axes_;
};

int64_t Size(Inputs in) { return in[0].count(); }

bool IsEmpty(Inputs in) { return in[0].count() == 0; }

bool HasElements(Inputs in) {
  return std::ranges::any_of(in, [](const Input& x) { return x.count() > 0; });
}

template <class Context, auto kMeasure>
class MeasureOp final : public Operator<Context> {
  using Result = decltype(kMeasure({}));

 public:
  TensorTypes Infer(Inputs /*in*/) const override { return {{kTypeOf<Result>, {}}}; }

  void Run(Context& /*context*/, Inputs in, Outputs out) const override {
    *out[0].data<Result>() = kMeasure(in);
  }
};

void DeclareMeasure(OperatorSchema& schema) {
  schema.Inputs({"X"}).Outputs({"Y"}).Measures().TakesQuantized();
}

DOPPIO_OPERATOR(Shape, ShapeOp<Context>)
    .Doc("X's shape, as int64.")
    .With(DeclareMeasure)
    .Arg("axes", "The axes whose sizes to give. Default: all.");
DOPPIO_OPERATOR(Size, MeasureOp<Context, Size>).Doc("The number of elements, as int64.").With(DeclareMeasure);
DOPPIO_OPERATOR(IsEmpty, MeasureOp<Context, IsEmpty>).Doc("Whether X has no elements.").With(DeclareMeasure);
DOPPIO_OPERATOR(HasElements, MeasureOp<Context, HasElements>)
    .Doc("Whether any input has an element.")
    .With(DeclareMeasure)
    .Inputs({"X..."});

}  // namespace
}  // namespace doppio
