// What the slice engine runs. A program is the arithmetic of one reduction or norm, in scalar code that
// serves both devices; the engine decides who reads what, and in which order partial results merge.
//
// For each cell of each slice (see slice_layout.h), the engine
//   1. calls Load, for what the cell needs besides its elements;
//   2. goes over short stretches of the cell, Combines their elements' Terms, and Closes each into a State;
//   3. Merges the States into the slice's, and gives that to Store;
//   4. if the program writes, calls Apply on every element with the cell's Coefficients.
//
// Everything that passes between these steps is an array of Acc, so the engine can spread it over SIMD lanes
// and shuffle it between threads.
#pragma once

#include <array>

#include "doppio/utils/math/scalar.h"
#include "doppio/utils/math/vector.h"

namespace doppio::math {

enum class Writes : uint8_t {
  kNothing,
  kWhileReading,  // the Coefficients do not depend on the State
  kAfterReducing,
};

// The value that a stretch's Terms are taken around: one of its elements or the mean of a few, or the
// largest.
enum class Pivot : uint8_t { kNone, kTypical, kLargest };

// A typical pivot is finite, so that an infinite element stays infinite when the pivot is taken off.
template <class Acc>
DOPPIO_INLINE Acc TypicalPivot(Acc sample) {
  return IsFinite(sample) ? sample : 0;
}

// The defaults: a sum of kTerms terms, with nothing to load or write.
template <class AccType, int kTerms, int kValues = 1, int kCellWords = 0>
struct SliceProgram {
  using Acc = AccType;
  using Cell = std::array<Acc, kCellWords>;
  using Values = std::array<Acc, kValues>;  // one element of each input, then of each column parameter
  using Terms = std::array<Acc, kTerms>;
  using State = Terms;

  static constexpr int kInputs = kValues;
  static constexpr Writes kWrites = Writes::kNothing;
  static constexpr Pivot kPivot = Pivot::kNone;
  static constexpr Acc kIdentity = 0;
  static constexpr bool kFolds = false;  // it has a Fold of its own

  // For slices that are single rows. Such a program may have vectors with a value for each column
  // (`column_parameters`, all of one type), and may have the engine sum its ColumnTerms down the columns.
  static constexpr int kColumnParameters = 0;
  static constexpr int kColumnSums = 0;

  // `channel` counts within the slice.
  DOPPIO_INLINE Cell Load(int64_t /*slice*/, int64_t /*channel*/) const { return {}; }

  // Asks early for what Load and Store will read.
  DOPPIO_INLINE void Prefetch(int64_t /*slice*/, int64_t /*channel*/) const {}

  DOPPIO_INLINE static Acc Combine(Acc a, Acc b) { return a + b; }

  DOPPIO_INLINE static State Close(const Terms& terms, Acc /*pivot*/, Acc /*count*/) { return terms; }

  DOPPIO_INLINE static State Empty() { return {}; }

  DOPPIO_INLINE static State Merge(State a, const State& b) {
    for (int i = 0; i < kTerms; ++i) a[i] += b[i];
    return a;
  }

  // Where slices have several cells: what one layer of a cell adds to its slice.
  template <class AnyState>
  DOPPIO_INLINE AnyState Fold(int64_t /*layer*/, int64_t /*slice*/, int64_t /*channel*/, const Cell& /*cell*/,
                              const AnyState& state) const {
    return state;
  }
};

// The tensors that a program reads and writes, all of one type and layout.
template <class Program>
struct SliceStreams {
  std::array<const void*, Program::kInputs> inputs;
  void* output = nullptr;  // may be one of the inputs; if null, nothing is written
  // Each [the plan's column_sum_rows][columns], for the caller to add up. All or none may be null.
  std::array<typename Program::Acc*, Program::kColumnSums> column_sums{};
};

// What a planner needs to know of a program and its element type.
struct ProgramTraits {
  ScalarType dtype;
  int inputs;
  int cell_words;
  int state_words;
  int column_parameters;
  int column_sums;
  bool takes_rows;  // it needs each slice to be one run, walked along
  Writes writes;
  bool folds = false;
  Pivot pivot = Pivot::kNone;
};

template <class Program, class T>
constexpr ProgramTraits TraitsOf() {
  return {
      .dtype = kTypeOf<T>,
      .inputs = Program::kInputs,
      .cell_words = std::tuple_size_v<typename Program::Cell>,
      .state_words = std::tuple_size_v<typename Program::State>,
      .column_parameters = Program::kColumnParameters,
      .column_sums = Program::kColumnSums,
      .takes_rows = Program::kColumnParameters > 0 || Program::kPivot == Pivot::kLargest,
      .writes = Program::kWrites,
      .folds = Program::kFolds,
      .pivot = Program::kPivot,
  };
}

// Combines one element's Terms into `terms`.
template <class Program>
DOPPIO_INLINE void Accumulate(const Program& program, const typename Program::Cell& cell,
                              typename Program::Acc pivot, const typename Program::Values& values,
                              typename Program::Terms& terms) {
  const typename Program::Terms added = program.Term(cell, pivot, values);
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = Program::Combine(terms[i], added[i]);
}

template <class Program>
DOPPIO_INLINE typename Program::Terms NoTerms() {
  typename Program::Terms terms;
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = Program::kIdentity;
  return terms;
}

}  // namespace doppio::math
