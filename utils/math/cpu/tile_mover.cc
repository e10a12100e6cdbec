#include "doppio/utils/math/cpu/tile_mover.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "doppio/utils/math/cpu/moves.h"

namespace doppio::math {
namespace {

constexpr int kMostWoven = 4;
constexpr int kLeastWeave = 16;  // in length

using TileKernel = void (*)(const Tile&, const char*, char*);

// Interleaves the front or the back halves of two vectors, apart for each group of kSide lanes.
template <size_t kSide, size_t kFirst, class V>
DOPPIO_INLINE V Zip(V a, V b) {
  constexpr size_t kCount = sizeof(V) / sizeof(a[0]);
  return [=]<size_t... kLane>(std::index_sequence<kLane...>) DOPPIO_FLAT {
    return __builtin_shufflevector(
        a, b, (kLane % 2 * kCount + kLane / kSide * kSide + kFirst + kLane % kSide / 2)...);
  }(std::make_index_sequence<kCount>());
}

// Transposes one square in registers, or two side by side. Each stays in its own half of the registers, since
// shuffles between halves are slow.
template <class T, int kSide, int kSquares>
DOPPIO_INLINE void MoveBlock(const char* x, const int64_t* row_offsets, char* y,
                             const int64_t* column_offsets) {
  using V = typename VectorOf<T, kSide * kSquares>::Type;
  using Block = std::array<V, kSide>;
  Block block = ArrayOf<V, kSide>([&](int k) DOPPIO_FLAT { return LoadUnaligned<V>(x + row_offsets[k]); });
  ForEachIndex<std::countr_zero<unsigned>(kSide)>([&](int /*round*/) DOPPIO_FLAT {
    block = ArrayOf<V, kSide>([&](int k) DOPPIO_FLAT {
      const V a = block[k / 2];
      const V b = block[(k + kSide) / 2];
      return k % 2 == 0 ? Zip<kSide, 0>(a, b) : Zip<kSide, kSide / 2>(a, b);
    });
  });
  ForEachIndex<kSide * kSquares>([&](int j) DOPPIO_FLAT {
    const V columns = block[j % kSide];
    std::memcpy(y + column_offsets[j], reinterpret_cast<const T*>(&columns) + j / kSide * kSide,
                kSide * sizeof(T));
  });
}

// The last blocks overlap their neighbours. Lines that are a large power of two apart evict each other, so
// each of x is used up at once, unless that keeps too many such lines of y open.
template <class T, int kSide, int kSquares>
void ByBlocks(const Tile& tile, const char* x, char* y) {
  constexpr int kWidth = kSide * kSquares;
  const int64_t band = tile.columns.offsets[1] % 1024 == 0 ? kWidth : kCacheLine / sizeof(T);
  const int64_t rows = tile.rows.count;
  const int64_t columns = tile.columns.count;
  for (int64_t first = 0; first < columns; first += band) {
    const int64_t end = std::min(first + band, columns);
    for (int64_t i_next = 0; i_next < rows; i_next += kSide) {
      const int64_t i = std::min(i_next, rows - kSide);
      for (int64_t j_next = first; j_next < end; j_next += kWidth) {
        const int64_t j = std::min(j_next, columns - kWidth);
        MoveBlock<T, kSide, kSquares>(x + j * sizeof(T), &tile.rows.offsets[i], y + i * sizeof(T),
                                      &tile.columns.offsets[j]);
      }
    }
  }
}

// A few long rows are woven into one run of y, or one run of x is unwoven. The compiler finds the shuffles.
template <class T, int kFew, bool kWeave>
void ByWeaving(const Tile& tile, const char* x, char* y) {
  const TileSide& few = kWeave ? tile.rows : tile.columns;
  const int length = (kWeave ? tile.columns : tile.rows).count;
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

template <TileKernel kKernel>
void Repeated(const Tile& tile, const char* x, char* y) {
  const auto [count, x_stride, y_stride] = tile.repeats;
  for (int64_t r = 0; r < count; ++r) kKernel(tile, x + r * x_stride, y + r * y_stride);
}

// The longest of the three loops is the innermost.
template <int kMove, bool kExact>
void ByElements(const Tile& tile, const char* x, char* y) {
  const int64_t bytes = kExact ? kMove : tile.element_bytes;
  const int64_t rows = tile.rows.count;
  const int64_t columns = tile.columns.count;
  const auto [repeats, x_stride, y_stride] = tile.repeats;
  const auto move = [&](int64_t r, int64_t i, int64_t j, int64_t row_offset, int64_t column_offset)
                        DOPPIO_FLAT {
                          CopyByMoves<kMove>(x + r * x_stride + row_offset + j * bytes, bytes,
                                             y + r * y_stride + column_offset + i * bytes);
                        };
  const int64_t* row_offsets = tile.rows.offsets.data();
  const int64_t* column_offsets = tile.columns.offsets.data();
  if (repeats > std::max(rows, columns)) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i) {
#pragma GCC unroll 4
        for (int64_t r = 0, row = row_offsets[i], column = column_offsets[j]; r < repeats; ++r)
          move(r, i, j, row, column);
      }
    }
    return;
  }
  for (int64_t r = 0; r < repeats; ++r) {
    if (rows >= columns || rows >= 16) {
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = 0, column = column_offsets[j]; i < rows; ++i) move(r, i, j, row_offsets[i], column);
      }
    } else {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0, row = row_offsets[i]; j < columns; ++j) move(r, i, j, row, column_offsets[j]);
      }
    }
  }
}

