// What the CPU's slice engine hands to its inner loops: one piece, and a thread's tables for it.
#pragma once

#include "doppio/utils/math/cpu/lanewise.h"
#include "doppio/utils/math/cpu/lookahead.h"

namespace doppio::math {

template <class Program>
struct SliceStage {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Coefficients = typename decltype([] {
    if constexpr (Program::kWrites == Writes::kNothing) {
      return std::type_identity<std::array<Acc, 0>>();
    } else {
      return std::type_identity<decltype(std::declval<Program>().Coefficients({}, {}))>();
    }
  }())::type;

  static constexpr int kMargin = kLanes<Acc>;  // how far a pack may overhang

  // Too large for a stack.
  struct Memory {
    typename Table<Cell>::Storage cells, column_cells;
    typename Table<State>::Storage totals, states, column_states;
    typename Table<Coefficients>::Storage coefficients, column_coefficients;
    typename Table<typename Program::Terms>::Storage column_terms;
    typename Table<std::array<Acc, 1>>::Storage column_pivots;
    std::array<std::array<Acc, PieceLoops::kMaxWidth + 2 * kMargin>, Program::kInputs> edges;
    std::array<std::array<Acc, CpuSlicePlan::kCapacity + 80>, Program::kColumnParameters> parameters;
  };

  SliceStage(const Program& program, const SliceStreams<Program>& streams, const CpuSlicePlan& plan)
      : program(program),
        streams(streams),
        elements(plan.layout.elements()),
        ahead(streams.inputs, SizeOf(plan.program.dtype)) {}

  const Program& program;
  const SliceStreams<Program>& streams;
  int64_t elements;  // of each tensor
  Lookahead ahead;
  Memory& memory = *static_cast<Memory*>(ThreadBuffer(sizeof(Memory)));
  Piece piece{.offset = -1, .first_slice = -1, .position = -1};
  PieceLoops loops;
  std::array<const Acc*, Program::kColumnParameters> parameters{};  // from the piece's first column

  // The entries of a block's cells, one for each of its columns. They are put in `spare` if they must move.
  template <class Words>
  [[gnu::noinline]] Table<Words> ByColumn(Table<Words> of_cells, Table<Words> spare) const {
    if (loops.columns_are_cells) return of_cells;
    for (int column = 0; column < loops.width * loops.fold; ++column)
      spare.Set(column, of_cells[loops.cell_of_column[column]]);
    return spare;
  }
};

// A place in the inputs and column parameters, from which packs are read.
template <class Program, class T>
struct SlicePlace {
  std::array<const T*, Program::kInputs> inputs;
  std::array<const Wide<T>*, Program::kColumnParameters> parameters;

  DOPPIO_INLINE Packs<typename Program::Values> operator[](int64_t i) const {
    return Packs<typename Program::Values>::Generate([&](int value) DOPPIO_FLAT {
      return value < Program::kInputs ? LoadPack(inputs[value] + i)
                                      : LoadPack(parameters[value - Program::kInputs] + i);
    });
  }
};

// The staged piece, as elements of T. Offsets count from its start.
template <class Program, class T>
class SliceSource {
  using Acc = typename Program::Acc;
  using Values = typename Program::Values;
  using Place = SlicePlace<Program, T>;
  static constexpr int kInputs = Program::kInputs;

 public:
  DOPPIO_INLINE explicit SliceSource(const SliceStage<Program>& stage)
      : inputs_(ArrayOf<const T*, kInputs>([&](int input) DOPPIO_FLAT {
          return static_cast<const T*>(stage.streams.inputs[input]) + stage.piece.offset;
        })),
        parameters_(stage.parameters),
        memory_(stage.memory),
        first_inside_(kLanes<T> - stage.piece.offset),
        last_inside_(stage.elements - kLanes<T> - stage.piece.offset) {}

  // Whether packs that overhang `end` stay within the tensor.
  DOPPIO_INLINE bool HasMargin(int64_t end) const { return end <= last_inside_; }

  DOPPIO_INLINE Place From(int64_t offset) const {
    return {ArrayOf<const T*, kInputs>([&](int input) DOPPIO_FLAT { return inputs_[input] + offset; }),
            parameters_};
  }

  // The same for `count` elements that packs may overhang. At the tensor's ends they are a copy.
  DOPPIO_INLINE Place Run(int64_t offset, int64_t count, int64_t column = 0) const {
    const auto input_at = [&](int input) DOPPIO_FLAT {
      if (offset >= first_inside_ && HasMargin(offset + count)) [[likely]]
        return inputs_[input] + offset;
      return WithMargins(inputs_[input] + offset, count, memory_.edges[input].data());
    };
    const auto parameter_at = [&](int index) DOPPIO_FLAT { return parameters_[index] + column; };
    return {ArrayOf<const T*, kInputs>(input_at),
            ArrayOf<const Acc*, Program::kColumnParameters>(parameter_at)};
  }

  using Lanes = std::array<LanePointers<T>, kInputs>;

  DOPPIO_INLINE Lanes LanesAt(const int64_t* offsets) const {
    return ArrayOf<LanePointers<T>, kInputs>([&](int input) DOPPIO_FLAT {
      return ArrayOf<const T*, kLanes<T>>([&](int lane)
                                              DOPPIO_FLAT { return inputs_[input] + offsets[lane]; });
    });
  }

  // In each lane, `count` of four neighbouring elements. With `reads_all`, the others must exist too.
  DOPPIO_INLINE std::array<Packs<Values>, 4> Gather(const Lanes& lanes, int64_t offset, int64_t column,
                                                    int count, bool reads_all) const {
    const auto quads = ArrayOf<Quad<T>, kInputs>([&](int input) DOPPIO_FLAT {
      if (reads_all) [[likely]]
        return GatherQuad(lanes[input], offset + column, count);
      const Quad<T> some = math::Gather(lanes[input], offset + column, count);
      return Quad<T>{some[0], some[1], some[2], some[3]};
    });
    return ArrayOf<Packs<Values>, 4>([&](int k) DOPPIO_FLAT {
      return Packs<Values>::Generate([&](int value) DOPPIO_FLAT {
        return value < kInputs ? quads[value][k] : PackOf(parameters_[value - kInputs][column + k]);
      });
    });
  }

 private:
  std::array<const T*, kInputs> inputs_;
  std::array<const Acc*, Program::kColumnParameters> parameters_;
  typename SliceStage<Program>::Memory& memory_;
  int64_t first_inside_;
  int64_t last_inside_;
};

}  // namespace doppio::math
