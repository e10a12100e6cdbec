// The GPU's slice engine. A block copies a piece to shared memory and does all its work there, so global
// memory sees only wide, contiguous accesses whatever the shape, and a norm reads its input once.
#pragma once

#include "doppio/utils/math/cuda/exchange.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/slice_plan.h"
#include "doppio/utils/math/cuda/staging.cuh"

namespace doppio::math {

template <class Program, class T, Access kAccess>
class SliceBlock {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Values = typename Program::Values;
  static constexpr bool kHasCells = std::tuple_size_v<Cell> > 0;
  static constexpr int kElements = kAccess == Access::kElement ? 1 : 4;  // in one access
  static constexpr int kCells = kAccess == Access::kQuadAcross ? 4 : 1;
  static constexpr int kBatch = kElements == 1 || (std::tuple_size_v<Values> == 1 && kCells == 1) ? 4 : 2;
  using Accessed = std::array<Values, kElements>;
  template <class Value>
  using PerCell = std::array<Value, kCells>;

 public:
  __device__ SliceBlock(const GpuSlicePlan& plan, const Program& program,
                        const SliceStreams<Program>& streams)
      : plan_(plan), program_(program), streams_(streams) {
    const CellWalk& walk = plan.walk;
    const int lane = threadIdx.x & ((1 << walk.lane_bits) - 1);
    const auto [crew, team] = walk.teams.DivMod(threadIdx.x >> walk.lane_bits);
    first_cell_ = crew < walk.crews ? team * kCells : kIdle;
    outer_first_ = walk.lanes_go_inner ? crew : lane;
    inner_start_ = (walk.lanes_go_inner ? lane : crew) * walk.inner_stride;
    const bool merges_crews = walk.lane_bits == 0 && walk.shuffles != 0;
    const int share =
        merges_crews ? threadIdx.x / kWarp : (crew << max(walk.lane_bits - 5, 0)) + lane / kWarp;
    first_state_ = (threadIdx.x & walk.shuffles) == 0 ? share * plan.max_cells : -1;
  }

  __device__ void Run(BlockExchange memory) {
    const auto [first_tile, part] = plan_.parts.DivMod(blockIdx.x);
    const int parts = plan_.parts.divisor();
    const int chunks = plan_.tiling.chunks();
    Piece piece = plan_.tiling.Locate(first_tile, part);
    const Exchange<Program> exchange(plan_, memory, DynamicShared(), part);
    if (plan_.is_small) StartPrefetch(piece);
    // Blocks that last the whole kernel would be spread unevenly if they came in while the last kernel's
    // drain.
    AwaitPreviousKernel(plan_.is_small);
#pragma unroll 1
    for (int tile = first_tile, round = 0;; ++round) {
      int chunk = part;
      PerCell<State> carried;
      StartLoad(piece, buffers_at_, chunk + parts >= chunks);
#pragma unroll 1
      for (;; piece = Advance(tile, chunk += parts)) {
        const bool first = chunk == part;
        const bool last = chunk + parts >= chunks;
        if (last) {
          CommitGranules();
        } else {
          StartLoad(plan_.tiling.Locate(tile, chunk + parts), other_buffers_at(),
                    chunk + 2 * parts >= chunks);
        }
        Await(piece, first || plan_.folds);
        if constexpr (Program::kColumnSums > 0) SumColumns(piece, first_tile, round == 0);
        Reduce(piece, first || plan_.folds, last, carried);
        if constexpr (Program::kWrites == Writes::kWhileReading) Unstage(piece);
        if (last || plan_.folds) Total(piece, first);
        if (last) break;
      }

      const int next = tile + plan_.tiles_at_once;
      const bool done = Program::kWrites != Writes::kAfterReducing || next >= plan_.tiling.tiles();
      if constexpr (Program::kWrites == Writes::kAfterReducing) {
        if (plan_.prefetches && !done) StartPrefetch(plan_.tiling.Locate(next, part));
      }
      if (done) AdmitNextKernel();
      const bool stores = exchange.Merge(tile, round, piece.slices);
      if constexpr (Program::kWrites == Writes::kAfterReducing) {
        // Backwards: the last chunk is still staged, and the ones before it are the likeliest to be cached.
#pragma unroll 1
        for (bool staged = true;; staged = false, piece = Advance(tile, chunk -= parts)) {
          if (chunk == part) {
            CommitGranules();
          } else {
            StartLoad(plan_.tiling.Locate(tile, chunk - parts), other_buffers_at(), true);
          }
          if (!staged) Await(piece, plan_.folds);
          Apply(piece);
          Unstage(piece);
          if (chunk == part) break;
        }
      }
#pragma unroll 1
      for (int slice = threadIdx.x; stores && slice < piece.slices; slice += blockDim.x) {
        program_.Store(piece.first_slice + slice, results()[slice]);
      }
      if (done) break;
      piece = plan_.tiling.Locate(tile = next, part);
    }
    exchange.Leave();
    if constexpr (Program::kColumnSums > 0) FlushColumnSums(piece, first_tile);
  }

