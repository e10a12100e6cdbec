// The CPU's inner loops that reduce a piece, with the lanes laid in one of three ways.
#pragma once

#include "doppio/utils/math/cpu/slice_stage.h"

namespace doppio::math {

// What a program does to packs, once they are loaded. It is the same for all element types of one Acc.
template <class Program>
struct PackProgram {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Terms = typename Program::Terms;
  using Values = typename Program::Values;
  using Word = std::array<Acc, 1>;

  static constexpr auto kCombine = [](Terms a, const Terms& b) DOPPIO_FLAT {
    for (size_t word = 0; word < a.size(); ++word) a[word] = Program::Combine(a[word], b[word]);
    return a;
  };

  static constexpr auto kMerge = [](State a, State b) DOPPIO_FLAT { return Program::Merge(a, b); };

  Program program;

  DOPPIO_INLINE static Packs<Terms> None() { return Packs<Terms>::Of(NoTerms<Program>()); }

  // The elements are combined first, so that only one step waits for `terms`.
  template <class... Elements>
  DOPPIO_INLINE Packs<Terms> Add(const Packs<Terms>& terms, const Packs<Cell>& cells,
                                 const Packs<Word>& pivots, const Elements&... elements) const {
    const auto add = [this](Terms sum, Cell cell, Word pivot, Values first, auto... others) DOPPIO_FLAT {
      Terms added = program.Term(cell, pivot[0], first);
      (Accumulate(program, cell, pivot[0], others, added), ...);
      return kCombine(sum, added);
    };
    return Lanewise(add, terms, cells, pivots, elements...);
  }

  DOPPIO_INLINE static Packs<Word> Pivots(Pack<Acc> samples) {
    if constexpr (Program::kPivot != Pivot::kTypical) return {};
    return Lanewise([](Word sample) DOPPIO_FLAT { return Word{TypicalPivot(sample[0])}; },
                    Packs<Word>{samples});
  }

  DOPPIO_INLINE static Packs<State> Close(const Packs<State>& states, const Packs<Terms>& terms,
                                          const Packs<Word>& pivots, int count) {
    const auto close = [count = static_cast<Acc>(count)](State state, Terms sum, Word pivot) DOPPIO_FLAT {
      return Program::Merge(state, Program::Close(sum, pivot[0], count));
    };
    return Lanewise(close, states, terms, pivots);
  }

  // Lane k gets all lanes of spread[k], combined. Each level halves the lanes that an entry takes up.
  template <int kStride = 1>
  DOPPIO_INLINE static Packs<Terms> Totals(const std::array<Packs<Terms>, kLanes<Acc>>& spread,
                                           int first = 0) {
    if constexpr (kStride == kLanes<Acc>) {
      return spread[first];
    } else {
      const Packs<Terms> a = Totals<2 * kStride>(spread, first);
      const Packs<Terms> b = Totals<2 * kStride>(spread, first + kStride);
      const auto kept = Packs<Terms>::Generate(
          [&](int word) DOPPIO_FLAT { return Alternate<kStride>(a.words[word], b.words[word]); });
      const auto moved = Packs<Terms>::Generate([&](int word) DOPPIO_FLAT {
        return SwapLanes<kStride>(Alternate<kStride>(b.words[word], a.words[word]));
      });
      return Lanewise(kCombine, kept, moved);
    }
  }

  [[gnu::noinline]] static void MergeColumns(const PieceLoops& loops, Table<State> columns,
                                             Table<State> cells) {
    for (int column = 0; column < loops.width * loops.fold; ++column) {
      const int cell = loops.cell_of_column[column];
      cells.Set(cell, Program::Merge(cells[cell], columns[column]));
    }
  }
};

// Collects stretches whose Terms are still spread over lanes. Together they close for about the price of one.
template <class Program>
class OpenStretches {
  using Acc = typename Program::Acc;
  using State = typename Program::State;
  using Terms = typename Program::Terms;
  using Word = std::array<Acc, 1>;
  static constexpr int kMost = kLanes<Acc>;

 public:
  explicit OpenStretches(Table<State> states) : states_(states) {}

