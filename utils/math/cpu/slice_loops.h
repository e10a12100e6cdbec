// The CPU slice engine's inner loops: a program's scalar code spread over SIMD lanes, in three ways.
#pragma once

#include <algorithm>

#include "doppio/utils/math/cpu/slice_plan.h"

namespace doppio::math {

// kLanes of an array of Acc, stored word by word so that each word is a vector.
template <class Words, int kLanes>
class LanesOf {
  static constexpr size_t kWords = std::tuple_size_v<Words>;

 public:
  DOPPIO_INLINE static LanesOf Of(const Words& words) {
    LanesOf lanes;
#pragma GCC unroll 0
    for (int lane = 0; lane < kLanes; ++lane) lanes.Set(lane, words);
    return lanes;
  }

  DOPPIO_INLINE Words operator[](int lane) const {
    Words words;
    for (size_t word = 0; word < kWords; ++word) words[word] = lanes_[word][lane];
    return words;
  }
  DOPPIO_INLINE const auto& word(int index) const { return lanes_[index]; }
  DOPPIO_INLINE void Set(int lane, const Words& words) {
    for (size_t word = 0; word < kWords; ++word) lanes_[word][lane] = words[word];
  }
  DOPPIO_INLINE void Fill(int count, const Words& words) {
    for (size_t word = 0; word < kWords; ++word) std::fill_n(lanes_[word].begin(), count, words[word]);
  }

 private:
  alignas(64) std::array<std::array<typename Words::value_type, kLanes>, kWords> lanes_;
};

template <class Program>
class SliceLoops {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Terms = typename Program::Terms;
  using Values = typename Program::Values;
  static constexpr int kValues = std::tuple_size_v<Values>;
  static constexpr int kStrip = 512;  // columns at a time

 public:
  // A piece as the loops see it: its inputs, then the column parameters of its rows.
  using Source = std::array<const Acc*, kValues>;

  SliceLoops(const Program& program, const PieceLoops& loops, const Cell* cells)
      : program_(program), loops_(loops), cells_(cells) {}

  // Merges the piece into the States of its cells.
  void Reduce(const Source& source, int cells, State* states) const {
    if constexpr (!TraitsOf<Program, Acc>().takes_rows) {
      if (loops_.lanes == PieceLoops::Lanes::kOverCells) return ReduceOverCells(source, cells, states);
      if (loops_.lanes == PieceLoops::Lanes::kAcrossColumns) {
        return ForEachStrip([&](const Strip& strip) { ReduceStrip(source, strip, states); });
      }
    }
    constexpr int kStretch = 512;
    ForEachPoint(loops_.runs, [&](int64_t offset, int64_t cell) {
      for (int start = 0; start < loops_.run; start += kStretch) {
        const Source from = Advance(source, offset + start, start);
        states[cell] = Program::Merge(states[cell],
                                      ReduceRun(from, std::min(kStretch, loops_.run - start), cells_[cell]));
      }
    });
  }

  template <class Coefficients>
  void Apply(const Source& source, const Coefficients* coefficients, Acc* y) const {
    if constexpr (!TraitsOf<Program, Acc>().takes_rows) {
      if (loops_.lanes == PieceLoops::Lanes::kAcrossColumns) {
        return ForEachStrip([&](const Strip& strip) { ApplyStrip(source, strip, coefficients, y); });
      }
    }
    const Program program = program_;
    const int run = loops_.run;
    ForEachPoint(loops_.runs, [&](int64_t offset, int64_t cell) {
      const Source from = Advance(source, offset, 0);
      const Coefficients local = coefficients[cell];
      Acc* to = y + offset;
#pragma GCC ivdep
      for (int i = 0; i < run; ++i) to[i] = program.Apply(local, Read(from, i));
    });
  }

  // Adds the piece's ColumnTerms to `sums`.
  void SumColumns(const Source& source, const std::array<Acc*, Program::kColumnSums>& sums) const {
    for (int start = 0; start < loops_.run; start += kStrip) {
      const int width = std::min(kStrip, loops_.run - start);
      LanesOf<std::array<Acc, Program::kColumnSums>, kStrip> local;
      local.Fill(width, {});
      ForEachPoint(loops_.runs, [&](int64_t offset, int64_t cell_index) {
        const Source from = Advance(source, offset + start, 0);
        const Cell cell = cells_[cell_index];
#pragma GCC ivdep
        for (int i = 0; i < width; ++i) {
          auto terms = Program::ColumnTerms(cell, from[0][i], from[1][i]);
          for (int which = 0; which < Program::kColumnSums; ++which) terms[which] += local[i][which];
          local.Set(i, terms);
        }
      });
      for (int which = 0; which < Program::kColumnSums; ++which) {
        Acc* sum = sums[which] + start;
        for (int i = 0; i < width; ++i) sum[i] += local.word(which)[i];
      }
    }
  }