template <class T>
TileKernel ChooseWordKernel(const Tile& tile) {
  const int rows = tile.rows.count;
  const int columns = tile.columns.count;
  const int least = std::min(rows, columns);
  if (rows <= kMostWoven && columns >= kLeastWeave && tile.columns.IsEvery(rows * sizeof(T))) {
    return std::array{Repeated<ByWeaving<T, 2, true>>, Repeated<ByWeaving<T, 3, true>>,
                      Repeated<ByWeaving<T, 4, true>>}[rows - 2];
  }
  if (columns <= kMostWoven && rows >= kLeastWeave && tile.rows.IsEvery(columns * sizeof(T))) {
    return std::array{Repeated<ByWeaving<T, 2, false>>, Repeated<ByWeaving<T, 3, false>>,
                      Repeated<ByWeaving<T, 4, false>>}[columns - 2];
  }
  constexpr int kSide = 16 / sizeof(T);
  if constexpr (kPackBytes == 32) {
    if (rows >= kSide && columns >= 2 * kSide) return Repeated<ByBlocks<T, kSide, 2>>;
  }
  if (least >= kSide) return Repeated<ByBlocks<T, kSide, 1>>;
  if constexpr (kSide > 4) {
    if (least >= 4) return Repeated<ByBlocks<T, 4, 1>>;
  }
  return ByElements<sizeof(T), true>;
}

TileKernel ChooseKernel(const Tile& tile) {
  const auto bytes = static_cast<uint64_t>(tile.element_bytes);
  TileKernel kernel = nullptr;
  if (bytes > 8 || !std::has_single_bit(bytes)) {
    DispatchMove(tile.element_bytes, [&]<int kMove>() { kernel = ByElements<kMove, false>; });
  } else {
    DispatchUnsigned(tile.element_bytes, [&]<class T>() { kernel = ChooseWordKernel<T>(tile); });
  }
  return kernel;
}

}  // namespace

bool TileSide::IsEvery(int64_t stride) const {
  for (int i = 0; i < count; ++i) {
    if (offsets[i] != i * stride) return false;
  }
  return true;
}

SmallVector<int, 8> InputOrder(const PairedAxes& axes) {
  SmallVector<int, 8> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int index) { return axes[index].first_stride; });
  return order;
}

