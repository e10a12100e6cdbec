// Operators on the lengths of vectors, and on the angles between them.
#include "doppio/core/operator.h"
#include "doppio/utils/math/loops.h"
#include "doppio/utils/math/reduce.h"

namespace doppio {
namespace {

constexpr float kLeastNorm = 1e-12F;  // Caffe2's

struct DivideByNorm {
  bool is_l1;

  template <class T>
  DOPPIO_INLINE T operator()(T x, T norm) const {
    return x / (is_l1 ? (norm == 0 ? 1 : norm) : math::Max<T>(norm, kLeastNorm));
  }
};

template <class Context, math::Reduction kNorm>
class NormalizeOp final : public ScratchOperator<Context> {
 public:
  explicit NormalizeOp(const Arguments& args) : axis_(args.Int("axis", -1)) {}

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    in[0].Axis(axis_);
    return {in[0]};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    Dims kept = x.dims;
    kept[x.Axis(axis_)] = 1;
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      auto* norms = scratch.Take<Wide<T>>(Product(kept));
      if (scratch.measures()) return;
      math::Reduce(context, kNorm, x.dims, kept, x, {norms, WideType(x.dtype)});
      math::Map(context, DivideByNorm{kNorm == math::Reduction::kL1}, out[0].as<T>(), x.as<T>(),
                Span<const Wide<T>>{norms, kept});
    });
  }

 private:
  int64_t axis_;
};

template <class T>
struct NormalizeByRms {
  using Value = Wide<T>;

  int64_t size;
  Value epsilon;
  const T *x, *gamma, *beta;
  T *y, *inverse_rms;

  DOPPIO_INLINE void operator()(int64_t row, math::Team team) const {
    const auto element = [from = x + row * size](int64_t i) -> Value { return from[i]; };
    const Value squares = team.Sum(size, [&](int64_t i) { return element(i) * element(i); });
    const Value scale = math::Rsqrt(squares / static_cast<Value>(size) + epsilon);
    team.Each(0, size, [&](int64_t i) {
      y[row * size + i] = element(i) * scale * static_cast<Value>(gamma[i]) + static_cast<Value>(beta[i]);
    });
    if (inverse_rms != nullptr) team.Once([&] { inverse_rms[row] = scale; });
  }
};

template <class Context>
class RMSNormOp final : public Operator<Context> {
 public:
  explicit RMSNormOp(const Arguments& args) : axis_(args.Int("axis", 1)), epsilon_(args.Float32("eps", 0)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& x = in[0];
    x.ExpectType(kFloats);
    for (const Input& parameter : in.slice(1)) {
      parameter.ExpectTypeOf(x);
      parameter.ExpectCount(x.count(x.Axis(axis_), x.rank()));
    }
    return {x, {x.dtype, Dims(x.dims.begin(), x.dims.begin() + x.Axis(axis_))}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    const int64_t size = in[1].count();
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::ForEachTeam(context, x.count(0, x.Axis(axis_)), size,
                        NormalizeByRms<T>{size, epsilon_, x.data<T>(), in[1].data<T>(), in[2].data<T>(),
                                          out[0].data<T>(), out[1].data<T>()});
    });
  }

 private:
  int64_t axis_;
  float epsilon_;
};

template <class T>
struct CompareRows {
  using Value = Wide<T>;

  int64_t size;
  bool is_cosine;
  const T *a, *b;
  T* y;

  DOPPIO_INLINE void operator()(int64_t row, math::Team team) const {
    const auto dot = [&](const T* left, const T* right) {
      return team.Sum(size, [&](int64_t i) {
        return static_cast<Value>(left[row * size + i]) * static_cast<Value>(right[row * size + i]);
      });
    };
    const auto length = [&](const T* x) { return std::sqrt(math::Max<Value>(dot(x, x), kLeastNorm)); };
    Value result = dot(a, b);
    if (is_cosine) result /= length(a) * length(b);
    team.Once([&] { y[row] = result; });
  }
};

template <class Context, bool kCosine>
class CompareRowsOp final : public Operator<Context> {
 public:
  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    in[1].ExpectLike(in[0]);
    return {{in[0].dtype, {in[0].rank() > 0 ? in[0].dims[0] : 1}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const int64_t size = in[0].rank() > 0 ? in[0].row_count() : 1;
    Dispatch(kFloats, in[0].dtype, [&]<class T>() {
      math::ForEachTeam(context, out[0].count(), size,
                        CompareRows<T>{size, kCosine, in[0].data<T>(), in[1].data<T>(), out[0].data<T>()});
    });
  }
};

void DeclareNormalize(OperatorSchema& schema) {
  schema.Inputs({"X"}).Outputs({"Y"}).Arg("axis", "Default -1.").InPlace(0, 0);
}

DOPPIO_OPERATOR(Normalize, NormalizeOp<Context, math::Reduction::kL2>)
    .Doc("Divides the vectors along one axis by their lengths, or by 1e-12 if that is more.")
    .With(DeclareNormalize);

DOPPIO_OPERATOR(NormalizeL1, NormalizeOp<Context, math::Reduction::kL1>)
    .Doc("Divides the vectors along one axis by their sums of absolute values, unless those are 0.")
    .With(DeclareNormalize);

DOPPIO_OPERATOR(RMSNorm, RMSNormOp<Context>)
    .Doc("X / sqrt(mean(X * X) + eps) * gamma + beta, over the trailing axes.")
    .Inputs({"X", "gamma", "beta"})
    .Outputs({"Y", "[inverse_rms]"})
    .Arg("axis", "This axis and all after it are normalised together. Default 1.")
    .Arg("eps", "Default 0.");

DOPPIO_OPERATOR(DotProduct, CompareRowsOp<Context, false>)
    .Doc("The dot product of each row of A with the same row of B.")
    .Inputs({"A", "B"})
    .Outputs({"Y"});

DOPPIO_OPERATOR(CosineSimilarity, CompareRowsOp<Context, true>)
    .Doc("The cosine of the angle between each row of A and the same row of B.")
    .Inputs({"A", "B"})
    .Outputs({"Y"});

}  // namespace
}  // namespace doppio
