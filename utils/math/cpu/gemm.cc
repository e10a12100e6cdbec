#include "doppio/utils/math/gemm.h"

#include <Eigen/Core>
#include <array>
#include <vector>

#include "doppio/utils/backend.h"
#include "doppio/utils/math/cpu/conv/panel.h"

namespace doppio::math {
namespace {

template <class T>
using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class Matrix>
using View = Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

// A tile of c += a b', as dot products of the rows as they are stored.
template <int kRows, int kColumns, class T>
void DotTile(int64_t k, const T* a, int64_t a_stride, const T* b, int64_t b_stride, T* c, int64_t c_stride) {
  namespace simd = Eigen::internal;
  using Packet = typename simd::packet_traits<T>::type;
  constexpr int kLanes = sizeof(Packet) / sizeof(T);
  Packet sums[kRows][kColumns] = {};
  const auto add = [&](const auto& load) __attribute__((always_inline)) {
    Packet right[kColumns];
    for (int j = 0; j < kColumns; ++j) right[j] = load(b + j * b_stride);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      const Packet left = load(a + i * a_stride);
      for (int j = 0; j < kColumns; ++j) sums[i][j] = simd::pmadd(left, right[j], sums[i][j]);
    }
  };
  int64_t at = 0;
  for (; at + kLanes <= k; at += kLanes) add([at](const T* row) { return simd::ploadu<Packet>(row + at); });
  if (at < k) {  // the last packet overlaps, and its lanes that were added already count as 0
    const Packet fresh =
        simd::pcmp_le(simd::pset1<Packet>(static_cast<T>(at - (k - kLanes))), simd::plset<Packet>(0));
    add([&](const T* row) { return simd::pand(simd::ploadu<Packet>(row + k - kLanes), fresh); });
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kColumns; ++j) c[i * c_stride + j] += simd::predux(sums[i][j]);
  }
}

// Packing costs more than the products when a has few rows, as in a fully
// connected layer. Here each row of b is read once, while a stays in the cache.
bool SuitsDotProducts(const GemmShape& shape) {
  constexpr int64_t kFewRows = 16;
  return !shape.a.transposed && shape.b.transposed && shape.m <= kFewRows &&
         shape.k >= kSimdBytes / 4 + 8 * shape.m;
}

template <class T>
void AddDotProducts(const GemmShape& shape, int64_t m, int64_t n, const T* a, const T* b, T* c) {
  constexpr int kColumns = kSimdLevel == 2 ? 4 : 3;
  constexpr int64_t kRows = 4;
  constexpr std::array kWide = {DotTile<1, kColumns, T>, DotTile<2, kColumns, T>, DotTile<3, kColumns, T>,
                                DotTile<4, kColumns, T>};
  constexpr std::array kNarrow = {DotTile<1, 1, T>, DotTile<2, 1, T>, DotTile<3, 1, T>, DotTile<4, 1, T>};
  for (int64_t column = 0; column < n; column += column + kColumns <= n ? kColumns : 1) {
    for (int64_t row = 0; row < m; row += kRows) {
      (column + kColumns <= n ? kWide : kNarrow)[std::min(m - row, kRows) - 1](
          shape.k, a + row * shape.a_stride(), shape.a_stride(), b + column * shape.b_stride(),
          shape.b_stride(), c + row * shape.c_stride() + column, shape.c_stride());
    }
  }
}

// Copies a matrix that is stored transposed, in square blocks of registers.
void CopyTransposed(int64_t rows, int64_t columns, Pixels<const float> from, Pixels<float> to) {
  namespace simd = Eigen::internal;
  using conv::kLanes;
  for (int64_t column = 0; column < columns; column += kLanes) {
    for (int64_t row = 0; row < rows; row += kLanes) {
      const conv::Lanes lanes(rows - row);
      simd::PacketBlock<conv::Floats, kLanes> block;
      for (int i = 0; i < kLanes; ++i)
        block.packet[i] = column + i < columns ? lanes.Load(from[column + i] + row) : conv::Floats{};
      simd::ptranspose(block);
      for (int i = 0; i < std::min<int64_t>(kLanes, rows - row); ++i)
        conv::Store(to[row + i] + column, block.packet[i]);
    }
  }
}

