#pragma once

#include "doppio/core/operator.h"
#include "doppio/operators/conv/conv_shape.h"
#include "doppio/operators/linear/fusion.h"

namespace doppio {

// Convolution by unfolding the windows into a matrix, which works for every type and shape on both devices.
// The faster engines derive from it, and leave to it what they cannot do.
template <class Context>
class ConvOp : public Operator<Context> {
 public:
  explicit ConvOp(const Arguments& args);

  TensorTypes Infer(Inputs in) const final;
  double MultiplyAdds(Inputs in) const final { return ShapeOf(in).MultiplyAdds(); }
  void State(Inputs in, Facts& facts) const final;
  int64_t Prepare(Context& context, Inputs in, Outputs out) override;
  void Run(Context& context, Inputs in, Outputs out) const override;

 protected:
  ConvShape ShapeOf(Inputs in) const { return arguments_.ShapeOf(in); }

  // Whether a kernel of doppio's own suits it, which takes all of FusedConv in NHWC.
  virtual bool HasOwnKernel(const ConvShape& /*shape*/) const { return false; }

  math::Prologue PrologueOf(Inputs in) const;
  math::ConvProblem ProblemOf(const ConvShape& shape) const {
    return {shape.window, shape.filters, shape.groups, has_prologue_, {sources_.begin(), sources_.end()}};
  }

  void Finish(Context& context, Inputs in, const Output& y) const;

  Epilogue epilogue_;

 private:
  // Whether it can take a prologue, and sources.
  bool ReadsChannelsFreely(const ConvShape& shape) const {
    return HasOwnKernel(shape) && shape.window.channels_last && shape.window.reads_one_pixel();
  }

  void StateOwnKernel(const Window& window, Facts& facts) const;

  bool has_prologue_;
  math::Limits prologue_limits_;
  Dims sources_;
  ConvArguments arguments_;
};

extern template class ConvOp<BackendContext>;

}  // namespace doppio
