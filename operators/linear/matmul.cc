#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/conv/packed_weights.h"
#include "doppio/utils/math/broadcast_layout.h"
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

  double MultiplyAdds(Inputs in) const override {
    return static_cast<double>(this->Infer(in)[0].count()) * static_cast<double>(Shape(in).k);
  }

 protected:
  virtual math::GemmShape Shape(Inputs in) const = 0;
};

template <class Context, bool kWeightsTransposed>
class FullyConnectedOp final : public ProductOp<Context> {
 public:
  explicit FullyConnectedOp(const Arguments& args)
      : axis_(args.Int("axis", 1)), axis_w_(args.Int("axis_w", 1)), epilogue_(args) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &x = in[0], &bias = in[2];
    const int64_t features = Shape(in).n;
    bias.ExpectTypeOf(x);
    bias.ExpectCount(features);
    Dims dims(x.dims.begin(), x.dims.begin() + x.Axis(axis_));
    dims.push_back(features);
    epilogue_.Check(in, {x.dtype, dims});
    return {{x.dtype, dims}};
  }

  void State(Inputs in, Facts& facts) const override {
    facts.limits = epilogue_.limits;
    if (!kWeightsTransposed && in[1].count() > 0 && in[1].dims[0] == in[2].count())
      facts.product = {.fused_type = "FusedFC", .channel_axis = in[0].Axis(axis_)};
  }

  int64_t Prepare(Context& context, Inputs in, Outputs out) override {
    shape_ = Shape(in);
    packed_.reset();
    const Window::Sizes line = {1, 1, shape_.m};
    const math::ConvProblem problem{{true, 1, 1, shape_.k, line, line}, shape_.n};
    if (kWeightsTransposed || in[1].source == nullptr || in[1].count() == 0 ||
        !PacksFor(in[1].dtype, problem))
      return ProductOp<Context>::Prepare(context, in, out);
    packed_.emplace(context, problem, in[1], epilogue_);
    return 0;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    if (packed_)
      return packed_->Run(context, in, epilogue_, {in[0].pointer, shape_.k}, {out[0].pointer, shape_.n});
    math::Gemm(context, shape_, in[0], in[1], in[2].pointer, out[0]);
    ApplyEpilogue(context, epilogue_, nullptr, 0, in, out[0]);
  }

 private:
  static bool PacksFor(ScalarType dtype, const math::ConvProblem& problem) {
    if constexpr (Context::kDeviceType == DeviceType::CPU) {
      // With fewer rows all the time goes to reading the weights, which need no second copy for that.
      constexpr int64_t kLeastRows = 5;
      return dtype == ScalarType::Float && problem.pixels() >= kLeastRows;
    } else {
      constexpr double kMostInHalves = 2e9;  // multiply-adds, beyond which cuBLASLt is faster
      const double work = 1.0 * problem.pixels() * problem.window.channels * problem.filters;
      return work > 0 && math::GpuConv::Suits(dtype, problem.window, problem.filters) &&
             (!IsHalf(dtype) || work < kMostInHalves);
    }
  }

  math::GemmShape Shape(Inputs in) const override {
    return ShapeOfProduct(in[0], axis_, false, in[1], axis_w_, !kWeightsTransposed);
  }

  int64_t axis_;
  int64_t axis_w_;
  Epilogue epilogue_;
  math::GemmShape shape_{};
  std::optional<PackedWeights<Context>> packed_;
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
  math::GemmShape Shape(Inputs in) const override {
    return ShapeOfProduct(in[0], axis_a_, transpose_a_, in[1], axis_b_, transpose_b_);
  }

  int64_t axis_a_;
  int64_t axis_b_;
  bool transpose_a_;
  bool transpose_b_;
};