 private:
  static constexpr int kIdle = 1 << 30;  // the first cell of a thread that has none

  template <class Element>
  __device__ Element* At(int bytes) const {
    return reinterpret_cast<Element*>(DynamicShared() + bytes);
  }
  __device__ T* buffer(int input) const { return At<T>(buffers_at_ + input * plan_.buffer_bytes); }
  __device__ int other_buffers_at() const { return plan_.other_buffers_at - buffers_at_; }
  __device__ State* states() const { return At<State>(plan_.states_at); }
  __device__ State* totals() const { return At<State>(plan_.totals_at); }
  __device__ State* results() const { return At<State>(plan_.results_at); }
  __device__ Cell CellAt(int cell) const {
    if constexpr (kHasCells) return At<Cell>(plan_.cells_at)[cell];
    return {};
  }
  __device__ const T* input(int index) const { return static_cast<const T*>(streams_.inputs[index]); }
  __device__ StagedRuns<T> RunsOf(const Piece& piece) const {
    return {plan_.staging, plan_.tiling.pitch(), piece};
  }

  __device__ void StartPrefetch(const Piece& piece) const {
#pragma unroll
    for (int index = 0; index < Program::kInputs; ++index) RunsOf(piece).StartPrefetch(input(index));
  }

  // Every step that reads the buffers ends on a barrier, so this one need not begin with one.
  __device__ void StartLoad(const Piece& piece, int buffers_at, bool stays_staged) const {
    const uint64_t policy =
        CachePolicy(plan_.evicts && (stays_staged || Program::kWrites != Writes::kAfterReducing));
#pragma unroll
    for (int index = 0; index < Program::kInputs; ++index) {
      RunsOf(piece).StartLoad(input(index), At<T>(buffers_at + index * plan_.buffer_bytes), policy);
    }
    CommitGranules();
  }

  // Moves on to the chunk that is on its way to the other buffers.
  __device__ Piece Advance(int tile, int chunk) {
    buffers_at_ = other_buffers_at();
    return plan_.tiling.Locate(tile, chunk);
  }

  // Returns when the piece and its cells can be read.
  __device__ void Await(const Piece& piece, bool new_cells) const {
    if constexpr (kHasCells) {
#pragma unroll 1
      for (int cell = threadIdx.x; new_cells && cell < piece.cells(); cell += blockDim.x) {
        const auto [slice, channel] = plan_.piece_channels.DivMod(cell);
        At<Cell>(plan_.cells_at)[cell] =
            program_.Load(piece.first_slice + slice, piece.first_channel + channel);
      }
    }
    AwaitGranules<1>();
  }

  __device__ void Unstage(const Piece& piece) const {
    if (streams_.output != nullptr)
      RunsOf(piece).Store(buffer(0), static_cast<T*>(streams_.output), CachePolicy(plan_.evicts));
    __syncthreads();
  }

