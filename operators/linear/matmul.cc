#include "doppio/core/operator.h"
#include "doppio/utils/math/gemm.h"

namespace doppio {
namespace {

// A tensor seen as a matrix, whose rows are the axes before `axis`.
struct Matrix {
  int64_t rows;
  int64_t columns;

  Matrix(const Input& x, int64_t axis, bool transposed = false)
      : rows(x.count(0, x.Axis(axis))), columns(x.count(x.Axis(axis), x.rank())) {
    if (transposed) std::swap(rows, columns);
  }
};

math::GemmShape ShapeOfProduct(const Input& a, int64_t axis_a, bool transpose_a, const Input& b,
                               int64_t axis_b, bool transpose_b) {
  a.ExpectType(kFloats);
  b.ExpectTypeOf(a);
  const Matrix left(a, axis_a, transpose_a);
  const Matrix right(b, axis_b, transpose_b);
  if (left.columns != right.rows) {
    a.Refuse(fmt::format("give {} values to each dot product with {}, which is {}", right.rows,
                         Quoted{b.name}, b.dims));
  }
  return {.m = left.rows, .n = right.columns, .k = left.columns, .a = {transpose_a}, .b = {transpose_b}};
}

template <class Context>
class ProductOp : public Operator<Context> {
 public:
  int64_t Prepare(Context& context, Inputs /*in*/, Outputs /*out*/) override {
    math::PrepareGemm(context);
    return 0;
  }
};

template <class Context, bool kWeightsTransposed>
class FullyConnectedOp final : public ProductOp<Context> {
 public:
  explicit FullyConnectedOp(const Arguments& args)
      : axis_(args.Int("axis", 1)), axis_w_(args.Int("axis_w", 1)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[0], &bias = in[2];
    const int64_t features = Shape(in).n;
    bias.ExpectTypeOf(x);
    bias.ExpectCount(features);
    Dims dims(x.dims.begin(), x.dims.begin() + x.Axis(axis_));
    dims.push_back(features);
    return {{x.dtype, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Gemm(context, Shape(in), in[0], in[1], in[2].pointer, out[0]);
  }

 private:
  math::GemmShape Shape(Inputs in) const {
    return ShapeOfProduct(in[0], axis_, false, in[1], axis_w_, !kWeightsTransposed);
  }

  int64_t axis_;
  int64_t axis_w_;
};

template <class Context>
class MatMulOp final : public ProductOp<Context> {
 public:
  explicit MatMulOp(const Arguments& args)
      : axis_a_(args.Int("axis_a", 1)),
        axis_b_(args.Int("axis_b", 1)),
        transpose_a_(args.Flag("trans_a")),
        transpose_b_(args.Flag("trans_b")) {}

  TensorTypes Infer(Inputs in) const override {
    const math::GemmShape shape = Shape(in);
    if (!in.has(2)) return {{in[0].dtype, {shape.m, shape.n}}};
    in[2].ExpectCount(Product({shape.m, shape.n}));
    return {{in[0].dtype, in[2].dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    math::Gemm(context, Shape(in), in[0], in[1], nullptr, out[0]);
  }

 private:
  math::GemmShape Shape(Inputs in) const {
    return ShapeOfProduct(in[0], axis_a_, transpose_a_, in[1], axis_b_, transpose_b_);
  }

  int64_t axis_a_;
  int64_t axis_b_;
  bool transpose_a_;
  bool transpose_b_;
};

void DeclareFullyConnected(OperatorSchema& schema) {
  schema.Inputs({"X", "W", "b"})
      .Outputs({"Y"})
      .Arg("axis", "X's axes from this one on are the features. Default 1.")
      .Arg("axis_w", "W's axes before this one make its rows. Default 1.");
}

DOPPIO_OPERATOR(FC, FullyConnectedOp<Context, false>)
    .Doc("A fully connected layer. Y = X W' + b, where W is [outputs, features].")
    .With(DeclareFullyConnected);

DOPPIO_OPERATOR(FCTransposed, FullyConnectedOp<Context, true>)
    .Doc("A fully connected layer. Y = X W + b, where W is [features, outputs].")
    .With(DeclareFullyConnected);

DOPPIO_OPERATOR(MatMul, MatMulOp<Context>)
    .Doc("The product of two matrices. With a third input, Y takes its shape.")
    .Inputs({"A", "B", "[like]"})
    .Outputs({"Y"})
    .Arg("axis_a", "A's axes before this one make its rows. Default 1.")
    .Arg("axis_b", "The same for B. Default 1.")
    .Arg("trans_a", "Whether A is transposed first. Default 0.")
    .Arg("trans_b", "The same for B. Default 0.");

}  // namespace
}  // namespace doppio
