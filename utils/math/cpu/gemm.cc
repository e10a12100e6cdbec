#include "doppio/utils/math/gemm.h"

#include <Eigen/Core>
#include <vector>

#include "doppio/utils/backend.h"
#include "doppio/utils/math/cpu/simd.h"

namespace doppio::math {
namespace {

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class Matrix>
using View = Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

// Threads take strips of c along its longer side, which unlike Eigen's own threading also serves a single
// row.
template <class T>
void Multiply(CPUContext& context, const GemmShape& shape, const T* a, const T* b, const T* bias, T* c) {
  const auto stored = [](const T* data, bool transposed, int64_t rows, int64_t columns, int64_t stride) {
    return View<const RowMajor<T>>(data, transposed ? columns : rows, transposed ? rows : columns, stride);
  };
  constexpr int64_t kStrip = 16;
  constexpr int64_t kProductsPerElementCost = 8;
  const bool by_rows = shape.m > shape.n;
  const int64_t length = by_rows ? shape.m : shape.n;
  const int64_t cost =
      kStrip * shape.k * std::max<int64_t>(std::min(shape.m, shape.n) / kProductsPerElementCost, 1);
  context.ParallelFor(CeilDiv(length, kStrip), cost, [&](int64_t begin, int64_t end) {
    const int64_t size = std::min(end * kStrip, length) - begin * kStrip;
    const auto [row, m] = by_rows ? std::pair(begin * kStrip, size) : std::pair(int64_t{0}, shape.m);
    const auto [column, n] = by_rows ? std::pair(int64_t{0}, shape.n) : std::pair(begin * kStrip, size);
    const auto left = stored(a + row * (shape.a.transposed ? 1 : shape.a_stride()), shape.a.transposed, m,
                             shape.k, shape.a_stride());
    const auto right = stored(b + column * (shape.b.transposed ? shape.b_stride() : 1), shape.b.transposed,
                              shape.k, n, shape.b_stride());
    View<RowMajor<T>> result(c + row * shape.c_stride() + column, m, n, shape.c_stride());
    for (int64_t i = 0; i < m; ++i) {
      T* line = result.data() + i * shape.c_stride();
      bias != nullptr ? std::copy_n(bias + column, n, line) : std::fill_n(line, n, T{0});
    }
    if (shape.a.transposed && shape.b.transposed) {
      result.noalias() += left.transpose() * right.transpose();
    } else if (shape.a.transposed) {
      result.noalias() += left.transpose() * right;
    } else if (shape.b.transposed) {
      result.noalias() += left * right.transpose();
    } else {
      result.noalias() += left * right;
    }
  });
}

// CPUs have no half-type products to speak of, so this widens whole matrices.
void MultiplyHalves(CPUContext& context, const GemmShape& shape, ConstData a, ConstData b, ConstData bias,
                    Data c) {
  const auto widen = [](ConstData from, bool transposed, int64_t rows, int64_t columns, int64_t stride) {
    if (transposed) std::swap(rows, columns);
    std::vector<float> wide(rows * columns);
    for (int64_t row = 0; row < rows; ++row)
      Widen(Advance(from, row * stride), columns, wide.data() + row * columns);
    return wide;
  };
  const auto left = widen(a, shape.a.transposed, shape.m, shape.k, shape.a_stride());
  const auto right = widen(b, shape.b.transposed, shape.k, shape.n, shape.b_stride());
  const auto shift = widen(bias, false, bias.pointer != nullptr ? 1 : 0, shape.n, 0);
  std::vector<float> result(shape.m * shape.n);
  const GemmShape dense{shape.m, shape.n, shape.k, 1, {shape.a.transposed}, {shape.b.transposed}};
  Multiply(context, dense, left.data(), right.data(), shift.empty() ? nullptr : shift.data(), result.data());
  for (int64_t row = 0; row < shape.m; ++row)
    Narrow(&result[row * shape.n], shape.n, Advance(c, row * shape.c_stride()));
}

}  // namespace

template <class Context>
void PrepareGemm(Context& /*context*/) {}
DOPPIO_INSTANTIATE(PrepareGemm);

template <class Context>
void Gemm(Context& context, const GemmShape& shape, ConstData a, ConstData b, const void* bias, Data c) {
  if (shape.m == 0 || shape.n == 0) return;
  for (int64_t index = 0; index < shape.batch; ++index) {
    const ConstData left = Advance(a, index * shape.a.batch_stride);
    const ConstData right = Advance(b, index * shape.b.batch_stride);
    const Data result = Advance(c, index * shape.c.batch_stride);
    if (IsHalf(c.dtype)) {
      MultiplyHalves(context, shape, left, right, {bias, c.dtype}, result);
      continue;
    }
    Dispatch(TypeList<float, double>(), c.dtype, [&]<class T>() {
      Multiply(context, shape, static_cast<const T*>(left.pointer), static_cast<const T*>(right.pointer),
               static_cast<const T*>(bias), static_cast<T*>(result.pointer));
    });
  }
}
DOPPIO_INSTANTIATE(Gemm);

}  // namespace doppio::math
