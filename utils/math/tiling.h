// Cuts a SliceLayout into pieces that fit a cache or shared memory. Both devices work piece by piece.
//
// A *tile* is a run of neighbouring slices, and a *chunk* one share of each of them. A *piece* is one chunk
// of one tile: a box that holds the inner axes whole, part of one kept axis (the *cut*) and part of one
// reduced axis (the *split*), which is usually the next. In memory it is `rows` contiguous runs, `pitch`
// apart.
//
//   row-wise     [K, S]     several whole rows, or part of one long row
//   column-wise  [R, K]     a strip of columns, some rows deep
//   both ends    [R, K, S]  the same, with S elements to a column
//   generic      more axes, which the tile and chunk numbers are taken apart into
#pragma once

#include <algorithm>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/slice_layout.h"

namespace doppio::math {

// All in elements.
struct TileLimits {
  int64_t capacity;   // of a piece
  int64_t cell_cost;  // what each cell of a piece takes from the capacity
  int64_t min_run;    // a strip is at least this wide, unless the tensor is narrower
  int64_t alignment;  // strips start on multiples of this where that comes cheaply
  int64_t min_cell;   // with fewer elements to a cell, a longer axis is split even if it lies further out
};

struct Piece {
  int64_t offset;
  int64_t first_slice;
  int64_t first_channel;  // within a slice
  int64_t position;       // on the split axis
  int64_t layer;          // counts the chunks that cover the same cells
  int slices;
  int channels;  // of each slice
  int depth;     // its extent on the split axis
  int rows;
  int run;

  DOPPIO_INLINE int cells() const { return slices * channels; }
};

class Tiling {
 public:
  using Role = SliceLayout::Role;

  struct BoxAxis {
    int64_t extent;
    int64_t stride;
    Role role;
    bool is_split;
  };

  Tiling() = default;
  Tiling(const SliceLayout& layout, const TileLimits& limits);

  DOPPIO_INLINE int tiles() const { return tiles_.count(); }
  DOPPIO_INLINE int chunks() const { return chunks_.count(); }
  DOPPIO_INLINE int64_t pitch() const { return pitch_; }
  // Runs start at multiples of this, apart from their place on the cut axis. 0 if pieces are single runs.
  int64_t grain() const { return strided_ ? inner_elements_ * cut_.size : 0; }
  int64_t layers() const { return layers_; }

  // The axes of a piece, innermost first, once it is in a buffer with rows `pitch` apart.
  SmallVector<BoxAxis, 6> Box(const SliceLayout& layout, const Piece& piece, int64_t pitch) const;

  // No piece is larger than the first.
  Piece Largest() const { return Locate(0, 0); }

  DOPPIO_INLINE Piece Locate(int tile, int chunk) const {
    const auto [tile_offset, first_slice, cut_position] = tiles_(tile);
    const auto [chunk_offset, position, first_channel, layer] = chunks_(chunk);
    const int width = cut_.ExtentAt(cut_position);
    const int depth = split_.ExtentAt(position);
    return {
        .offset = tile_offset + chunk_offset,
        .first_slice = first_slice,
        .first_channel = first_channel,
        .position = position,
        .layer = layer,
        .slices = inner_slices_ * width,
        .channels = splits_channels_ ? depth : inner_channels_,
        .depth = depth,
        .rows = strided_ ? depth : 1,
        .run = inner_elements_ * width * (strided_ ? 1 : depth),
    };
  }

 private:
  // An axis that a piece holds only part of.
  struct Partial {
    int axis = -1;
    int extent = 1;
    int64_t size = 1;

    DOPPIO_INLINE int ExtentAt(int64_t position) const {
      return static_cast<int>(std::min<int64_t>(extent, size - position));
    }
  };

  // The axes inside `last_cut` may be taken whole. If it is reached, the longest reduced one outside is
  // split.
  void ChooseBox(const SliceLayout& layout, const TileLimits& limits, int last_cut = kMaxRank);
  int64_t CellElements() const { return int64_t{inner_elements_} / inner_slices_ * split_.extent; }
  void NumberPieces(const SliceLayout& layout);

  int whole_axes_ = 0;
  int inner_elements_ = 1;  // these three count within the whole axes
  int inner_slices_ = 1;
  int inner_channels_ = 1;
  Partial cut_;
  Partial split_;
  bool splits_channels_ = false;
  bool strided_ = false;
  int64_t pitch_ = 0;
  int64_t layers_ = 1;
  Indexer<int, int64_t, 3, kMaxRank / 2> tiles_;
  Indexer<int, int64_t, 4, kMaxRank / 2> chunks_;
};

}  // namespace doppio::math
