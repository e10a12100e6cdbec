#include "doppio/operators/pointwise/unary_op.h"

namespace doppio {
namespace {

struct Relu {
  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x < 0 ? 0 : x;
  }
};

struct Sigmoid {
  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return math::Reciprocal(1 + math::Exp(-x));
  }
};

struct Tanh {
  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return math::Tanh(x);
  }
};

DOPPIO_OPERATOR(Relu, UnaryOp<Context, Relu>).Doc("max(X, 0). NaN stays NaN.").With(DeclareUnary);
DOPPIO_OPERATOR(Sigmoid, UnaryOp<Context, Sigmoid>).Doc("1 / (1 + exp(-X)).").With(DeclareUnary);
DOPPIO_OPERATOR(Tanh, UnaryOp<Context, Tanh>).Doc("The hyperbolic tangent.").With(DeclareUnary);

}  // namespace
}  // namespace doppio