  // What this thread's loops come to in one piece.
  struct Path {
    int skew;
    int outer_count;
    int inner_end;  // as an offset
    int64_t first_column;
  };

  __device__ Path PathThrough(const Piece& piece) const {
    const CellWalk& walk = plan_.walk;
    const int depth = piece.depth >> walk.split_shift;
    const int inner_end =
        (walk.split == CellWalk::Split::kInner ? depth : walk.inner_count) * walk.inner_stride;
    const int outer_count =
        walk.split == CellWalk::Split::kOuter ? depth * walk.outer_per_depth : walk.outer.count();
    return {RunsOf(piece).skew(), inner_start_ < inner_end ? outer_count : 0, inner_end, piece.position};
  }

  // Calls body(index in the buffers, what is there) along a path that is not empty, and returns how often.
  template <class Body>
  __device__ int Walk(const Path& path, int cell_start, const Body& body) const {
    const int step = plan_.walk.inner_step * plan_.walk.inner_stride;
    int count = 0;
    int outer = outer_first_;
#pragma unroll 1
    do {
      const int start = cell_start + plan_.walk.outer(outer)[0];
      const int end = start + path.inner_end;
      int at = start + inner_start_;
#pragma unroll 1
      for (; at < end - (kBatch - 1) * step; at += kBatch * step, count += kBatch)
        Visit<kBatch>(path, start, at, step, body);
#pragma unroll 1
      for (; at < end; at += step, ++count) Visit<1>(path, start, at, step, body);
    } while ((outer += plan_.walk.outer_step) < path.outer_count);
    return count;
  }

