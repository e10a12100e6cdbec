#pragma once

#include "doppio/core/operator.h"
#include "doppio/operators/conv/conv_shape.h"

namespace doppio {

// Convolution by unfolding the windows into a matrix, which works for every type and shape on both devices.
// The engines that call a library derive from it, and leave to it what the library cannot do.
template <class Context>
class ConvOp : public Operator<Context> {
 public:
  explicit ConvOp(const Arguments& args) : arguments_(args), rectifies_(args.type() == "ConvRelu") {}

  TensorTypes Infer(Inputs in) const final;
  double MultiplyAdds(Inputs in) const final { return ShapeOf(in).MultiplyAdds(); }
  int64_t Prepare(Context& context, Inputs in, Outputs out) override;
  void Run(Context& context, Inputs in, Outputs out) const override;

 protected:
  ConvShape ShapeOf(Inputs in) const { return arguments_.ShapeOf(in); }

  // Adds the bias, if there is one, and rectifies.
  void Finish(Context& context, Inputs in, const Output& y) const;

 private:
  ConvArguments arguments_;
  bool rectifies_;
};

extern template class ConvOp<BackendContext>;

}  // namespace doppio