  DOPPIO_INLINE void Add(int64_t cell, const Packs<Terms>& terms, Acc pivot, int64_t count) {
    ForEachIndex<Packs<Terms>::kWords>([&](int word)
                                           DOPPIO_FLAT { terms_[size_].words[word] = terms.words[word]; });
    pivots_[size_] = pivot;
    counts_[size_] = static_cast<Acc>(count);
    cells_[size_] = cell;
    neighbours_ += cell - size_ == cells_[0] ? 1 : 0;
    if (++size_ == kMost) Close();
  }

  // Merges them into the States of their cells.
  [[gnu::noinline]] void Close() {
    const auto close = [](Terms sum, std::array<Acc, 2> rest)
                           DOPPIO_FLAT { return Program::Close(sum, rest[0], rest[1]); };
    const Packs<State> closed = Lanewise(close, PackProgram<Program>::Totals(terms_),
                                         Packs<std::array<Acc, 2>>{LoadPack(pivots_), LoadPack(counts_)});
    const int size = std::exchange(size_, 0);
    if (std::exchange(neighbours_, 0) == kMost)
      return states_.Store(cells_[0],
                           Lanewise(PackProgram<Program>::kMerge, states_.Load(cells_[0]), closed));
    const Spilled<State> lanes(closed);
    for (int lane = 0; lane < size; ++lane)
      states_.Set(cells_[lane], Program::Merge(states_[cells_[lane]], lanes[lane]));
  }

 private:
  std::array<Packs<Terms>, kMost> terms_{};
  Acc pivots_[kMost]{};
  Acc counts_[kMost]{};
  int64_t cells_[kMost];
  int size_ = 0;
  int neighbours_ = 0;  // stretches whose cell is as far from the first one's as their lane is
  Table<State> states_;
};

template <class Program, class T>
class PieceReducer {
  using Math = PackProgram<Program>;
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Terms = typename Program::Terms;
  using Word = std::array<Acc, 1>;
  using Stage = SliceStage<Program>;
  using Source = SliceSource<Program, T>;
  static constexpr int64_t kStep = kLanes<T>;
  static constexpr int64_t kMostAroundOne =
      96;  // a longer stretch must not have one outlier for its whole pivot

 public:
  // Merges the staged piece into the States of its cells.
  static void Reduce(Stage& stage, Table<State> states) {
    if constexpr (!TraitsOf<Program, T>().takes_rows) {
      if (stage.loops.lanes == PieceLoops::Lanes::kAcrossColumns) return AcrossColumns(stage, states);
    }
    if constexpr (Program::kPivot != Pivot::kLargest) {
      if (stage.loops.lanes == PieceLoops::Lanes::kOverCells) {
        if constexpr (Program::kWrites == Writes::kNothing) {
          if (HasShortRuns(stage)) return ShortRuns(stage, states);
        }
        return OverCells(stage, states);
      }
    }
    AlongRuns(stage, states);
  }

 private:
  [[gnu::noinline]] static void AlongRuns(Stage& stage, Table<State> states) {
    const Math math{stage.program};
    const Source source(stage);
    const Table<Cell> cells = stage.memory.cells;
    OpenStretches<Program> open(states);
    for (const PieceLoops::Sweep& sweep : stage.loops.sweeps) {
      const PairedAxis streams = Program::kWrites == Writes::kNothing ? sweep.streams : PairedAxis{1, 0, 0};
      for (auto [offset, first_cell] : Points(sweep.runs)) {
        for (auto [start, count] : Stretches(sweep.run)) {
          for (int64_t stream = 0; stream < streams.extent; ++stream) {
            const int64_t index = sweep.cell + first_cell + stream * streams.second_stride;
            stage.ahead.Advance(count);
            const auto from =
                source.Run(sweep.offset + offset + stream * streams.first_stride + start, count, start);
            const auto cell = Packs<Cell>::Of(cells[index]);
            const Packs<Word> pivot = PivotOfRun(from, count);
            Packs<Terms> terms = Math::None();
            int64_t i = 0;
            for (; i + 4 * kStep <= count; i += 4 * kStep)
              terms = math.Add(terms, cell, pivot, from[i], from[i + kStep], from[i + 2 * kStep],
                               from[i + 3 * kStep]);
            for (; i + kStep <= count; i += kStep) terms = math.Add(terms, cell, pivot, from[i]);
            if (i < count) terms = Splice(math.Add(terms, cell, pivot, from[i]), count - i, terms);
            open.Add(index, terms, pivot[0][0], count);
          }
        }
      }
    }
    open.Close();
  }

