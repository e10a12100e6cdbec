#pragma once

#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/utils/math/elementary.h"
#include "doppio/utils/math/functors.h"

namespace doppio {

// A pointwise functor takes kFloats unless it has a list `kTypes`. If it has a `From(const Arguments&)`, that
// makes it, and a `State` adds to the Facts for float32.
template <class Functor>
inline constexpr auto kTypesOfFunctor = [] {
  if constexpr (requires { Functor::kTypes; }) {
    return Functor::kTypes;
  } else {
    return kFloats;
  }
}();

template <class Functor>
Functor FunctorFrom([[maybe_unused]] const Arguments& args) {
  if constexpr (requires { Functor::From(args); }) {
    return Functor::From(args);
  } else {
    return {};
  }
}

// The type in which it stores what it gives for inputs of type T: that, unless it gives another.
template <class T, class Result>
using StoredResult = std::conditional_t<std::is_same_v<Result, Wide<T>>, T, Result>;

// Y = functor(X).
template <class Context, class Functor>
class UnaryOp final : public Operator<Context> {
  template <class T>
  using Result = StoredResult<T, std::invoke_result_t<Functor, Wide<T>>>;

 public:
  explicit UnaryOp(const Arguments& args) : functor_(FunctorFrom<Functor>(args)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kTypesOfFunctor<Functor>);
    TensorType y = in[0];
    Dispatch(kTypesOfFunctor<Functor>, y.dtype, [&]<class T>() { y.dtype = kTypeOf<Result<T>>; });
    return {y};
  }

  void State(Inputs in, Facts& facts) const override {
    StatePointwise(in, facts);
    if constexpr (requires { functor_.State(facts); }) {
      if (in[0].dtype == ScalarType::Float) functor_.State(facts);
    }
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dispatch(kTypesOfFunctor<Functor>, in[0].dtype,
             [&]<class T>() { math::Map(context, functor_, out[0].as<Result<T>>(), in[0].as<T>()); });
  }

 private:
  Functor functor_;
};

inline void DeclareUnary(OperatorSchema& schema) { schema.Inputs({"X"}).Outputs({"Y"}).InPlace(0, 0); }

}  // namespace doppio

// Registers the functor of that name as an operator, and starts its schema.
#define DOPPIO_UNARY(Name, doc) DOPPIO_OPERATOR(Name, UnaryOp<Context, Name>).Doc(doc).With(DeclareUnary)

// The same for a formula in x, of type T, that needs no arguments.
#define DOPPIO_FORMULA(Name, types, formula, doc) \
  struct Name {                                   \
    static constexpr auto kTypes = types;         \
    template <class T>                            \
    DOPPIO_INLINE T operator()(T x) const {       \
      return formula;                             \
    }                                             \
  };                                              \
  DOPPIO_UNARY(Name, doc)