template <class Context>
class BatchMatMulOp final : public ProductOp<Context> {
 public:
  explicit BatchMatMulOp(const Arguments& args)
      : transpose_a_(args.Flag("trans_a")),
        transpose_b_(args.Flag("trans_b")),
        broadcast_(args.Flag("broadcast")) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &a = in[0], &b = in[1];
    const math::GemmShape shape = Shape(in);
    if (!broadcast_ && a.rank() > 1 && b.rank() > 1 && BatchOf(a) != BatchOf(b))
      b.Refuse(fmt::format("have the leading axes of {}, which is {}, or broadcast be set", Quoted{a.name},
                           a.dims));
    Dims dims = BroadcastDims(BatchOf(a), BatchOf(b));
    if (a.rank() > 1) dims.push_back(shape.m);
    if (b.rank() > 1 || a.rank() == 1) dims.push_back(shape.n);
    return {{a.dtype, dims}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input &a = in[0], &b = in[1];
    if (out[0].count() == 0) return;
    math::GemmShape shape = Shape(in);
    const Dims batch = BroadcastDims(BatchOf(a), BatchOf(b));
    if (Product(BatchOf(b)) == 1 && !shape.a.transposed) {
      shape.m *= Product(batch);
      return math::Gemm(context, shape, a, b, nullptr, out[0]);
    }
    const int64_t a_count = shape.m * shape.k, b_count = shape.k * shape.n, y_count = shape.m * shape.n;
    // One call takes the innermost run of matrices, along which both inputs have a fixed stride.
    const math::BroadcastLayout layout(batch, {BatchOf(a), BatchOf(b)});
    shape.batch = layout.axes[0].size;
    shape.a.batch_stride = layout.axes[0].strides[0] * a_count;
    shape.b.batch_stride = layout.axes[0].strides[1] * b_count;
    shape.c.batch_stride = y_count;
    const int64_t size = SizeOf(a.dtype);
    layout.ForEachPart(shape.batch,
                       [&](const math::BroadcastLayout& /*part*/, int64_t y_at, IntArrayRef x_at) {
                         math::Gemm(context, shape, {a.data<char>() + x_at[0] * a_count * size, a.dtype},
                                    {b.data<char>() + x_at[1] * b_count * size, a.dtype}, nullptr,
                                    {out[0].data<char>() + y_at * y_count * size, a.dtype});
                       });
  }

 private:
  static IntArrayRef BatchOf(const Input& x) {
    return IntArrayRef(x.dims).slice(0, std::max(x.rank() - 2, 0));
  }

  // A vector is a row on the left, and a column on the right.
  math::GemmShape Shape(Inputs in) const override {
    Input a = in[0], b = in[1];
    for (Input* x : {&a, &b}) {
      x->ExpectRank(1);
      x->dims.erase(x->dims.begin(), x->dims.begin() + BatchOf(*x).size());
    }
    const bool transpose_a = a.rank() == 2 && transpose_a_, transpose_b = b.rank() == 2 && transpose_b_;
    if (b.rank() == 1) b.dims.push_back(1);
    return ShapeOfProduct(a, -1, transpose_a, b, -1, transpose_b);
  }

  bool transpose_a_;
  bool transpose_b_;
  bool broadcast_;
};

void DeclareFullyConnected(OperatorSchema& schema) {
  schema.Inputs({"X", "W", "b"})
      .Outputs({"Y"})
      .Arg("axis", "X's axes from this one on are the features. Default 1.")
      .Arg("axis_w", "W's axes before this one make its rows. Default 1.")
      .Ignores({"freeze_bias"});
}

DOPPIO_OPERATOR(FC, FullyConnectedOp<Context, false>)
    .Doc("A fully connected layer. Y = X W' + b, where W is [outputs, features].")
    .With(DeclareFullyConnected);

DOPPIO_SCHEMA(FusedFC)
    .RunsAs("FC")
    .Doc("FC with what the compiler fuses into it. Y = FC(X) + residual, between limits.")
    .Inputs({"X", "W", "b", "[residual]"})
    .With(Epilogue::Declare);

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

DOPPIO_OPERATOR(BatchMatMul, BatchMatMulOp<Context>)
    .Doc("The products of the matrices in the last two axes, as NumPy's matmul gives them.")
    .Inputs({"A", "B"})
    .Outputs({"Y"})
    .Arg("trans_a", "Whether A's matrices are transposed first. Default 0.")
    .Arg("trans_b", "The same for B. Default 0.")
    .Arg("broadcast", "Whether the leading axes may differ, and broadcast. Default 0.");

}  // namespace
}  // namespace doppio