  DOPPIO_INLINE static Packs<Word> PivotOfRun(const SlicePlace<Program, T>& from, int count) {
    if constexpr (Program::kPivot == Pivot::kLargest) {
      const auto larger = [](Word a, Word b) DOPPIO_FLAT { return Word{Max(a[0], b[0])}; };
      auto largest = Packs<Word>::Of({kBottom<Acc>});
      const auto bottom = largest;
      for (int64_t i = 0; i < count; i += kStep)
        largest = Lanewise(larger, largest, Splice(from[i], count - i, bottom));
      return AcrossLanes(largest, larger);
    } else if constexpr (Program::kPivot == Pivot::kTypical) {
      if (count <= kMostAroundOne) return Math::Pivots(PackOf<Acc>(from.inputs[0][0]));
      const Packs<Word> shares{from[0].words[0] / Acc{kStep}};
      return Math::Pivots(
          AcrossLanes(shares, [](Word a, Word b) DOPPIO_FLAT { return Word{a[0] + b[0]}; }).words[0]);
    }
    return {};
  }

  // Whether each cell is one run of a few packs, all within the tensor.
  static bool HasShortRuns(const Stage& stage) {
    const PieceLoops& loops = stage.loops;
    return loops.runs_of_cell == 1 && loops.run >= 2 * kStep && loops.run <= kMostAroundOne &&
           Source(stage).HasMargin(loops.cell_offsets[stage.piece.cells() - 1] + loops.run);
  }

  // As many cells as there are lanes are summed along their runs, and close together.
  [[gnu::noinline]] static void ShortRuns(Stage& stage, Table<State> states) {
    const Math math{stage.program};
    const Source source(stage);
    const Table<Cell> cells = stage.memory.cells;
    const int64_t run = stage.loops.run;
    for (int first = 0; first < stage.piece.cells(); first += kStep) {
      stage.ahead.Advance(run * kStep);
      Acc samples[kStep];
      std::array<Packs<Terms>, kStep> spread;
      ForEachIndex<kStep>([&](int lane) DOPPIO_FLAT {
        const auto from = source.From(stage.loops.cell_offsets[first + lane]);
        const auto cell = Packs<Cell>::Of(cells[first + lane]);
        const Packs<Word> pivot = Math::Pivots(PackOf(samples[lane] = from.inputs[0][0]));
        Packs<Terms> terms = math.Add(Math::None(), cell, pivot, from[0], from[kStep]);
        int64_t i = 2 * kStep;
        for (; i + kStep <= run; i += kStep) terms = math.Add(terms, cell, pivot, from[i]);
        spread[lane] = i < run ? Splice(math.Add(terms, cell, pivot, from[i]), run - i, terms) : terms;
      });
      states.Store(
          first, Math::Close(states.Load(first), Math::Totals(spread), Math::Pivots(LoadPack(samples)), run));
    }
  }