// c = a b + bias in float32, with the convolutions' kernel. b is packed a panel at a time.
void MultiplyByPanels(const GemmShape& shape, int64_t m, int64_t n, const float* a, const float* b,
                      const float* bias, float* c) {
  constexpr int64_t kRows = 240, kDepth = 256, kPitch = kDepth + conv::kLanes;
  const conv::Panels panels(n);
  auto* panel =
      static_cast<float*>(ThreadBuffer((kDepth * panels.full_width + kRows * kPitch) * sizeof(float)));
  const Pixels<float> copy{panel + kDepth * panels.full_width, kPitch};
  const Pixels<const float> left{a, shape.a_stride()}, right{b, shape.b_stride()};
  for (int64_t row = 0, block = EvenPiece(m, kRows); row < m; row += block) {
    for (int64_t start = 0; start < shape.k; start += kDepth) {
      const int64_t rows = std::min(block, m - row), depth = std::min(kDepth, shape.k - start);
      if (shape.a.transposed) CopyTransposed(rows, depth, left.From(start, row), copy);
      for (int64_t index = 0; index < panels.count(); ++index) {
        const int64_t first = panels.first(index), columns = panels.columns(index),
                      width = panels.width(index);
        if (shape.b.transposed) {
          CopyTransposed(depth, columns, right.From(first, start), {panel, width});
        } else {
          for (int64_t k = 0; k < depth; ++k) {
            for (int64_t at = 0; at < width; at += conv::kLanes)
              conv::Store(panel + k * width + at,
                          conv::Lanes(columns - at).Load(right[start + k] + first + at));
          }
        }
        float* sums = c + row * shape.c_stride() + first;
        conv::Multiply(
            {.rows = rows,
             .depth = depth,
             .columns = columns,
             .x = shape.a.transposed ? Pixels<const float>{copy.data, kPitch} : left.From(row, start),
             .panel = panel,
             .y = {sums, shape.c_stride()},
             .bias = start == 0 && bias != nullptr ? bias + first : nullptr,
             .addend = {start > 0 ? sums : nullptr, shape.c_stride()}});
      }
    }
  }
}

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
    if constexpr (std::is_same_v<T, float>) {
      if (m > 1 && n > 1 && shape.k > 0 && !SuitsDotProducts(shape))
        return MultiplyByPanels(shape, m, n, left.data(), right.data(),
                                bias != nullptr ? bias + column : nullptr, result.data());
    }
    for (int64_t i = 0; i < m; ++i) {
      T* line = result.data() + i * shape.c_stride();
      bias != nullptr ? std::copy_n(bias + column, n, line) : std::fill_n(line, n, T{0});
    }
    if (SuitsDotProducts(shape)) return AddDotProducts(shape, m, n, left.data(), right.data(), result.data());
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
  const auto multiply = [&](CPUContext& threads, int64_t index) {
    const ConstData left = Advance(a, index * shape.a.batch_stride);
    const ConstData right = Advance(b, index * shape.b.batch_stride);
    const Data result = Advance(c, index * shape.c.batch_stride);
    if (IsHalf(c.dtype)) return MultiplyHalves(threads, shape, left, right, {bias, c.dtype}, result);
    Dispatch(TypeList<float, double>(), c.dtype, [&]<class T>() {
      Multiply(threads, shape, static_cast<const T*>(left.pointer), static_cast<const T*>(right.pointer),
               static_cast<const T*>(bias), static_cast<T*>(result.pointer));
    });
  };
  // With enough products, each thread takes whole ones.
  if (shape.batch < 4 * context.threads() || IsHalf(c.dtype)) {
    for (int64_t index = 0; index < shape.batch; ++index) multiply(context, index);
    return;
  }
  context.ParallelFor(shape.batch, shape.m * shape.n * (1 + shape.k / 8), [&](int64_t begin, int64_t end) {
    CPUContext alone(1);
    for (int64_t index = begin; index < end; ++index) multiply(alone, index);
  });
}
DOPPIO_INSTANTIATE(Gemm);

}  // namespace doppio::math