 private:
  DOPPIO_INLINE static Source Advance(Source source, int64_t elements, int columns) {
    for (int i = 0; i < kValues; ++i) source[i] += i < Program::kInputs ? elements : columns;
    return source;
  }

  DOPPIO_INLINE static Values Read(const Source& source, int64_t index) {
    Values values;
    for (int i = 0; i < kValues; ++i) values[i] = source[i][index];
    return values;
  }

  DOPPIO_INLINE static Terms Combine(Terms a, const Terms& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = Program::Combine(a[i], b[i]);
    return a;
  }

  // Stretches are long here, so one outlier must not be the whole pivot.
  DOPPIO_INLINE static Acc Typical(const Acc* values, int count, int64_t stride) {
    const int64_t step = (count - 1) / 3 * stride;
    return TypicalPivot((values[0] / 4 + values[step] / 4) + (values[2 * step] / 4 + values[3 * step] / 4));
  }

  // Lanes along a run.
  DOPPIO_INLINE State ReduceRun(const Source& from, int count, const Cell cell) const {
    const Program program = program_;
    Acc pivot = Program::kPivot == Pivot::kTypical ? Typical(from[0], count, 1) : 0;
    if constexpr (Program::kPivot == Pivot::kLargest) {
      using Largest = std::array<Acc, 1>;
      pivot = FoldRun(
          count, Largest{kBottom<Acc>}, [&](int64_t i) { return Largest{from[0][i]}; },
          [](Largest a, Largest b) { return Largest{Max(a[0], b[0])}; })[0];
    }
    const Terms terms = FoldRun(
        count, NoTerms<Program>(), [&](int64_t i) { return program.Term(cell, pivot, Read(from, i)); },
        Combine);
    return Program::Close(terms, pivot, static_cast<Acc>(count));
  }

  template <class Words, class Term, class Fold>
  DOPPIO_INLINE static Words FoldRun(int count, const Words identity, const Term& term, const Fold& fold) {
    constexpr int kNarrow = 8;
    constexpr int kWide = 32;  // several vectors, to hide the latency of the additions
    Words total = identity;
    if (count < kNarrow) {
      for (int i = 0; i < count; ++i) total = fold(total, term(i));
      return total;
    }
    // The first lanes take the odd elements. Reading whole vectors and dropping the rest beats a scalar tail.
    LanesOf<Words, kNarrow> narrow;
    int done = (count - 1) % kNarrow + 1;
#pragma GCC unroll 0
    for (int lane = 0; lane < kNarrow; ++lane) {
      Words words = term(lane);
      for (size_t word = 0; word < words.size(); ++word)
        words[word] = lane < done ? words[word] : identity[word];
      narrow.Set(lane, words);
    }
    const auto add = [&](LanesOf<Words, kNarrow>& lanes, int64_t first) __attribute__((always_inline)) {
#pragma GCC unroll 0
      for (int lane = 0; lane < kNarrow; ++lane) lanes.Set(lane, fold(lanes[lane], term(first + lane)));
    };
    if (count - done >= 2 * kWide) {
      // Each loop over lanes becomes one vector instruction, and these stay in registers.
      LanesOf<Words, kNarrow> second = LanesOf<Words, kNarrow>::Of(identity);
      LanesOf<Words, kNarrow> third = second;
      LanesOf<Words, kNarrow> fourth = second;
      for (; done + kWide <= count; done += kWide) {
        add(narrow, done);
        add(second, done + kNarrow);
        add(third, done + 2 * kNarrow);
        add(fourth, done + 3 * kNarrow);
      }
#pragma GCC unroll 0
      for (int lane = 0; lane < kNarrow; ++lane)
        narrow.Set(lane, fold(fold(narrow[lane], second[lane]), fold(third[lane], fourth[lane])));
    }
    for (; done < count; done += kNarrow) add(narrow, done);
    LanesOf<Words, 4> half;
#pragma GCC unroll 0
    for (int lane = 0; lane < 4; ++lane) half.Set(lane, fold(narrow[lane], narrow[lane + 4]));
    return fold(fold(half[0], half[2]), fold(half[1], half[3]));
  }

  // Lanes across columns.
  struct Strip {
    int64_t offset;
    int64_t row_stride;
    int rows;
    int width;
    int64_t first_cell;
    const int16_t* cells;  // of its columns, from first_cell
  };

  template <class Body>
  void ForEachStrip(const Body& body) const {
    constexpr int kStretch = 256;
    const int folded_rows = loops_.rows / loops_.fold;
    const int64_t stride = loops_.row_stride * loops_.fold;
    ForEachPoint(loops_.blocks, [&](int64_t offset, int64_t first_cell) {
      for (int row = 0; row * loops_.fold < loops_.rows;) {
        const int rows = std::clamp(folded_rows - row, 1, kStretch);
        const int width = loops_.width * (row < folded_rows ? loops_.fold : loops_.rows % loops_.fold);
        for (int column = 0; column < width; column += kStrip) {
          body(Strip{offset + row * stride + column, stride, rows, std::min(kStrip, width - column),
                     first_cell, &loops_.cell_of_column[column]});
        }
        row += rows;
      }
    });
  }

