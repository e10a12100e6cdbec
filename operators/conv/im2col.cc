#include "doppio/core/operator.h"
#include "doppio/operators/conv/unfold.h"

namespace doppio {
namespace {

// The images are the last input, whichever way it goes.
template <class Context, bool kFolds>
class ColumnsOp final : public Operator<Context> {
 public:
  explicit ColumnsOp(const Arguments& args) : window_(args) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    const Window window = WindowOver(in.back());
    const Dims columns = window.OutputDims(Product({window.channels, window.kernel_area()}));
    if (kFolds) in[0].ExpectDims(columns);
    return {{in[0].dtype, kFolds ? in[1].dims : columns}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Window window = WindowOver(in.back());
    kFolds ? Fold(context, window, 1, in[0], nullptr, out[0]) : Unfold(context, window, 1, in[0], out[0]);
  }

 private:
  Window WindowOver(const Input& images) const {
    const Dims kernel = window_.Kernel(images);
    Enforce(!kernel.empty(), "it needs a kernel");
    return window_.Over(images, kernel);
  }

  WindowArguments window_;
};

DOPPIO_OPERATOR(Im2Col, ColumnsOp<Context, false>)
    .Doc(
        "Makes each window a pixel. Its channels are [channel, kernel] in NCHW, and [kernel, channel] in "
        "NHWC.")
    .Inputs({"images"})
    .Outputs({"columns"})
    .With(WindowArguments::Declare);

DOPPIO_OPERATOR(Col2Im, ColumnsOp<Context, true>)
    .Doc("The transpose of Im2Col: each pixel gets the sum of its copies.")
    .Inputs({"columns", "like"})
    .Outputs({"images"})
    .With(WindowArguments::Declare);

}  // namespace
}  // namespace doppio
