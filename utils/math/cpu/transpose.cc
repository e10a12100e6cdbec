// A tile is a matrix whose rows are contiguous in x and whose columns are contiguous in y. Either may span
// several axes, so tables give the offsets: y[column_offset[j] + i] = x[row_offset[i] + j].
#include <Eigen/Core>
#include <cstring>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/cpu/odometer.h"
#include "doppio/utils/math/cpu/simd.h"
#include "doppio/utils/math/transpose_tiles.h"

namespace doppio::math {
namespace {

constexpr int kMaxSide = 2048;

// The rows or the columns of a tile. Offsets are in bytes.
struct Side {
  int count = 1;
  std::array<int64_t, kMaxSide> offsets;
  bool closed = false;  // it holds part of an axis, or the next axis is the other side's

  bool IsEvery(int64_t stride) const {
    for (int i = 0; i < count; ++i) {
      if (offsets[i] != i * stride) return false;
    }
    return true;
  }
};

struct TilePlan {
  int64_t element_bytes;
  Side rows;
  Side columns;
  PairedAxis repeats{1, 0, 0};         // of a tile too small to be worth a call
  Indexer<int64_t, int64_t, 5> tiles;  // to x, to y, and along each axis that is cut
  SmallVector<PairedAxis, 3> cuts;     // the extent is where the last tile starts: it overlaps its neighbour

