#pragma once

#include "doppio/utils/types.h"

namespace doppio::math {

// A row-major matrix, or `batch` of them.
struct MatrixLayout {
  bool transposed = false;
  int64_t row_stride = 0;  // as stored; 0 for a dense matrix
  int64_t batch_stride = 0;

  auto operator<=>(const MatrixLayout&) const = default;
};

// c[m, n] = a[m, k] b[k, n] + bias[n]
struct GemmShape {
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch = 1;
  MatrixLayout a{};
  MatrixLayout b{};
  MatrixLayout c{};  // never transposed

  int64_t a_stride() const { return a.row_stride != 0 ? a.row_stride : a.transposed ? m : k; }
  int64_t b_stride() const { return b.row_stride != 0 ? b.row_stride : b.transposed ? k : n; }
  int64_t c_stride() const { return c.row_stride != 0 ? c.row_stride : n; }

  auto operator<=>(const GemmShape&) const = default;
};

// For an operator's Prepare: sets up what the first Gemm would otherwise allocate.
template <class Context>
void PrepareGemm(Context& context);

// All have one type of kFloats, at its full accuracy: half types accumulate in float, and float32 never drops
// to TF32. The bias may be null. Nothing needs more than its element's alignment.
template <class Context>
void Gemm(Context& context, const GemmShape& shape, ConstData a, ConstData b, const void* bias, Data c);

}  // namespace doppio::math
