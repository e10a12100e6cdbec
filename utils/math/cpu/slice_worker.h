// The CPU's slice engine. A thread takes a tile, reduces its chunks, and then writes them backwards, while
// they are still in its cache. Half types are converted a piece at a time, so the loops see only float.
#pragma once

#include <vector>

#include "doppio/utils/math/cpu/lookahead.h"
#include "doppio/utils/math/cpu/simd.h"
#include "doppio/utils/math/cpu/slice_loops.h"

namespace doppio::math {

template <class Program>
class SliceWorker {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Source = typename SliceLoops<Program>::Source;

 public:
  using States = std::array<State, CpuSlicePlan::kMaxCells>;

  // `shift` and `part` say which tiles and which chunks are this thread's.
  SliceWorker(const CpuSlicePlan& plan, const Program& program, const SliceStreams<Program>& streams,
              int shift, int part)
      : plan_(plan),
        program_(program),
        streams_(streams),
        shift_(shift),
        first_chunk_(Share(plan.tiling.chunks(), part, plan.parts)),
        end_chunk_(Share(plan.tiling.chunks(), part + 1, plan.parts)) {}

  int first_tile() const { return Share(plan_.tiling.tiles(), shift_, plan_.shifts); }
  int end_tile() const { return Share(plan_.tiling.tiles(), shift_ + 1, plan_.shifts); }

  // Gives the totals of this thread's chunks, and the number of slices.
  int Reduce(int tile, State* totals) { return ReduceChunks(tile, first_chunk_, end_chunk_, totals); }

  void Finish(int tile, const State* totals, bool stores) {
    Piece piece = plan_.tiling.Locate(tile, end_chunk_ - 1);
    if constexpr (Program::kWrites == Writes::kAfterReducing) {
      for (int chunk = end_chunk_ - 1; chunk >= first_chunk_; --chunk) {
        piece = plan_.tiling.Locate(tile, chunk);
        Stage(piece);
        if (plan_.tile_stays_cached) {
          Expect(tile + 1, chunk);
        } else if (chunk > first_chunk_) {
          Expect(tile, chunk - 1);
        }
        Apply(piece, totals);
      }
    }
    if (!stores) return;
    const Program program = program_;
    for (int slice = 0; slice < piece.slices; ++slice)
      program.Store(piece.first_slice + slice, totals[slice]);
  }

 private:
  static constexpr int kBufferSize = CpuSlicePlan::kCapacity + 272;  // padded off each other's cache sets

  Acc* buffer(int index) const { return buffers_ + index * kBufferSize; }

  static int Share(int count, int index, int shares) {
    return static_cast<int>(int64_t{count} * index / shares);
  }

  bool converts() const { return IsHalf(plan_.program.dtype); }

  bool buffers() const { return converts() || bypasses_caches_; }

  void Expect(int tile, int chunk) {
    if (!plan_.prefetches || tile == end_tile()) return;
    ahead_.Aim(streams_.inputs, SizeOf(plan_.program.dtype), plan_.tiling.Locate(tile, chunk),
               plan_.tiling.pitch());
  }

  // Halves the range for as long as it is long, so that rounding errors grow with its logarithm.
  int ReduceChunks(int tile, int begin, int end, State* totals) {
    constexpr int kInOneGo = 64;
    if (end - begin > kInOneGo) {
      States others;
      const int middle = begin + (end - begin) / 2;
      const int slices = ReduceChunks(tile, begin, middle, totals);
      ReduceChunks(tile, middle, end, others.data());
      for (int slice = 0; slice < slices; ++slice)
        totals[slice] = Program::Merge(totals[slice], others[slice]);
      return slices;
    }
    Piece piece{};
    for (int chunk = begin; chunk < end; ++chunk) {
      piece = plan_.tiling.Locate(tile, chunk);
      if (chunk == begin) std::fill_n(totals, piece.slices, Program::Empty());
      Stage(piece);
      ReducePiece(piece, chunk == begin, totals);
      if constexpr (Program::kColumnSums > 0) SumColumns(piece, tile - first_tile());
      if constexpr (Program::kWrites == Writes::kWhileReading) {
        chunk + 1 < end_chunk_ ? Expect(tile, chunk + 1) : Expect(tile + 1, first_chunk_);
        Apply(piece, totals);
      }
    }
    return piece.slices;
  }

