// How the CPU runs a slice program on one layout.
#pragma once

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/cpu/odometer.h"
#include "doppio/utils/math/slice_program.h"
#include "doppio/utils/math/tiling.h"

namespace doppio::math {

struct CpuSlicePlan {
  static constexpr int kCapacity = 16384;  // elements of a piece, unless it is deep
  static constexpr int kMaxCells = 2048;

  enum class Prefetch : uint8_t {
    kNothing,
    kNextPiece,
    kNextTile,  // during both passes over this one, which stays in a cache between them
  };

  SliceLayout layout;
  Tiling tiling;
  ProgramTraits program;
  bool deep = false;  // pieces are too large for a cache, and are read in several long streams
  int shifts = 1;     // threads that share the tiles
  int parts = 1;      // threads that share the chunks of one tile
  int64_t column_sum_rows = 0;
  Prefetch prefetch = Prefetch::kNothing;

  int64_t layers() const { return tiling.layers(); }
};

CpuSlicePlan PlanSlices(const CPUContext& context, const SliceLayout& layout, const ProgramTraits& program);

// What the SIMD lanes run over in one piece. The axes pair an element's offset with its cell's number.
struct PieceLoops {
  enum class Lanes : uint8_t {
    kAlongRuns,      // neighbouring elements of one cell
    kAcrossColumns,  // neighbouring elements, each summed down its own column
    kOverCells,      // one element from each of several cells
  };
  static constexpr int kMaxWidth = 4096;
  static constexpr int kMostLanes = 8;

  Lanes lanes = Lanes::kAlongRuns;  // while reducing
  bool writes_columns = false;      // or else runs

  int run = 1;  // contiguous elements of one cell
  PairedAxes runs;

  // The same runs, to be reduced a stretch from each of several streams in turn.
  struct Sweep {
    int64_t offset;
    int64_t cell;
    int64_t run;
    PairedAxes runs;
    PairedAxis streams;
  };
  SmallVector<Sweep, 2> sweeps;

  // Each of the `blocks` is a matrix. A narrow one is read `fold` rows at a time.
  PairedAxes blocks;
  int rows = 0;
  int64_t row_stride = 0;
  int width = 0;
  int fold = 1;
  bool columns_are_cells = false;
  std::array<int16_t, kMaxWidth> cell_of_column;

  PairedAxes within_cell;  // from run to run
  int64_t runs_of_cell = 1;
  std::array<int64_t, CpuSlicePlan::kMaxCells + kMostLanes> cell_offsets;  // the last fills up its pack

  // Chooses the loops, and leaves their tables alone.
  void Choose(const CpuSlicePlan& plan, const Piece& piece);

  // Chooses and fills the tables, unless the last piece had the same size.
  void Update(const CpuSlicePlan& plan, const Piece& piece);

  // Up to `most` folded rows of a block, or the rows that are too few to fold.
  struct Band {
    int rows;
    int width;
  };
  Band BandAt(int row, int most) const {
    if (rows - row < fold) return {1, width * (rows - row)};
    return {most == 1 ? 1 : std::min((rows - row) / fold, most), width * fold};
  }

 private:
  // Gives the rough cycles for an element.
  float ChooseColumns(const PairedAxes& axes, const ProgramTraits& program);
  void ChooseSweeps(bool in_streams);

  PairedAxes cell_axes_;
  PairedAxes column_axes_;
  int slices_ = 0;
  int depth_ = 0;
};

}  // namespace doppio::math