  [[gnu::noinline]] static void OverCells(Stage& stage, Table<State> states) {
    constexpr int64_t kStretch = 24;  // at least; the last run may add up to three times as many
    static_assert(4 * kStretch <= kMostAroundOne);
    const Math math{stage.program};
    const Source source(stage);
    const int64_t run = stage.loops.run;
    for (int first = 0; first < stage.piece.cells(); first += kStep) {
      const int64_t* offsets = &stage.loops.cell_offsets[first];
      const auto lanes = source.LanesAt(offsets);
      const Packs<Cell> cells = Table<Cell>(stage.memory.cells).Load(first);
      Packs<Terms> terms = Math::None();
      Packs<Word> pivots{};
      int64_t count = 0;
      int64_t left = stage.loops.runs_of_cell * run;
      for (auto [offset, same_cell] : Points(stage.loops.within_cell)) {
        stage.ahead.Advance(run * kStep);
        const bool has_margin = source.HasMargin(offsets[kStep - 1] + offset + run);
        for (auto [start, fresh] : Stretches<2 * kStretch>(run)) {
          int64_t column = start;
          if (Program::kPivot == Pivot::kTypical && count == 0)
            pivots = Math::Pivots(source.Gather(lanes, offset, column, 1, has_margin)[0].words[0]);
          const int64_t end = column + fresh;
          for (; column + 4 <= end; column += 4) {
            const auto quad = source.Gather(lanes, offset, column, 4, true);
            terms = math.Add(terms, cells, pivots, quad[0], quad[1], quad[2], quad[3]);
          }
          if (column < end) {
            const auto quad = source.Gather(lanes, offset, column, end - column, has_margin);
            terms = math.Add(terms, cells, pivots, quad[0]);
            if (column + 1 < end) terms = math.Add(terms, cells, pivots, quad[1]);
            if (column + 2 < end) terms = math.Add(terms, cells, pivots, quad[2]);
          }
          count += fresh;
          left -= fresh;
          if (count < kStretch && left > 0) continue;
          states.Store(first, Math::Close(states.Load(first), terms, pivots, count));
          terms = Math::None();
          count = 0;
        }
      }
    }
  }

  [[gnu::noinline]] static void AcrossColumns(Stage& stage, Table<State> states) {
    constexpr int kStretch = 256;
    const PieceLoops& loops = stage.loops;
    for (auto [offset, first_cell] : Points(loops.blocks)) {
      const Table<Cell> cells = stage.ByColumn(Table<Cell>(stage.memory.cells).From(first_cell),
                                               Table<Cell>(stage.memory.column_cells));
      const Table<State> columns =
          loops.columns_are_cells ? states.From(first_cell) : stage.memory.column_states;
      if (!loops.columns_are_cells) columns.Fill(loops.width * loops.fold, Program::Empty());
      for (int row = 0; row < loops.rows;) {
        const PieceLoops::Band band = loops.BandAt(row, kStretch);
        ReduceBand(stage, offset + row * loops.row_stride, band.rows, band.width, cells, columns);
        row += band.rows * loops.fold;
      }
      if (!loops.columns_are_cells) Math::MergeColumns(loops, columns, states.From(first_cell));
    }
  }

  [[gnu::noinline]] static void ReduceBand(Stage& stage, int64_t offset, int rows, int width,
                                           Table<Cell> cells, Table<State> states) {
    constexpr int kMostInRegisters = 11;
    const Math math{stage.program};
    const Source source(stage);
    const Table<Terms> begun = stage.memory.column_terms;
    const Table<Word> pivots = stage.memory.column_pivots;
    const int64_t stride = stage.loops.row_stride * stage.loops.fold;
    int quarter = rows > kMostInRegisters ? rows / 4 : 0;
    while (quarter > 0 && !source.HasMargin(offset + (4 * quarter - 1) * stride + width)) --quarter;
    if (quarter > 0) SumQuarters(stage, offset, quarter, width, cells);

    // The other rows are summed in registers.
    const int64_t first = offset + 4 * quarter * stride;
    const int64_t end = offset + rows * stride;
    for (int64_t i = 0; i < width; i += kStep) {
      stage.ahead.Advance(kStep * (rows - 4 * quarter));
      const bool has_margin = source.HasMargin(end - stride + i);
      const auto read = [&](int64_t row) DOPPIO_FLAT {
        if (has_margin) [[likely]]
          return source.From(row)[i];
        return source.Run(row + i, std::min(kStep, width - i))[0];
      };
      const Packs<Cell> cell = cells.Load(i);
      const Packs<Word> pivot = quarter > 0 ? pivots.Load(i) : Math::Pivots(read(first).words[0]);
      Packs<Terms> terms = quarter > 0 ? begun.Load(i) : Math::None();
      for (int64_t row = first; row < end; row += stride) terms = math.Add(terms, cell, pivot, read(row));
      const Packs<State> before = states.Load(i);
      const Packs<State> after = Math::Close(before, terms, pivot, rows);
      states.Store(i, i + kStep <= width ? after : Splice(after, width - i, before));
    }
  }