  // All of a batch's loads go out before any is used, which the compiler would not dare where the body
  // writes.
  template <int kCount, class Body>
  __device__ void Visit(const Path& path, int row_start, int at, int step, const Body& body) const {
    Accessed batch[kCount];
    const auto spread = [&](int access, int which, const std::array<Acc, kElements>& packet) {
#pragma unroll
      for (int i = 0; i < kElements; ++i) batch[access][i][which] = packet[i];
    };
#pragma unroll
    for (int i = 0; i < kCount * Program::kInputs; ++i) {
      spread(i % kCount, i / kCount, LoadWide<kElements>(buffer(i / kCount) + at + i % kCount * step));
    }
    if constexpr (Program::kColumnParameters > 0) {
#pragma unroll
      for (int index = 0; index < Program::kColumnParameters; ++index) {
        const auto packets = LoadColumnParameter<T, kElements, kCount>(
            program_, index, path.first_column + (at - row_start), step);
#pragma unroll
        for (int i = 0; i < kCount; ++i) spread(i, Program::kInputs + index, packets[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) body(at + i * step, batch[i]);
  }

  template <class Coefficients>
  __device__ void Write(const Coefficients& coefficients_of, int at, const Accessed& values) const {
    std::array<Acc, kElements> packet;
#pragma unroll
    for (int i = 0; i < kElements; ++i) packet[i] = program_.Apply(coefficients_of(i % kCells), values[i]);
    StoreNarrow(packet, buffer(0) + at);
  }

  __device__ PerCell<State> ReduceStretch(const Path& path, int first_cell) const {
    const int start = path.skew + plan_.walk.cell_offsets(first_cell)[0];
    PerCell<Cell> cells;
    PerCell<typename Program::Terms> terms;
    PerCell<Acc> pivots{};
#pragma unroll
    for (int i = 0; i < kCells; ++i) {
      cells[i] = CellAt(first_cell + i);
      terms[i] = NoTerms<Program>();
    }
    if constexpr (Program::kPivot == Pivot::kTypical) {
      pivots = LoadWide<kCells>(buffer(0) + start + plan_.walk.outer(outer_first_)[0] + inner_start_);
#pragma unroll
      for (Acc& pivot : pivots) pivot = TypicalPivot(pivot);
    } else if constexpr (Program::kPivot == Pivot::kLargest) {
      pivots[0] = kBottom<Acc>;
      Walk(path, start, [&](int /*at*/, const Accessed& values) {
#pragma unroll
        for (int i = 0; i < kElements; ++i) pivots[0] = Max(pivots[0], values[i][0]);
      });
    }
    const int accesses = Walk(path, start, [&](int at, const Accessed& values) {
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        Accumulate(program_, cells[i % kCells], pivots[i % kCells], values[i], terms[i % kCells]);
      }
      if constexpr (Program::kWrites == Writes::kWhileReading) {
        Write([&](int i) { return program_.Coefficients(cells[i], {}); }, at, values);
      }
    });
    PerCell<State> closed;
#pragma unroll
    for (int i = 0; i < kCells; ++i)
      closed[i] = Program::Close(terms[i], pivots[i], accesses * (kElements / kCells));
    return closed;
  }

  // Merges the piece into `carried` or into states()[share][cell], where `carried` also goes after the last
  // one.
  __device__ void Reduce(const Piece& piece, bool fresh, bool last, PerCell<State>& carried) const {
    const Path path = PathThrough(piece);
#pragma unroll 1
    for (int base = 0; base < piece.cells(); base += plan_.walk.teams.divisor() * kCells) {
      const int cell = base + first_cell_;
      PerCell<State> found;
#pragma unroll
      for (int i = 0; i < kCells; ++i) found[i] = Program::Empty();
      if (cell < piece.cells() && outer_first_ < path.outer_count) found = ReduceStretch(path, cell);
      if (plan_.carries) {
#pragma unroll
        for (int i = 0; i < kCells; ++i)
          carried[i] = found[i] = fresh ? found[i] : Program::Merge(carried[i], found[i]);
        if (!last) break;
      }
#pragma unroll
      for (int i = 0; i < kCells; ++i) found[i] = MergeLanes<Program>(found[i], plan_.walk.shuffles);
      if (cell >= piece.cells() || first_state_ < 0) continue;
#pragma unroll
      for (int i = 0; i < kCells; ++i) {
        State& kept = states()[first_state_ + cell + i];
        kept = fresh || plan_.carries ? found[i] : Program::Merge(kept, found[i]);
      }
    }
    __syncthreads();
  }

  // From states() to totals(), which are the same array unless slices have several cells.
  __device__ void Total(const Piece& piece, bool first) const {
    if (plan_.walk.shares > 1) {
      MergeParts<Program>(
          plan_.walk.shares, piece.cells(),
          [&](int share, int cell) { return states()[share * plan_.max_cells + cell]; },
          [&](int cell, const State& state) { states()[cell] = state; });
    }
    if constexpr (kHasCells && Program::kWrites == Writes::kAfterReducing &&
                  Program::kColumnParameters == 0) {
      if (!plan_.folds) return;
      MergeParts<Program>(
          piece.channels, piece.slices,
          [&](int channel, int slice) {
            const int cell = slice * piece.channels + channel;
            return program_.Fold(piece.layer, piece.first_slice + slice, piece.first_channel + channel,
                                 CellAt(cell), states()[cell]);
          },
          [&](int slice, const State& state) {
            totals()[slice] = first ? state : Program::Merge(totals()[slice], state);
          });
    }
  }

  __device__ void Apply(const Piece& piece) const {
    const Path path = PathThrough(piece);
    const int cells = outer_first_ < path.outer_count ? piece.cells() : 0;
#pragma unroll 1
    for (int cell = first_cell_; cell < cells; cell += plan_.walk.teams.divisor() * kCells) {
      PerCell<decltype(program_.Coefficients({}, {}))> coefficients;
#pragma unroll
      for (int i = 0; i < kCells; ++i) {
        coefficients[i] =
            program_.Coefficients(CellAt(cell + i), results()[plan_.piece_channels.Divide(cell + i)]);
      }
      Walk(path, path.skew + plan_.walk.cell_offsets(cell)[0], [&](int at, const Accessed& values) {
        Write([&](int i) { return coefficients[i]; }, at, values);
      });
    }
    __syncthreads();
  }

  // Where one crew's sums of one kind go, for the columns of this piece.
  __device__ Acc* ColumnSums(const Piece& piece, int which, int crew, int row, bool on_chip) const {
    const int columns = plan_.column_accesses.divisor() * kElements;
    return on_chip ? At<Acc>(plan_.column_sums_at) + (which * plan_.column_crews + crew) * columns
                   : streams_.column_sums[which] + row * plan_.columns + piece.position;
  }

  // A block sees the same columns of every tile that it takes, so it alone adds to its sums.
  __device__ void SumColumns(const Piece& piece, int row, bool fresh) const {
    if (streams_.column_sums[0] == nullptr) return;
    const int columns = piece.slices == 1 ? piece.run : static_cast<int>(plan_.columns);
#pragma unroll 1
    for (int index = threadIdx.x; index < plan_.column_crews * plan_.column_accesses.divisor();
         index += blockDim.x) {
      const auto [crew, access] = plan_.column_accesses.DivMod(index);
      const int column = access * kElements;
      if (column >= columns) continue;
      Acc* kept[Program::kColumnSums];
      std::array<Acc, kElements> sums[Program::kColumnSums] = {};
#pragma unroll
      for (int which = 0; which < Program::kColumnSums; ++which) {
        kept[which] = ColumnSums(piece, which, crew, row, plan_.column_sums_on_chip) + column;
        if (!fresh) sums[which] = LoadWide<kElements>(kept[which]);
      }
#pragma unroll 1
      for (int slice = crew; slice < piece.slices; slice += plan_.column_crews) {
        const int at = RunsOf(piece).skew() + slice * columns + column;
        const auto first = LoadWide<kElements>(buffer(0) + at);
        const auto second = LoadWide<kElements>(buffer(1) + at);
        const Cell cell = CellAt(slice);
#pragma unroll
        for (int i = 0; i < kElements; ++i) {
          const auto terms = Program::ColumnTerms(cell, first[i], second[i]);
#pragma unroll
          for (int which = 0; which < Program::kColumnSums; ++which) sums[which][i] += terms[which];
        }
      }
#pragma unroll
      for (int which = 0; which < Program::kColumnSums; ++which) StoreNarrow(sums[which], kept[which]);
    }
  }

  __device__ void FlushColumnSums(const Piece& piece, int row) const {
    if (streams_.column_sums[0] == nullptr || !plan_.column_sums_on_chip) return;
    const int columns = piece.run / piece.slices;
#pragma unroll
    for (int which = 0; which < Program::kColumnSums; ++which) {
      for (int column = threadIdx.x; column < columns; column += blockDim.x) {
        Acc sum = 0;
        for (int crew = 0; crew < plan_.column_crews; ++crew)
          sum += ColumnSums(piece, which, crew, row, true)[column];
        ColumnSums(piece, which, 0, row, false)[column] = sum;
      }
    }
  }

  const GpuSlicePlan& plan_;
  const Program& program_;
  const SliceStreams<Program>& streams_;
  int buffers_at_ = 0;
  int first_cell_;
  int outer_first_;
  int inner_start_;  // as an offset
  int first_state_;  // of this thread's share, or -1 if another thread of its warp writes that
};

template <class Program, class T, Access kAccess>
__global__ void __launch_bounds__(MostBlockThreads(Program::kWrites),
                                  ThreadsPerMultiprocessor(Program::kWrites) /
                                      MostBlockThreads(Program::kWrites))
    SliceKernel(const __grid_constant__ GpuSlicePlan plan, const __grid_constant__ Program program,
                const __grid_constant__ SliceStreams<Program> streams, BlockExchange exchange) {
  SliceBlock<Program, T, kAccess>(plan, program, streams).Run(exchange);
}

}  // namespace doppio::math
