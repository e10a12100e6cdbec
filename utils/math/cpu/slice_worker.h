// The CPU's slice engine. A thread takes a tile, reduces its chunks, and then writes them while they are
// still in a cache. Only the inner loops know the element type.
#pragma once

#include <vector>

#include "doppio/utils/math/cpu/slice_apply.h"
#include "doppio/utils/math/cpu/slice_reduce.h"

namespace doppio::math {

template <class Program>
struct InnerLoops {
  void (*reduce)(SliceStage<Program>&, Table<typename Program::State>) = nullptr;
  void (*sum_columns)(SliceStage<Program>&,
                      std::array<typename Program::Acc*, Program::kColumnSums>) = nullptr;
  void (*apply)(SliceStage<Program>&, int64_t, bool) = nullptr;
};

template <class Program>
class SliceWorker {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Stage = SliceStage<Program>;
  using Prefetch = CpuSlicePlan::Prefetch;

 public:
  // `shift` and `part` say which tiles and which chunks are this thread's.
  SliceWorker(const CpuSlicePlan& plan, const InnerLoops<Program>& inner, const Program& program,
              const SliceStreams<Program>& streams, int shift, int part)
      : plan_(plan),
        inner_(inner),
        shift_(shift),
        first_chunk_(Share(plan.tiling.chunks(), part, plan.parts)),
        end_chunk_(Share(plan.tiling.chunks(), part + 1, plan.parts)),
        bypasses_caches_(BypassesCaches(streams.output, plan.layout.elements() * SizeOf(plan.program.dtype),
                                        streams.inputs)),
        stage_(program, streams, plan) {}

  SliceWorker(const SliceWorker&) = delete;
  SliceWorker& operator=(const SliceWorker&) = delete;
  ~SliceWorker() { EndStreaming(); }

  int first_tile() const { return Share(plan_.tiling.tiles(), shift_, plan_.shifts); }
  int end_tile() const { return Share(plan_.tiling.tiles(), shift_ + 1, plan_.shifts); }

  // Of the slices of one tile.
  Table<State> totals() const { return stage_.memory.totals; }

  // Leaves the totals of this thread's chunks.
  void Reduce(int tile) { ReduceChunks(tile, first_chunk_, end_chunk_); }

  // Backwards, to begin with what the cache still has.
  void Write(int tile) {
    for (int chunk = end_chunk_ - 1; chunk >= first_chunk_; --chunk) {
      Visit(tile, chunk,
            chunk > first_chunk_ ? std::pair(tile, chunk - 1) : std::pair(tile + 1, first_chunk_));
      Apply();
    }
  }

  [[gnu::noinline]] void Store(int tile) {
    const Piece piece = plan_.tiling.Locate(tile, 0);
    Program program = stage_.program;
    const Table<State> states = totals();
    if constexpr (requires { program.results(); }) {
      // There may be nearly as many results as elements. Into buffers of a known type, the loop is
      // vectorised.
      const auto results = program.results();
      const Table<State> buffers = stage_.memory.states;
      std::array<ConstData, results.size()> targets;
#pragma GCC unroll 4
      for (size_t index = 0; index < results.size(); ++index)
        targets[index] = std::exchange(*results[index], Data{buffers.word(index), kTypeOf<Acc>}).data();
#pragma GCC ivdep
      for (int slice = 0; slice < piece.slices; ++slice) program.Store(slice, states[slice]);
      for (size_t index = 0; index < results.size(); ++index) {
        const Data to = {const_cast<void*>(targets[index].pointer), targets[index].dtype};
        if (to.pointer == nullptr) continue;
        WriteWide(buffers.word(index), piece.slices, Advance(to, piece.first_slice),
                  BypassesCaches(to.pointer, plan_.layout.slices * SizeOf(to.dtype), stage_.streams.inputs));
      }
    } else {
      for (int slice = 0; slice < piece.slices; ++slice)
        program.Store(piece.first_slice + slice, states[slice]);
    }
  }

 private:
  static int Share(int count, int index, int shares) {
    return static_cast<int>(int64_t{count} * index / shares);
  }

  // Halves the range for as long as it is long, so that rounding errors grow with its logarithm.
  [[gnu::noinline]] void ReduceChunks(int tile, int begin, int end) {
    constexpr int kInOneGo = 64;
    const Table<State> states = totals();
    if (end - begin > kInOneGo) {
      const int middle = begin + (end - begin) / 2;
      ReduceChunks(tile, begin, middle);
      std::pmr::vector<State> earlier(stage_.piece.slices, ThreadHeap());
      for (size_t slice = 0; slice < earlier.size(); ++slice) earlier[slice] = states[slice];
      ReduceChunks(tile, middle, end);
      for (size_t slice = 0; slice < earlier.size(); ++slice)
        states.Set(slice, Program::Merge(earlier[slice], states[slice]));
      return;
    }
    for (int chunk = begin; chunk < end; ++chunk) {
      Visit(tile, chunk,
            chunk + 1 < end_chunk_ ? std::pair(tile, chunk + 1) : std::pair(tile + 1, first_chunk_));
      if (chunk == begin) states.Fill(stage_.piece.slices, Program::Empty());
      ReducePiece(chunk == begin);
      if constexpr (Program::kColumnSums > 0) SumColumns(tile - first_tile());
      if constexpr (Program::kWrites == Writes::kWhileReading) Apply();
    }
  }