  // A piece is merged as a whole, or its many small States would each be rounded to the size of the total.
  void ReducePiece(const Piece& piece, bool first, State* totals) {
    const bool folds = plan_.layout.channels > 1;
    const SliceLoops<Program> loops(program_, loops_, cells_.data());
    States states;
    const bool direct = first && !folds;
    if (!direct) std::fill_n(states.begin(), piece.cells(), Program::Empty());
    loops.Reduce(source_, piece.cells(), direct ? totals : states.data());
    if (direct) return;
    if (!folds) {
      for (int slice = 0; slice < piece.slices; ++slice)
        totals[slice] = Program::Merge(totals[slice], states[slice]);
      return;
    }
    ForEachCell(piece, [&](int cell, int slice, int channel) {
      totals[slice] = Program::Merge(
          totals[slice], program_.Fold(piece.layer, piece.first_slice + slice, piece.first_channel + channel,
                                       cells_[cell], states[cell]));
    });
  }

  template <class Body>
  static void ForEachCell(const Piece& piece, const Body& body) {
    for (int slice = 0, cell = 0; slice < piece.slices; ++slice) {
      for (int channel = 0; channel < piece.channels; ++channel) body(cell++, slice, channel);
    }
  }

  // Points source_ at the piece, and loads its cells. What the last piece left in place is kept.
  void Stage(const Piece& piece) {
    if (piece.offset == staged_.offset) return;
    loops_.Update(plan_, piece, converts() ? piece.run : plan_.tiling.pitch());
    for (int input = 0; input < Program::kInputs; ++input) {
      const ConstData from = Advance(ConstData{streams_.inputs[input], plan_.program.dtype}, piece.offset);
      source_[input] = converts() ? buffer(input) : static_cast<const Acc*>(from.pointer);
      if constexpr (std::is_same_v<Acc, float>) {
        for (int row = 0; converts() && row < piece.rows; ++row) {
          Widen(Advance(from, row * plan_.tiling.pitch()), piece.run, buffer(input) + row * piece.run);
        }
      }
    }
    if constexpr (Program::kColumnParameters > 0) {
      if (piece.position != staged_.position) StageColumnParameters(piece);
    }
    if (piece.first_slice != staged_.first_slice || piece.first_channel != staged_.first_channel) {
      ForEachCell(piece, [&](int cell, int slice, int channel) {
        cells_[cell] = program_.Load(piece.first_slice + slice, piece.first_channel + channel);
      });
    }
    staged_ = piece;
  }

  void StageColumnParameters(const Piece& piece) {
    for (int index = 0; index < Program::kColumnParameters; ++index) {
      const ConstData parameter = program_.column_parameters[index].data();
      Acc* own = buffer(Program::kInputs + index);
      source_[Program::kInputs + index] = own;
      if (parameter.pointer == nullptr) {
        std::fill_n(own, loops_.run, Program::AbsentParameter(index));
      } else if (!IsHalf(parameter.dtype)) {
        source_[Program::kInputs + index] = static_cast<const Acc*>(parameter.pointer) + piece.position;
      } else if constexpr (std::is_same_v<Acc, float>) {
        Widen(Advance(parameter, piece.position), loops_.run, own);
      }
    }
  }

  void SumColumns(const Piece& piece, int own_tile) {
    const int64_t rows = plan_.column_sum_rows / plan_.shifts;
    std::array<Acc*, Program::kColumnSums> sums = streams_.column_sums;
    if (sums[0] == nullptr) return;
    const auto row_of = [&](int tile) { return tile * rows / (end_tile() - first_tile()); };
    const int64_t row = row_of(own_tile);
    for (Acc*& sum : sums) {
      sum += (shift_ * rows + row) * plan_.layout.slice_size + piece.position;
      if (own_tile == 0 || row != row_of(own_tile - 1)) std::fill_n(sum, loops_.run, Acc{0});
    }
    SliceLoops<Program>(program_, loops_, cells_.data()).SumColumns(source_, sums);
  }

