#pragma once

#include "doppio/core/operator.h"
#include "doppio/operators/conv/window.h"

namespace doppio {

struct ConvShape {
  ScalarType dtype;
  Window window;
  int64_t filters;
  int64_t groups;

  // Whether there is anything to multiply, with padding that a library would take.
  bool is_ordinary() const {
    const auto& pads = window.pad_before;
    return window.batch * window.channels * window.input_area() * filters > 0 && pads[0] >= 0 &&
           pads[1] >= 0 && pads[2] >= 0;
  }

  auto operator<=>(const ConvShape&) const = default;
};

// Convolution by unfolding the windows into a matrix, which works for every type and shape on both devices.
// The engines that call a library derive from it, and leave to it what the library cannot do.
template <class Context>
class ConvOp : public Operator<Context> {
 public:
  explicit ConvOp(const Arguments& args) : window_(args), groups_(args.Positive("group", 1)) {}

  TensorTypes Infer(Inputs in) const final;
  int64_t Prepare(Context& context, Inputs in, Outputs out) override;
  void Run(Context& context, Inputs in, Outputs out) const override;

 protected:
  ConvShape ShapeOf(Inputs in) const;

  // If there is one.
  void AddBias(Context& context, Inputs in, const Output& y) const;

 private:
  WindowArguments window_;
  int64_t groups_;
};

extern template class ConvOp<BackendContext>;

}  // namespace doppio
