// How the CPU runs a slice program on one layout.
#pragma once

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/cpu/odometer.h"
#include "doppio/utils/math/slice_program.h"
#include "doppio/utils/math/tiling.h"

namespace doppio::math {

struct CpuSlicePlan {
  static constexpr int kCapacity = 32768;  // elements of a piece
  static constexpr int kMaxCells = 1024;

  SliceLayout layout;
  Tiling tiling;
  ProgramTraits program;
  int shifts = 1;  // threads that share the tiles
  int parts = 1;   // threads that share the chunks of one tile
  int64_t column_sum_rows = 0;
  bool prefetches = false;         // while a piece is written
  bool bypasses_caches = false;    // the output is too large for them
  bool tile_stays_cached = false;  // between the passes, so the second can fetch the next tile

  int64_t layers() const { return tiling.layers(); }
};

CpuSlicePlan PlanSlices(const CPUContext& context, const SliceLayout& layout, const ProgramTraits& program);

// What the SIMD lanes run over in one piece. The axes pair an element's offset with its cell's number.
struct PieceLoops {
  enum class Lanes : uint8_t {
    kAlongRuns,      // neighbouring elements of one cell
    kAcrossColumns,  // neighbouring elements, each summed down its own column
    kOverCells,      // one element from each of several cells, gathered
  };
  static constexpr int kMaxWidth = CpuSlicePlan::kCapacity / 4;

  Lanes lanes = Lanes::kAlongRuns;

  int run = 1;  // contiguous elements of one cell
  PairedAxes runs;

  // Each of the `blocks` is a matrix. A narrow one is read `fold` rows at a time.
  PairedAxes blocks;
  int rows = 0;
  int64_t row_stride = 0;
  int width = 0;
  int fold = 1;
  bool columns_are_cells = false;
  std::array<int16_t, kMaxWidth> cell_of_column;

  PairedAxes within_cell;
  std::array<int64_t, CpuSlicePlan::kMaxCells> cell_offsets;

  // Does nothing if the last piece had the same size. `pitch` is between its rows, as they are read.
  void Update(const CpuSlicePlan& plan, const Piece& piece, int64_t pitch);

 private:
  bool TryColumns(const PairedAxes& axes);

  int slices_ = 0;
  int depth_ = 0;
};

}  // namespace doppio::math
