#pragma once

#include "doppio/core/operator.h"
#include "doppio/utils/math/functors.h"

namespace doppio {

// Y = functor(X), for the floating-point types.
template <class Context, class Functor>
class UnaryOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    return {in[0]};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    Dispatch(kFloats, in[0].dtype,
             [&]<class T>() { math::Map(context, Functor{}, out[0].as<T>(), in[0].as<T>()); });
  }
};

inline void DeclareUnary(OperatorSchema& schema) { schema.Inputs({"X"}).Outputs({"Y"}).InPlace(0, 0); }

}  // namespace doppio