  // A piece is merged as a whole, or its many small States would each be rounded to the size of the total.
  void ReducePiece(bool first) {
    const Piece& piece = stage_.piece;
    const Table<State> sums = totals();
    const bool folds = plan_.layout.channels > 1;
    if (first && !folds) return inner_.reduce(stage_, sums);
    const Table<State> states = stage_.memory.states;
    states.Fill(piece.cells(), Program::Empty());
    inner_.reduce(stage_, states);
    if (!folds) {
      for (int slice = 0; slice < piece.slices; slice += kLanes<Acc>)
        sums.Store(slice, Lanewise(PackProgram<Program>::kMerge, sums.Load(slice), states.Load(slice)));
      return;
    }
    const Program program = stage_.program;
    const Table<Cell> cells = stage_.memory.cells;
    ForEachCell(piece, [&](int cell, int slice, int channel) {
      states.Set(cell, program.Fold(piece.layer, piece.first_slice + slice, piece.first_channel + channel,
                                    cells[cell], states[cell]));
    });
    // Channels merge as a tree, or a large mean would be rounded once for each.
    for (int slice = 0; slice < piece.slices; ++slice) {
      const Table<State> own = states.From(slice * piece.channels);
      for (int left = piece.channels; left > 1; left -= left / 2) {
#pragma GCC ivdep
        for (int channel = 0; channel < left / 2; ++channel)
          own.Set(channel, Program::Merge(own[channel], own[left - left / 2 + channel]));
      }
      sums.Set(slice, Program::Merge(sums[slice], own[0]));
    }
  }

  template <class Body>
  static void ForEachCell(const Piece& piece, const Body& body) {
    for (int slice = 0, cell = 0; slice < piece.slices; ++slice) {
      for (int channel = 0; channel < piece.channels; ++channel) body(cell++, slice, channel);
    }
  }

  // Stages a piece, and aims the lookahead. `next` is the tile and the chunk that come after it.
  [[gnu::noinline]] void Visit(int tile, int chunk, std::pair<int, int> next) {
    StagePiece(plan_.tiling.Locate(tile, chunk));
    if (plan_.prefetch == Prefetch::kNothing) return;
    const bool sums_columns = Program::kColumnSums > 0 && stage_.streams.column_sums[0] != nullptr;
    int passes = 1 + (sums_columns ? 1 : 0) +
                 (Program::kWrites == Writes::kWhileReading && stage_.streams.output ? 1 : 0);
    if (plan_.prefetch == Prefetch::kNextTile) {
      // Every chunk is visited twice, so each of the next tile's has two visits to arrive in.
      const int visit = visits_++ % (2 * (int64_t{end_chunk_} - first_chunk_));
      if (visit % 2 != 0) return;
      next = {tile + 1, first_chunk_ + visit / 2};
      ++passes;
    }
    if (next.first >= end_tile()) return;
    const Piece piece = plan_.tiling.Locate(next.first, next.second);
    stage_.ahead.Aim({piece.offset, piece.rows, piece.run, plan_.tiling.pitch()}, passes);
  }

  // What the last piece left in place is kept.
  void StagePiece(const Piece& piece) {
    const Piece last = std::exchange(stage_.piece, piece);
    stage_.loops.Update(plan_, piece);
    if constexpr (Program::kColumnParameters > 0) {
      if (piece.position != last.position) StageColumnParameters();
    }
    if (piece.first_slice == last.first_slice && piece.first_channel == last.first_channel) return;
    has_coefficients_ = false;
    const Program program = stage_.program;
    const Table<Cell> cells = stage_.memory.cells;
    ForEachCell(piece, [&](int cell, int slice, int channel) {
      cells.Set(cell, program.Load(piece.first_slice + slice, piece.first_channel + channel));
    });
  }

  void StageColumnParameters() {
    const int64_t position = stage_.piece.position;
    const int run = stage_.loops.run;
    const bool has_margins =
        position >= Stage::kMargin && position + run + Stage::kMargin <= plan_.layout.slice_size;
    for (int index = 0; index < Program::kColumnParameters; ++index) {
      const ConstData parameter = stage_.program.column_parameters[index].data();
      Acc* own = stage_.memory.parameters[index].data() + Stage::kMargin;
      stage_.parameters[index] = own;
      if (parameter.pointer == nullptr) {
        std::fill_n(own, run, Program::AbsentParameter(index));
      } else if (!IsHalf(parameter.dtype)) {
        const Acc* given = static_cast<const Acc*>(parameter.pointer) + position;
        stage_.parameters[index] = has_margins ? given : std::copy_n(given, run, own) - run;
      } else if constexpr (std::is_same_v<Acc, float>) {
        Widen(Advance(parameter, position), run, own);
      }
    }
  }

