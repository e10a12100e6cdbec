// The CPU's engine for float32. It works with channels last, so NCHW is transposed on the way in and out,
// unless the compiler has changed the order.
#include "doppio/operators/conv/conv.h"
#include "doppio/operators/conv/packed_weights.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

// In NCHW a pointwise convolution is a plain matrix product, which needs no transposes. That packs the
// weights on every run, which pays where each meets enough pixels.
bool IsBetterAsProduct(const ConvShape& shape) {
  constexpr int64_t kLeastArea = 512;
  constexpr int64_t kLeastFilters = 16;
  const Window& window = shape.window;
  return !window.channels_last && window.is_pointwise() && window.output_area() >= kLeastArea &&
         shape.filters >= kLeastFilters * shape.groups;
}

class PackedConvOp final : public ConvOp<CPUContext> {
 public:
  using ConvOp::ConvOp;

  int64_t Prepare(CPUContext& context, Inputs in, Outputs out) override {
    shape_ = ShapeOf(in);
    if (out[0].count() == 0) return 0;
    if (!HasOwnKernel(shape_) || IsBetterAsProduct(shape_)) {
      weights_.reset();
      return ConvOp::Prepare(context, in, out);
    }
    // The old ones go only afterwards, as they may be the same.
    weights_ = PackedWeights<CPUContext>(context, ProblemOf(shape_), in[1], epilogue_);
    Scratch scratch;
    if (!shape_.window.channels_last) Transposed(scratch, in, out);
    return scratch.bytes();
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const override {
    if (out[0].count() == 0) return;
    if (!weights_) return ConvOp::Run(context, in, out);
    const Window& window = shape_.window;
    if (window.channels_last) {
      return weights_->Run(context, in, epilogue_, {in[0].pointer, in[0].row_pitch()},
                           {out[0].pointer, out[0].row_pitch()}, PrologueOf(in));
    }
    Scratch scratch(context);
    const auto [x, y] = Transposed(scratch, in, out);
    math::Transpose(context, {window.batch, window.channels, window.input_area()}, {0, 2, 1}, in[0], Data{x});
    weights_->Run(context, in, epilogue_.has_residual ? Epilogue() : epilogue_, {x, window.channels},
                  {y, shape_.filters});
    math::Transpose(context, {window.batch, window.output_area(), shape_.filters}, {0, 2, 1}, ConstData{y},
                    out[0]);
    if (epilogue_.has_residual) ApplyEpilogue(context, epilogue_, nullptr, 1, in, out[0]);
  }

 private:
  bool HasOwnKernel(const ConvShape& shape) const override {
    return shape.dtype == ScalarType::Float && shape.window.channels > 0 && shape.filters > 0;
  }

  static std::pair<float*, float*> Transposed(Scratch& scratch, Inputs in, Outputs out) {
    return {scratch.Take<float>(in[0].count()), scratch.Take<float>(out[0].count())};
  }

  ConvShape shape_{};
  std::optional<PackedWeights<CPUContext>> weights_;
};

DOPPIO_ENGINE(Conv, PACKED, kPreferred, PackedConvOp);

}  // namespace
}  // namespace doppio