  // Takes a row from each quarter at a time, since memory serves four streams faster than one.
  [[gnu::noinline]] static void SumQuarters(Stage& stage, int64_t offset, int quarter, int width,
                                            Table<Cell> cells) {
    const Math math{stage.program};
    const Source source(stage);
    const Table<Terms> terms = stage.memory.column_terms;
    const Table<Word> pivots = stage.memory.column_pivots;
    const int64_t stride = stage.loops.row_stride * stage.loops.fold;
    const int64_t gap = quarter * stride;
    for (int64_t i = 0; i < width; i += kStep) {
      const auto share = [&](int k) DOPPIO_FLAT { return source.From(offset)[i + k * gap].words[0] / 4; };
      if constexpr (Program::kPivot == Pivot::kTypical)
        pivots.Store(i, Math::Pivots((share(0) + share(1)) + (share(2) + share(3))));
      terms.Store(i, Math::None());
    }
    for (int row = 0; row < quarter; ++row) {
      const auto from = source.From(offset + row * stride);
      for (auto [start, count] : Stretches<256>(width)) {
        stage.ahead.Advance(4 * count);
        for (int64_t i = start; i < start + count; i += kStep) {
          terms.Store(i, math.Add(terms.Load(i), cells.Load(i), pivots.Load(i), from[i], from[i + gap],
                                  from[i + 2 * gap], from[i + 3 * gap]));
        }
      }
    }
  }
};

// Adds the ColumnTerms of the staged piece, whose slices are rows, to `sums`.
template <class Program, class T>
void SumColumns(SliceStage<Program>& stage, const std::array<Wide<T>*, Program::kColumnSums> sums) {
  using Sums = std::array<Wide<T>, Program::kColumnSums>;
  using Cell = typename Program::Cell;
  using Source = SliceSource<Program, T>;
  const Source source(stage);
  const Table<Cell> cells = stage.memory.cells;
  const int64_t run = stage.loops.run;
  const int64_t whole = run / kLanes<T> * kLanes<T>;
  Packs<Sums> tail{};  // its pack would overhang `sums`

  const auto add_rows = [&]<int... kRow>(int row, std::integer_sequence<int, kRow...>) DOPPIO_FLAT {
    for (auto [start, count] : Stretches(run)) {
      stage.ahead.Advance(count * sizeof...(kRow));
      const int64_t offset = row * run + start;
      const auto from = sizeof...(kRow) == 1 ? source.Run(offset, count) : source.From(offset);
      const std::array<Cell, sizeof...(kRow)> row_cells = {cells[row + kRow]...};
      const auto add = [&](Sums sum, auto... elements) DOPPIO_FLAT {
        for (const Sums terms : {Program::ColumnTerms(row_cells[kRow], elements[0], elements[1])...}) {
          for (size_t which = 0; which < sum.size(); ++which) sum[which] += terms[which];
        }
        return sum;
      };
      int64_t i = 0;
      for (; i + kLanes<T> <= count; i += kLanes<T>) {
        const auto before =
            Packs<Sums>::Generate([&](int which) DOPPIO_FLAT { return LoadPack(sums[which] + start + i); });
        const Packs<Sums> after = Lanewise(add, before, from[kRow * run + i]...);
        for (size_t which = 0; which < sums.size(); ++which)
          StorePack(sums[which] + start + i, after.words[which]);
      }
      if (i < count) tail = Lanewise(add, tail, from[kRow * run + i]...);
    }
  };
  int row = 0;
  for (; row + 4 <= stage.piece.slices && source.HasMargin((row + 4) * run); row += 4)
    add_rows(row, std::make_integer_sequence<int, 4>());
  for (; row < stage.piece.slices; ++row) add_rows(row, std::make_integer_sequence<int, 1>());
  for (int64_t i = whole; i < run; ++i) {
    for (size_t which = 0; which < sums.size(); ++which) sums[which][i] += tail.words[which][i - whole];
  }
}

}  // namespace doppio::math