  void Apply(const Piece& piece, const State* totals) {
    if (streams_.output == nullptr) return;
    std::array<decltype(program_.Coefficients({}, {})), CpuSlicePlan::kMaxCells> coefficients;
    ForEachCell(piece, [&](int cell, int slice, int /*channel*/) {
      coefficients[cell] = program_.Coefficients(cells_[cell], totals[slice]);
    });
    const Data to = Advance(Data{streams_.output, plan_.program.dtype}, piece.offset);
    Acc* y = buffers() ? buffer(0) : static_cast<Acc*>(to.pointer);
    SliceLoops<Program>(program_, loops_, cells_.data()).Apply(source_, coefficients.data(), y);
    for (int row = 0; buffers() && row < piece.rows; ++row)
      WriteRun(y + row * piece.run, piece.run, Advance(to, row * plan_.tiling.pitch()));
    if (bypasses_caches_) EndStreaming();
  }

  void WriteRun(const Acc* from, int count, Data to) {
    constexpr int kStep = 512;
    // Steps end on cache lines, since streaming part of one is slow.
    int step = kStep - static_cast<int>(reinterpret_cast<uintptr_t>(to.pointer) % 64 / SizeOf(to.dtype));
    for (int done = 0; done < count; done += step, step = kStep) {
      step = std::min(step, count - done);
      ahead_.Advance(step);
      if (bypasses_caches_) {
        Stream(from + done, step * sizeof(Acc), Advance(to, done).pointer);
      } else if constexpr (std::is_same_v<Acc, float>) {
        Narrow(from + done, step, Advance(to, done));
      }
    }
  }

  const CpuSlicePlan& plan_;
  const Program& program_;
  const SliceStreams<Program>& streams_;
  int shift_;
  int first_chunk_;
  int end_chunk_;
  bool bypasses_caches_ = plan_.bypasses_caches && std::ranges::count(streams_.inputs, streams_.output) == 0;

  Piece staged_{.offset = -1, .first_slice = -1, .position = -1};
  Source source_{};
  PieceLoops loops_;
  Lookahead<Program::kInputs> ahead_;
  std::array<Cell, CpuSlicePlan::kMaxCells> cells_;
  Acc* buffers_ = static_cast<Acc*>(ThreadBuffer(std::tuple_size_v<Source> * kBufferSize * sizeof(Acc)));
};

template <class Program>
void RunWorkers(CPUContext& context, const CpuSlicePlan& plan, const Program& program,
                const SliceStreams<Program>& streams) {
  using Worker = SliceWorker<Program>;
  using State = typename Program::State;
  const auto on_each_thread = [&](int threads, const auto& body) {
    context.ParallelFor(threads, plan.layout.elements() / threads + 1, [&](int64_t begin, int64_t end) {
      for (int64_t thread = begin; thread < end; ++thread) body(static_cast<int>(thread));
    });
  };
  if (plan.parts == 1) {
    on_each_thread(plan.shifts, [&](int shift) {
      Worker worker(plan, program, streams, shift, 0);
      typename Worker::States totals;
      for (int tile = worker.first_tile(); tile < worker.end_tile(); ++tile) {
        worker.Reduce(tile, totals.data());
        worker.Finish(tile, totals.data(), true);
      }
    });
    return;
  }

  // Few tiles: every thread does its part of each, and the parts merge in between the two passes.
  const int64_t slices = plan.layout.slices;
  const auto first_slice = [&](int tile) { return plan.tiling.Locate(tile, 0).first_slice; };
  std::vector<State> totals(plan.parts * slices);
  on_each_thread(plan.parts, [&](int part) {
    Worker worker(plan, program, streams, 0, part);
    typename Worker::States local;  // apart from the other threads' cache lines
    for (int tile = 0; tile < plan.tiling.tiles(); ++tile) {
      std::copy_n(local.begin(), worker.Reduce(tile, local.data()),
                  &totals[part * slices + first_slice(tile)]);
    }
  });
  for (int64_t index = slices; index < plan.parts * slices; ++index) {
    totals[index % slices] = Program::Merge(totals[index % slices], totals[index]);
  }
  on_each_thread(Program::kWrites == Writes::kAfterReducing ? plan.parts : 1, [&](int part) {
    Worker worker(plan, program, streams, 0, part);
    for (int tile = plan.tiling.tiles() - 1; tile >= 0; --tile)
      worker.Finish(tile, &totals[first_slice(tile)], part == 0);
  });
}

template <class T, class Program>
void RunPlanned(CPUContext& context, const CpuSlicePlan& plan, const Program& program,
                const SliceStreams<Program>& streams) {
  RunWorkers(context, plan, program, streams);
}

}  // namespace doppio::math