  explicit TilePlan(Permutation permutation);
};

TilePlan::TilePlan(Permutation permutation) : element_bytes(permutation.element_bytes) {
  auto& axes = permutation.axes;
  for (Permutation::Axis& axis : axes) {
    axis.x_stride *= element_bytes;
    axis.y_stride *= element_bytes;
  }
  if (axes[0].x_stride == element_bytes) {
    element_bytes *= axes[0].size;
    axes.erase(axes.begin());
  }
  const SmallVector<int, 6> x_order = permutation.InputOrder();
  Dims extents(axes.size(), 0);
  const int64_t capacity = std::max<int64_t>((32 << 10) / element_bytes, 64);
  const int64_t square = std::max<int64_t>(256 / element_bytes, 8);

  rows.offsets[0] = columns.offsets[0] = 0;
  size_t next_row = 0;
  size_t next_column = 0;
  while (!rows.closed || !columns.closed) {
    const bool grow_rows = columns.closed || (!rows.closed && rows.count <= columns.count);
    Side& side = grow_rows ? rows : columns;
    const Side& other = grow_rows ? columns : rows;
    const size_t place = grow_rows ? next_row++ : next_column++;
    const size_t index = place == axes.size() || grow_rows ? place : x_order[place];
    // A narrow tile makes up for it in length.
    const int64_t other_count = other.count > 1 ? other.count : axes[grow_rows ? x_order[0] : 0].size;
    const int64_t room =
        std::min<int64_t>(std::max(square, capacity / std::max<int64_t>(other_count, 1) / 2), kMaxSide / 2);
    if (index == axes.size() || extents[index] != 0 || room / side.count < 2) {
      side.closed = true;
      continue;
    }
    const Permutation::Axis& axis = axes[index];
    extents[index] = axis.size <= 2 * room / side.count ? axis.size : EvenPiece(axis.size, room / side.count);
    if (extents[index] < axis.size)
      extents[index] = std::min(RoundUp(extents[index], side.count == 1 ? 8 : 1), axis.size);
    for (int64_t i = side.count; i < side.count * extents[index]; ++i) {
      side.offsets[i] = side.offsets[i - side.count] + (grow_rows ? axis.x_stride : axis.y_stride);
    }
    side.count *= static_cast<int>(extents[index]);
    side.closed = extents[index] < axis.size;
  }

  for (size_t index = 0; index < axes.size(); ++index) {
    const auto [size, x_stride, y_stride] = axes[index];
    int64_t extent = std::max<int64_t>(extents[index], 1);
    if (extents[index] == 0 && repeats.extent == 1 && rows.count * columns.count * 8 <= capacity) {
      extent = EvenPiece(size, capacity / (2 * rows.count * columns.count));
      repeats = {extent, x_stride, y_stride};
    }
    std::array<int64_t, 5> strides = {extent * x_stride, extent * y_stride};
    if (size % extent != 0) {
      strides[2 + cuts.size()] = extent;
      cuts.push_back({size - extent, x_stride, y_stride});
    }
    tiles.Push(CeilDiv(size, extent), strides);
  }
}

using TileKernel = void (*)(const TilePlan&, const char*, char*);

// Square blocks, transposed in registers.
template <class Scalar, class Packet>
void ByBlocks(const TilePlan& plan, const char* x, char* y) {
  constexpr int kSide = sizeof(Packet) / sizeof(Scalar);
  const int rows = plan.rows.count;
  const int columns = plan.columns.count;
  for (int j_next = 0; j_next < columns; j_next += kSide) {
    const int j = std::min(j_next, columns - kSide);
    for (int i_next = 0; i_next < rows; i_next += kSide) {
      const int i = std::min(i_next, rows - kSide);
      Eigen::internal::PacketBlock<Packet, kSide> block;
      for (int k = 0; k < kSide; ++k) {
        block.packet[k] = Eigen::internal::ploadu<Packet>(
            reinterpret_cast<const Scalar*>(x + plan.rows.offsets[i + k]) + j);
      }
      Eigen::internal::ptranspose(block);
      for (int k = 0; k < kSide; ++k) {
        Eigen::internal::pstoreu(reinterpret_cast<Scalar*>(y + plan.columns.offsets[j + k]) + i,
                                 block.packet[k]);
      }
    }
  }
}

// A few long rows are woven into one run of y, or one run of x is unwoven. The compiler finds the shuffles.
template <class T, int kFew, bool kWeave>
void ByWeaving(const TilePlan& plan, const char* x, char* y) {
  const Side& few = kWeave ? plan.rows : plan.columns;
  const int length = (kWeave ? plan.columns : plan.rows).count;
  std::array<int64_t, kFew> starts;
  for (int k = 0; k < kFew; ++k) starts[k] = few.offsets[k] / sizeof(T);
  const T* from = reinterpret_cast<const T*>(x);
  T* to = reinterpret_cast<T*>(y);
#pragma GCC ivdep
  for (int64_t i = 0; i < length; ++i) {
    for (int k = 0; k < kFew; ++k)
      to[kWeave ? i * kFew + k : starts[k] + i] = from[kWeave ? starts[k] + i : i * kFew + k];
  }
}

// An element of kMove to 2 * kMove - 1 bytes is at most two overlapping moves.
template <int kMove, bool kExact>
void ByElements(const TilePlan& plan, const char* x, char* y) {
  const int64_t bytes = kExact ? kMove : plan.element_bytes;
  const auto move = [bytes](char* to, const char* from) {
    std::memcpy(to, from, kMove);
    if constexpr (!kExact) std::memcpy(to + bytes - kMove, from + bytes - kMove, kMove);
  };
  const int rows = plan.rows.count;
  const int columns = plan.columns.count;
  if (rows >= columns || rows >= 16) {
    for (int j = 0; j < columns; ++j) {
      char* to = y + plan.columns.offsets[j];
      for (int i = 0; i < rows; ++i) move(to + i * bytes, x + plan.rows.offsets[i] + j * bytes);
    }
  } else {
    for (int i = 0; i < rows; ++i) {
      const char* from = x + plan.rows.offsets[i];
      for (int j = 0; j < columns; ++j) move(y + plan.columns.offsets[j] + i * bytes, from + j * bytes);
    }
  }
}

void PrefetchTile(const TilePlan& plan, const char* x, const char* y) {
  ForEachPoint({&plan.repeats, 1}, [&](int64_t x_offset, int64_t y_offset) {
    for (int i = 0; i < plan.rows.count; ++i)
      PrefetchBytes(x + x_offset + plan.rows.offsets[i], plan.columns.count * plan.element_bytes);
    for (int j = 0; j < plan.columns.count; ++j)
      PrefetchBytes(y + y_offset + plan.columns.offsets[j], plan.rows.count * plan.element_bytes);
  });
}

template <class T>
TileKernel ChooseWordKernel(const TilePlan& plan) {
  const int rows = plan.rows.count;
  const int columns = plan.columns.count;
  const int least = std::min(rows, columns);
  if (rows <= 4 && columns >= 16 && plan.columns.IsEvery(rows * sizeof(T))) {
    return std::array{ByWeaving<T, 2, true>, ByWeaving<T, 3, true>, ByWeaving<T, 4, true>}[rows - 2];
  }
  if (columns <= 4 && rows >= 16 && plan.rows.IsEvery(columns * sizeof(T))) {
    return std::array{ByWeaving<T, 2, false>, ByWeaving<T, 3, false>, ByWeaving<T, 4, false>}[columns - 2];
  }
  using Eigen::internal::find_best_packet;
  if constexpr (sizeof(T) == 8) {
    if (least >= 4) return ByBlocks<double, find_best_packet<double, 4>::type>;
  } else if constexpr (sizeof(T) == 4) {
    if (least >= 8) return ByBlocks<float, find_best_packet<float, 8>::type>;
    if (least >= 4) return ByBlocks<float, find_best_packet<float, 4>::type>;
  } else if constexpr (sizeof(T) == 2) {
#ifdef EIGEN_VECTORIZE_AVX
    if (least >= 8) return ByBlocks<Eigen::half, Eigen::internal::Packet8h>;
#endif
  }
  return ByElements<sizeof(T), true>;
}

TileKernel ChooseKernel(const TilePlan& plan) {
  const auto bytes = static_cast<uint64_t>(plan.element_bytes);
  if (bytes > 8 || !std::has_single_bit(bytes)) {
    constexpr std::array kByLogarithm = {ByElements<2, false>,  ByElements<4, false>,  ByElements<8, false>,
                                         ByElements<16, false>, ByElements<32, false>, ByElements<64, false>};
    return kByLogarithm.at(std::bit_width(bytes) - 2);
  }
  TileKernel kernel = nullptr;
  DispatchBits(plan.element_bytes, [&]<class T>() { kernel = ChooseWordKernel<T>(plan); });
  return kernel;
}

}  // namespace

void TransposeTiles(CPUContext& context, const Permutation& permutation, const void* x, void* y) {
  const TilePlan plan(permutation);
  const TileKernel kernel = ChooseKernel(plan);
  const int64_t cost =
      plan.rows.count * plan.columns.count * plan.repeats.extent * CeilDiv(plan.element_bytes, 4);
  const auto locate = [&](int64_t tile) {
    const auto offsets = plan.tiles(tile);
    std::pair place(static_cast<const char*>(x) + offsets[0], static_cast<char*>(y) + offsets[1]);
    for (size_t cut = 0; cut < plan.cuts.size(); ++cut) {
      const int64_t excess = std::max<int64_t>(offsets[2 + cut] - plan.cuts[cut].extent, 0);
      place.first -= excess * plan.cuts[cut].first_stride;
      place.second -= excess * plan.cuts[cut].second_stride;
    }
    return place;
  };
  // The hardware follows a few streams by itself, and a small tensor is likely in a cache.
  const bool prefetches = std::min(plan.rows.count, plan.columns.count) > 4 &&
                          permutation.elements() * permutation.element_bytes > (4 << 20);
  context.ParallelFor(plan.tiles.count(), cost, [&](int64_t begin, int64_t end) {
    auto [from, to] = locate(begin);
    for (int64_t tile = begin; tile < end; ++tile) {
      const auto [next_from, next_to] = locate(std::min(tile + 1, end - 1));
      if (prefetches) PrefetchTile(plan, next_from, next_to);
      for (int64_t i = 0; i < plan.repeats.extent; ++i) {
        kernel(plan, from + i * plan.repeats.first_stride, to + i * plan.repeats.second_stride);
      }
      from = next_from;
      to = next_to;
    }
  });
}

}  // namespace doppio::math
