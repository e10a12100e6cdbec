// Operators that combine any number of tensors of one shape.
#include "doppio/operators/pointwise/arithmetic.h"
#include "doppio/operators/pointwise/unary_op.h"

namespace doppio {
namespace {

struct Larger {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    return math::Max(a, b);
  }
};

struct Smaller {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    return math::Min(a, b);
  }
};

// Folds the inputs with Combine. `Finish`, which is void, Relu or Times for a mean, acts on the result.
template <class Context, class Combine, class Finish = void>
class CombineOp final : public ScratchOperator<Context> {
  using Types = std::conditional_t<std::is_void_v<Finish>, decltype(kNumbers), decltype(kFloats)>;

 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(Types());
    for (const Input& term : in) term.ExpectLike(in[0]);
    return {in[0]};
  }

  void State(Inputs in, Facts& facts) const override {
    StatePointwise(in, facts);
    facts.adds = std::is_same_v<Combine, Add> && !std::is_same_v<Finish, Times> && in.size() == 2 &&
                 in[0].dtype == ScalarType::Float;
    if (std::is_same_v<Finish, Relu>) facts.limits = math::kRelu;
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Output& y = out[0];
    // Half types are rounded only once, at the end.
    float* wide = IsHalf(y.dtype) && in.has(2) ? scratch.Take<float>(y.count()) : nullptr;
    if (scratch.measures()) return;
    Dispatch(Types(), y.dtype, [&]<class T>() {
      if (!in.has(1)) {
        if constexpr (std::is_same_v<Finish, Relu>)
          return math::Map(context, Relu{}, y.as<T>(), in[0].as<T>());
        return context.Copy(y.pointer, in[0].pointer, y.bytes());
      }
      const auto last = LastStep(in.size());
      if (!in.has(2)) return math::Map(context, last, y.as<T>(), in[0].as<T>(), in[1].as<T>());
      const Span<Wide<T>> partial{static_cast<Wide<T>*>(kIsHalf<T> ? wide : y.pointer), y.dims};
      const Span<const Wide<T>> so_far{partial.data, y.dims};
      math::Map(context, Combine{}, partial, in[0].as<T>(), in[1].as<T>());
      for (const Input& term : in.slice(2, in.size() - 3))
        math::Map(context, Combine{}, partial, so_far, term.as<T>());
      math::Map(context, last, y.as<T>(), so_far, in.back().as<T>());
    });
  }

 private:
  static auto LastStep([[maybe_unused]] size_t terms) {
    if constexpr (std::is_void_v<Finish>) {
      return Combine{};
    } else if constexpr (std::is_same_v<Finish, Times>) {
      return Chain<Combine, Times>{{}, {1.0 / static_cast<double>(terms)}};
    } else {
      return Chain<Combine, Finish>{};
    }
  }
};

void DeclareCombine(OperatorSchema& schema) {
  schema.Inputs({"X..."}).Outputs({"Y"}).InPlace(0, 0).InPlace(1, 0);
}

DOPPIO_OPERATOR(Sum, CombineOp<Context, Add>).Doc("Adds tensors of one shape.").With(DeclareCombine);
DOPPIO_SYNONYM(SumInt, Sum);
DOPPIO_OPERATOR(SumRelu, CombineOp<Context, Add, Relu>).Doc("Sum, and then Relu.").With(DeclareCombine);
DOPPIO_OPERATOR(Mean, CombineOp<Context, Add, Times>)
    .Doc("Averages tensors of one shape.")
    .With(DeclareCombine);
DOPPIO_OPERATOR(Max, CombineOp<Context, Larger>)
    .Doc("At each place, the largest of tensors of one shape. NaN wins.")
    .With(DeclareCombine);
DOPPIO_OPERATOR(Min, CombineOp<Context, Smaller>)
    .Doc("At each place, the smallest of tensors of one shape. NaN wins.")
    .With(DeclareCombine);

}  // namespace
}  // namespace doppio