  void SumColumns(int own_tile) {
    const int64_t rows = plan_.column_sum_rows / plan_.shifts;
    std::array<Acc*, Program::kColumnSums> sums = stage_.streams.column_sums;
    if (sums[0] == nullptr) return;
    const auto row_of = [&](int tile) { return tile * rows / (end_tile() - first_tile()); };
    const int64_t row = row_of(own_tile);
    for (Acc*& sum : sums) {
      sum += (shift_ * rows + row) * plan_.layout.slice_size + stage_.piece.position;
      if (own_tile == 0 || row != row_of(own_tile - 1)) std::fill_n(sum, stage_.loops.run, Acc{0});
    }
    inner_.sum_columns(stage_, sums);
  }

  [[gnu::noinline]] void Apply() {
    if (stage_.streams.output == nullptr) return;
    if (!std::exchange(has_coefficients_, true)) StageCoefficients();
    inner_.apply(stage_, plan_.tiling.pitch(), bypasses_caches_);
  }

  void StageCoefficients() {
    const Piece& piece = stage_.piece;
    const Program program = stage_.program;
    const Table<Cell> cells = stage_.memory.cells;
    const Table<State> states = piece.channels == 1 ? totals() : stage_.memory.states;
    if (piece.channels > 1)
      ForEachCell(piece, [&](int cell, int slice, int /*channel*/) { states.Set(cell, totals()[slice]); });
    const Table<typename Stage::Coefficients> coefficients = stage_.memory.coefficients;
    const auto compute = [&](Cell cell, State state)
                             DOPPIO_FLAT { return program.Coefficients(cell, state); };
    for (int cell = 0; cell < piece.cells(); cell += kLanes<Acc>)
      coefficients.Store(cell, Lanewise(compute, cells.Load(cell), states.Load(cell)));
  }

  const CpuSlicePlan& plan_;
  const InnerLoops<Program>& inner_;
  int shift_;
  int first_chunk_;
  int end_chunk_;
  bool bypasses_caches_;
  bool has_coefficients_ = false;  // of the staged cells
  int64_t visits_ = 0;
  Stage stage_;
};

template <class Program>
void RunWorkers(CPUContext& context, const CpuSlicePlan& plan, const InnerLoops<Program>& inner,
                const Program& program, const SliceStreams<Program>& streams) {
  using Worker = SliceWorker<Program>;
  constexpr bool kHasSecondPass = Program::kWrites == Writes::kAfterReducing;
  const auto on_each_thread = [&](int threads, const auto& body) {
    context.ParallelFor(threads, plan.layout.elements() / threads + 1, [&](int64_t begin, int64_t end) {
      for (int64_t thread = begin; thread < end; ++thread) body(static_cast<int>(thread));
    });
  };
  if (plan.parts == 1) {
    on_each_thread(plan.shifts, [&](int shift) {
      Worker worker(plan, inner, program, streams, shift, 0);
      for (int tile = worker.first_tile(); tile < worker.end_tile(); ++tile) {
        worker.Reduce(tile);
        if constexpr (kHasSecondPass) worker.Write(tile);
        worker.Store(tile);
      }
    });
    return;
  }

  // Few tiles: every thread does its part of each, and the parts merge in between the two passes.
  const int64_t slices = plan.layout.slices;
  std::pmr::vector<typename Program::State> totals(plan.parts * slices, ThreadHeap());
  on_each_thread(plan.parts, [&](int part) {
    Worker worker(plan, inner, program, streams, 0, part);
    for (int tile = 0; tile < plan.tiling.tiles(); ++tile) {
      worker.Reduce(tile);
      const Piece piece = plan.tiling.Locate(tile, 0);
      for (int slice = 0; slice < piece.slices; ++slice)
        totals[part * slices + piece.first_slice + slice] = worker.totals()[slice];
    }
  });
  for (int64_t index = slices; index < plan.parts * slices; ++index) {
    totals[index % slices] = Program::Merge(totals[index % slices], totals[index]);
  }
  on_each_thread(kHasSecondPass ? plan.parts : 1, [&](int part) {
    Worker worker(plan, inner, program, streams, 0, part);
    for (int tile = plan.tiling.tiles() - 1; tile >= 0; --tile) {
      const Piece piece = plan.tiling.Locate(tile, 0);
      for (int slice = 0; slice < piece.slices; ++slice)
        worker.totals().Set(slice, totals[piece.first_slice + slice]);
      if constexpr (kHasSecondPass) worker.Write(tile);
      if (part == 0) worker.Store(tile);
    }
  });
}

template <class T, class Program>
void RunPlanned(CPUContext& context, const CpuSlicePlan& plan, const Program& program,
                const SliceStreams<Program>& streams) {
  InnerLoops<Program> inner{.reduce = PieceReducer<Program, T>::Reduce};
  if constexpr (Program::kColumnSums > 0) inner.sum_columns = SumColumns<Program, T>;
  if constexpr (Program::kWrites != Writes::kNothing) inner.apply = ApplyToPiece<Program, T>;
  RunWorkers(context, plan, inner, program, streams);
}

}  // namespace doppio::math