  [[gnu::noinline]] void ReduceStrip(const Source& source, const Strip& strip, State* states) const {
    const Program program = program_;
    const int width = strip.width;
    std::array<Acc, kStrip> pivots;
    for (int i = 0; i < width; ++i) {
      pivots[i] = Program::kPivot == Pivot::kTypical
                      ? Typical(source[0] + strip.offset + i, strip.rows, strip.row_stride)
                      : 0;
    }
    LanesOf<Cell, kStrip> cells;
    LanesOf<Terms, kStrip> terms;
    for (int i = 0; i < width; ++i) cells.Set(i, cells_[strip.first_cell + strip.cells[i]]);
    terms.Fill(width, NoTerms<Program>());
    const auto add_rows = [&]<int kRows>(int row) {
      const Source from = Advance(source, strip.offset + row * strip.row_stride, 0);
      const int64_t stride = strip.row_stride;
#pragma GCC ivdep
      for (int i = 0; i < width; ++i) {
        Terms sum = terms[i];
#pragma GCC unroll 4
        for (int down = 0; down < kRows; ++down)
          Accumulate(program, cells[i], pivots[i], Read(from, down * stride + i), sum);
        terms.Set(i, sum);
      }
    };
    int row = 0;
    for (; row + 4 <= strip.rows; row += 4) add_rows.template operator()<4>(row);
    for (; row < strip.rows; ++row) add_rows.template operator()<1>(row);

    const auto count = static_cast<Acc>(strip.rows);
    states += strip.first_cell;
    if (loops_.columns_are_cells) {
      states += strip.cells[0];
#pragma GCC ivdep
      for (int i = 0; i < width; ++i)
        states[i] = Program::Merge(states[i], Program::Close(terms[i], pivots[i], count));
      return;
    }
    for (int i = 0; i < width; ++i) {
      State& state = states[strip.cells[i]];
      state = Program::Merge(state, Program::Close(terms[i], pivots[i], count));
    }
  }

  template <class Coefficients>
  [[gnu::noinline]] void ApplyStrip(const Source& source, const Strip& strip,
                                    const Coefficients* coefficients, Acc* y) const {
    const Program program = program_;
    const int width = strip.width;
    LanesOf<Coefficients, kStrip> columns;
    for (int i = 0; i < width; ++i) columns.Set(i, coefficients[strip.first_cell + strip.cells[i]]);
    for (int row = 0; row < strip.rows; ++row) {
      const int64_t offset = strip.offset + row * strip.row_stride;
      const Source from = Advance(source, offset, 0);
      Acc* to = y + offset;
#pragma GCC ivdep
      for (int i = 0; i < width; ++i) to[i] = program.Apply(columns[i], Read(from, i));
    }
  }

  // Lanes over cells.
  [[gnu::noinline]] void ReduceOverCells(const Source& source, int cell_count, State* states) const {
    constexpr int kLanes = 64;
    constexpr int kStretch = 32;  // short, since its first element is its pivot
    const Program program = program_;
    for (int first = 0; first < cell_count; first += kLanes) {
      const int lanes = std::min(kLanes, cell_count - first);
      const int64_t* offsets = &loops_.cell_offsets[first];
      LanesOf<Cell, kLanes> cells;
      LanesOf<Terms, kLanes> terms;
      std::array<Acc, kLanes> pivots;
      for (int lane = 0; lane < lanes; ++lane) cells.Set(lane, cells_[first + lane]);
      int count = 0;
      const auto close = [&] {
#pragma GCC ivdep
        for (int lane = 0; lane < lanes; ++lane) {
          const State closed = Program::Close(terms[lane], pivots[lane], static_cast<Acc>(count));
          states[first + lane] = Program::Merge(states[first + lane], closed);
        }
        count = 0;
      };
      ForEachPoint(loops_.within_cell, [&](int64_t offset, int64_t /*cell*/) {
        const Source from = Advance(source, offset, 0);
        if (count == 0) {
          terms.Fill(lanes, NoTerms<Program>());
          for (int lane = 0; lane < lanes; ++lane)
            pivots[lane] = Program::kPivot == Pivot::kTypical ? TypicalPivot(from[0][offsets[lane]]) : 0;
        }
#pragma GCC ivdep
        for (int lane = 0; lane < lanes; ++lane) {
          terms.Set(lane,
                    Combine(terms[lane], program.Term(cells[lane], pivots[lane], Read(from, offsets[lane]))));
        }
        if (++count == kStretch) close();
      });
      if (count > 0) close();
    }
  }

  const Program& program_;
  const PieceLoops& loops_;
  const Cell* cells_;
};

}  // namespace doppio::math
