// Transposes what a cache can hold. A tile is a matrix whose rows are contiguous in x and whose columns are
// contiguous in y. Either may span several axes, so tables give the offsets:
// y[column_offset[j] + i] = x[row_offset[i] + j].
#pragma once

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/cpu/odometer.h"

namespace doppio::math {

// The rows or the columns of a tile. Offsets are in bytes.
struct TileSide {
  static constexpr int kMost = 2048;

  int count = 1;
  std::array<int64_t, kMost> offsets;
  bool closed = false;  // it holds part of an axis, or the next axis is the other side's

  bool IsEvery(int64_t stride) const;
};

struct Tile {
  int64_t element_bytes;
  TileSide rows;
  TileSide columns;
  PairedAxis repeats{1, 0, 0};  // of a tile too small to be worth a call
};

class TileMover {
 public:
  // The axes are in y's order and pair strides in x and y, in bytes. y is dense; x may be part of a tensor.
  // The innermost axes of the two differ.
  TileMover(const PairedAxes& axes, int64_t element_bytes, int64_t tile_bytes);

  int64_t tiles() const { return tiles_.count(); }
  int64_t tile_bytes() const {
    return tile_.rows.count * tile_.columns.count * tile_.repeats.extent * tile_.element_bytes;
  }

  void Move(int64_t tile, const char* x, char* y) const;

 private:
  Dims ChooseSides(const PairedAxes& axes, int64_t capacity);

  Tile tile_;
  void (*kernel_)(const Tile&, const char*, char*);
  Indexer<int64_t, int64_t, 5> tiles_;  // to x, to y, and along each axis that is cut
  SmallVector<PairedAxis, 3> cuts_;     // the extent is where the last tile starts: it overlaps its neighbour
};

// Indices of the axes, by their first stride.
SmallVector<int, 8> InputOrder(const PairedAxes& axes);

}  // namespace doppio::math
