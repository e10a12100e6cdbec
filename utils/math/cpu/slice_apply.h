// The CPU's inner loops that write a piece, in the order of memory.
#pragma once

#include "doppio/utils/math/cpu/run_writer.h"
#include "doppio/utils/math/cpu/slice_stage.h"

namespace doppio::math {

// Takes the cells' Coefficients from the stage.
template <class Program, class T>
void ApplyToPiece(SliceStage<Program>& stage, int64_t pitch, bool bypasses_caches) {
  using Coefficients = typename SliceStage<Program>::Coefficients;
  const Program program = stage.program;
  const SliceSource<Program, T> source(stage);
  const PieceLoops& loops = stage.loops;
  const Table<Coefficients> of_cells = stage.memory.coefficients;
  T* const y = static_cast<T*>(stage.streams.output) + stage.piece.offset;
  RunWriter<T> writer(stage.piece.run, bypasses_caches);
  for (int row = 0; bypasses_caches && row < stage.piece.rows; ++row) writer.Expect(y + row * pitch);

  const auto apply = [&](const Coefficients& coefficients, const typename Program::Values& values)
                         DOPPIO_FLAT { return std::array{program.Apply(coefficients, values)}; };
  const auto write = [&](int64_t offset, int run, const auto& coefficients_at) DOPPIO_FLAT {
    for (auto [start, count] : Stretches(run)) {
      stage.ahead.Advance(count);
      const auto from = source.Run(offset + start, count, start);
      writer.Write(y + offset + start, count, [&](int64_t i) DOPPIO_FLAT {
        return Lanewise(apply, coefficients_at(start + i), from[i]).words[0];
      });
    }
  };

  if constexpr (!TraitsOf<Program, T>().takes_rows) {
    if (loops.writes_columns) {
      for (auto [offset, first_cell] : Points(loops.blocks)) {
        const Table<Coefficients> columns =
            stage.ByColumn(of_cells.From(first_cell), Table<Coefficients>(stage.memory.column_coefficients));
        for (int row = 0; row < loops.rows; row += loops.fold) {
          write(offset + row * loops.row_stride, loops.BandAt(row, 1).width,
                [&](int64_t column) DOPPIO_FLAT { return columns.Load(column); });
        }
      }
      return;
    }
  }
  const int run = loops.run;
  for (auto [offset, cell] : Points(loops.runs)) {
    const auto coefficients = Packs<Coefficients>::Of(of_cells[cell]);
    write(offset, run, [&](int64_t /*column*/) DOPPIO_FLAT { return coefficients; });
  }
}

}  // namespace doppio::math