TileMover::TileMover(const PairedAxes& axes, int64_t element_bytes, int64_t tile_bytes) {
  tile_.element_bytes = element_bytes;
  const int64_t capacity = std::max<int64_t>(tile_bytes / element_bytes, 16);
  const Dims extents = ChooseSides(axes, capacity);
  const int64_t elements = int64_t{tile_.rows.count} * tile_.columns.count;
  for (size_t index = 0; index < axes.size(); ++index) {
    const auto [size, x_stride, y_stride] = axes[index];
    int64_t extent = std::max<int64_t>(extents[index], 1);
    if (extents[index] == 0 && tile_.repeats.extent == 1 && 4 * elements <= capacity) {
      extent = EvenPiece(size, capacity / elements);
      tile_.repeats = {extent, x_stride, y_stride};
    }
    std::array<int64_t, 5> strides = {extent * x_stride, extent * y_stride};
    if (size % extent != 0) {
      strides[2 + cuts_.size()] = extent;
      cuts_.push_back({size - extent, x_stride, y_stride});
    }
    tiles_.Push(CeilDiv(size, extent), strides);
  }
  kernel_ = ChooseKernel(tile_);
}

// Gives the tile's extent on each axis, and 0 on those that it does not span.
Dims TileMover::ChooseSides(const PairedAxes& axes, int64_t capacity) {
  TileSide &rows = tile_.rows, &columns = tile_.columns;
  const SmallVector<int, 8> x_order = InputOrder(axes);
  const int64_t square = std::max<int64_t>(std::bit_floor(static_cast<uint64_t>(std::sqrt(capacity))), 4);
  Dims extents(axes.size(), 0);
  rows.offsets[0] = columns.offsets[0] = 0;
  size_t next_row = 0;
  size_t next_column = 0;
  while (!rows.closed || !columns.closed) {
    const bool grow_rows = columns.closed || (!rows.closed && rows.count <= columns.count);
    TileSide& side = grow_rows ? rows : columns;
    const TileSide& other = grow_rows ? columns : rows;
    const size_t place = grow_rows ? next_row++ : next_column++;
    const size_t index = place == axes.size() || grow_rows ? place : x_order[place];
    // A narrow tile makes up for it in length.
    const int64_t other_count = other.count > 1 ? other.count : axes[grow_rows ? x_order[0] : 0].extent;
    const int64_t room = std::min<int64_t>(std::max(square, capacity / other_count), TileSide::kMost / 2);
    const bool weaves = other.closed && other.count <= kMostWoven && side.count >= kLeastWeave;
    if (index == axes.size() || extents[index] != 0 || room / side.count < 2 || weaves ||
        (!grow_rows && axes[index].first_stride != side.count * tile_.element_bytes)) {
      side.closed = true;
      continue;
    }
    const auto [size, x_stride, y_stride] = axes[index];
    extents[index] = size < 2 * room / side.count ? size : EvenPiece(size, room / side.count);
    if (extents[index] < size)
      extents[index] =
          std::min(RoundUp(extents[index], side.count == 1 ? std::min<int64_t>(square, 16) : 1), size);
    for (int64_t i = side.count; i < side.count * extents[index]; ++i)
      side.offsets[i] = side.offsets[i - side.count] + (grow_rows ? x_stride : y_stride);
    side.count *= static_cast<int>(extents[index]);
    side.closed = extents[index] < size;
  }
  return extents;
}

void TileMover::Move(int64_t tile, const char* x, char* y) const {
  const auto offsets = tiles_(tile);
  x += offsets[0];
  y += offsets[1];
  for (size_t cut = 0; cut < cuts_.size(); ++cut) {
    const int64_t excess = std::max<int64_t>(offsets[2 + cut] - cuts_[cut].extent, 0);
    x -= excess * cuts_[cut].first_stride;
    y -= excess * cuts_[cut].second_stride;
  }
  kernel_(tile_, x, y);
}

}  // namespace doppio::math
