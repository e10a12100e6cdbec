// The GPU's slice engine. A block copies a piece to shared memory and does all its work there, so global memory
// sees only wide, contiguous accesses whatever the shape, and a norm reads its input once.
#pragma once

#include "doppio/utils/math/cuda/block_merge.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/slice_plan.h"
#include "doppio/utils/math/cuda/staging.cuh"

namespace doppio::math {

template <class Program, class T, int kPacket>
class SliceBlock {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  using Values = typename Program::Values;
  static constexpr bool kHasCells = std::tuple_size_v<Cell> > 0;

 public:
  __device__ SliceBlock(const GpuSlicePlan& plan, const Program& program, const SliceStreams<Program>& streams,
                        BlockExchange exchange, char* shared)
      : plan_(plan), program_(program), streams_(streams), exchange_(exchange), shared_(shared) {
    lane_ = threadIdx.x & (plan.walk.lanes - 1);
    const auto [crew, team] = plan.walk.teams.DivMod(threadIdx.x >> (__ffs(plan.walk.lanes) - 1));
    crew_ = crew;
    team_ = team;
  }

  __device__ void Run() {
    const auto [first_tile, part] = plan_.parts.DivMod(blockIdx.x);
    const int parts = plan_.parts.divisor();
    const int chunks = plan_.tiling.chunks();
    Piece piece = plan_.tiling.Locate(first_tile, part);
    AwaitPreviousKernel();
    for (int tile = first_tile, round = 0;; ++round) {
      int chunk = part;
      for (;; piece = plan_.tiling.Locate(tile, chunk += parts)) {
        const bool first = chunk == part;
        const bool last = chunk + parts >= chunks;
        Stage(piece, first);
        if constexpr (Program::kColumnSums > 0) SumColumns(piece, first_tile, round == 0);
        Reduce(piece, first || plan_.folds);
        if constexpr (Program::kWrites == Writes::kWhileReading) Unstage(piece);
        if (last || plan_.folds) Total(piece, first);
        if (last) break;
      }

      const int slot = plan_.sharing == Sharing::kResident ? 2 * first_tile + (round & 1) : tile;
      const bool stores = Exchange(piece.slices, part, slot);
      if constexpr (Program::kWrites == Writes::kAfterReducing) {
        // Backwards: the last chunk is still staged, and the ones before it are the likeliest to be cached.
        for (;; Stage(piece, false)) {
          Apply(piece);
          Unstage(piece);
          if (chunk == part) break;
          piece = plan_.tiling.Locate(tile, chunk -= parts);
        }
      }
      for (int slice = threadIdx.x; stores && slice < piece.slices; slice += kThreads) {
        program_.Store(piece.first_slice + slice, results()[slice]);
      }
      if (plan_.sharing == Sharing::kCluster) ClusterWait();  // others may still be reading our totals

      tile += plan_.parts.Divide(gridDim.x);
      if (tile >= plan_.tiling.tiles()) break;
      piece = plan_.tiling.Locate(tile, part);
      __syncthreads();
    }
    if constexpr (Program::kColumnSums > 0) FlushColumnSums(piece, first_tile);
  }

 private:
  template <class Element>
  __device__ Element* At(int bytes) const {
    return reinterpret_cast<Element*>(shared_ + bytes);
  }
  __device__ T* buffer(int input) const { return At<T>(input * plan_.buffer_bytes); }
  __device__ State* states() const { return At<State>(plan_.states_at); }
  __device__ State* totals() const { return At<State>(plan_.totals_at); }
  __device__ State* results() const {
    return At<State>(plan_.sharing == Sharing::kAlone ? plan_.totals_at : plan_.merged_at);
  }
  __device__ Cell CellAt(int cell) const {
    if constexpr (kHasCells) return At<Cell>(plan_.cells_at)[cell];
    return {};
  }
  __device__ StagedRuns<T> RunsOf(const Piece& piece) const {
    return {piece.offset, plan_.tiling.pitch(), plan_.staged_pitch, plan_.granules, piece.rows, piece.run};
  }

  // Every step that reads the buffers ends on a barrier, so this one need not begin with one.
  __device__ void Stage(const Piece& piece, bool first) const {
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      RunsOf(piece).StartLoad(static_cast<const T*>(streams_.inputs[input]), buffer(input));
    }
    if constexpr (kHasCells) {
      for (int cell = threadIdx.x; (first || plan_.folds) && cell < piece.cells(); cell += kThreads) {
        const auto [slice, channel] = plan_.piece_channels.DivMod(cell);
        At<Cell>(plan_.cells_at)[cell] = program_.Load(piece.first_slice + slice, piece.first_channel + channel);
      }
    }
    AwaitGranules();
  }

  __device__ void Unstage(const Piece& piece) const {
    if (streams_.output != nullptr) RunsOf(piece).Store(buffer(0), static_cast<T*>(streams_.output));
    __syncthreads();
  }

  // This thread's share of one cell.
  struct Path {
    int base;
    int outer_first, outer_step, outer_count;
    int inner_first, inner_step, inner_count;

    __device__ bool empty() const { return outer_first >= outer_count || inner_first >= inner_count; }
  };

  __device__ Path PathThrough(const Piece& piece, int cell) const {
    const CellWalk& walk = plan_.walk;
    const int depth = piece.depth >> walk.split_shift;
    const bool swap = !walk.lanes_go_inner;
    return {
        .base = RunsOf(piece).skew() + plan_.cell_offsets(cell)[0],
        .outer_first = swap ? lane_ : crew_,
        .outer_step = swap ? walk.lanes : walk.crews,
        .outer_count = walk.split == CellWalk::Split::kOuter ? depth * walk.outer_per_depth : walk.outer.count(),
        .inner_first = swap ? crew_ : lane_,
        .inner_step = swap ? walk.crews : walk.lanes,
        .inner_count = walk.split == CellWalk::Split::kInner ? depth : walk.inner_count,
    };
  }

  // Calls body(index in the buffers, the Values of a packet) along the path, and returns the number of packets.
  template <class Body>
  __device__ int Walk(const Piece& piece, const Path& path, const Body& body) const {
    const int step = path.inner_step * plan_.walk.inner_stride;
    int packets = 0;
#pragma unroll 1
    for (int outer = path.outer_first; outer < path.outer_count; outer += path.outer_step) {
      int at = path.base + plan_.walk.outer(outer)[0] + path.inner_first * plan_.walk.inner_stride;
      int inner = path.inner_first;
      // Loads go ahead in batches, which the compiler would not dare where the body writes.
      constexpr int kBatch = kPacket == 1 ? 4 : kPacket * std::tuple_size_v<Values> <= 8 ? 2 : 1;
#pragma unroll 1
      for (; inner + (kBatch - 1) * path.inner_step < path.inner_count; packets += kBatch) {
        std::array<Values, kPacket> batch[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) batch[i] = Read(piece, at + i * step, inner + i * path.inner_step);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) body(at + i * step, batch[i]);
        at += kBatch * step;
        inner += kBatch * path.inner_step;
      }
      if constexpr (kBatch > 1) {
#pragma unroll 1
        for (; inner < path.inner_count; inner += path.inner_step, at += step, ++packets) {
          body(at, Read(piece, at, inner));
        }
      }
    }
    return packets;
  }

  __device__ std::array<Values, kPacket> Read(const Piece& piece, int at, int inner) const {
    std::array<Values, kPacket> values;
    const auto spread = [&](int which, const std::array<Acc, kPacket>& packet) {
#pragma unroll
      for (int i = 0; i < kPacket; ++i) values[i][which] = packet[i];
    };
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) spread(input, LoadWide<kPacket>(buffer(input) + at));
    if constexpr (Program::kColumnParameters > 0) {
      const int64_t column = piece.position + inner * kPacket;
#pragma unroll
      for (int index = 0; index < Program::kColumnParameters; ++index) {
        std::array<Acc, kPacket> packet;
        packet.fill(Program::AbsentParameter(index));
        if (const Vector<Acc>& parameter = program_.column_parameters[index]) {
          packet = parameter.template LoadAs<T>([=](const auto* from) { return LoadWide<kPacket>(from + column); });
        }
        spread(Program::kInputs + index, packet);
      }
    }
    return values;
  }

  template <class Coefficients>
  __device__ void Write(const Coefficients& coefficients, int at, const std::array<Values, kPacket>& values) const {
    std::array<Acc, kPacket> packet;
#pragma unroll
    for (int i = 0; i < kPacket; ++i) packet[i] = program_.Apply(coefficients, values[i]);
    StoreNarrow(packet, buffer(0) + at);
  }

  __device__ State ReduceStretch(const Piece& piece, int cell_index) const {
    const Path path = PathThrough(piece, cell_index);
    if (path.empty()) return Program::Empty();
    const Cell cell = CellAt(cell_index);
    Acc pivot = 0;
    if constexpr (Program::kPivot == Pivot::kFirst) {
      const int at = path.base + plan_.walk.outer(path.outer_first)[0] + path.inner_first * plan_.walk.inner_stride;
      pivot = buffer(0)[at];
    } else if constexpr (Program::kPivot == Pivot::kLargest) {
      pivot = kBottom<Acc>;
      Walk(piece, path, [&](int /*at*/, const std::array<Values, kPacket>& values) {
#pragma unroll
        for (int i = 0; i < kPacket; ++i) pivot = Max(pivot, values[i][0]);
      });
    }
    typename Program::Terms terms = NoTerms<Program>();
    const int packets = Walk(piece, path, [&](int at, const std::array<Values, kPacket>& values) {
#pragma unroll
      for (int i = 0; i < kPacket; ++i) Accumulate(program_, cell, pivot, values[i], terms);
      if constexpr (Program::kWrites == Writes::kWhileReading) Write(program_.Coefficients(cell, {}), at, values);
    });
    return Program::Close(terms, pivot, packets * kPacket);
  }

  // Leaves the piece in states()[share][cell], merged with what was there unless `fresh`.
  __device__ void Reduce(const Piece& piece, bool fresh) const {
    const int lanes = min(plan_.walk.lanes, kWarp);
    const int share = crew_ * CeilDiv(plan_.walk.lanes, kWarp) + lane_ / kWarp;
#pragma unroll 1
    for (int base = 0; base < piece.cells(); base += plan_.walk.teams.divisor()) {
      const int cell = base + team_;
      const bool active = cell < piece.cells() && crew_ < plan_.walk.crews;
      const State state = MergeLanes<Program>(active ? ReduceStretch(piece, cell) : Program::Empty(), lanes);
      if (active && (lane_ & (kWarp - 1)) == 0) {
        State& kept = states()[share * plan_.max_cells + cell];
        kept = fresh ? state : Program::Merge(kept, state);
      }
    }
    __syncthreads();
  }

  // From states() to totals(), which are the same array unless slices have several cells.
  __device__ void Total(const Piece& piece, bool first) const {
    if (plan_.shares > 1) {
      MergeParts<Program>(
          plan_.shares, piece.cells(), [&](int share, int cell) { return states()[share * plan_.max_cells + cell]; },
          [&](int cell, const State& state) { states()[cell] = state; });
    }
    if constexpr (kHasCells && Program::kWrites == Writes::kAfterReducing && Program::kColumnParameters == 0) {
      if (!plan_.folds) return;
      MergeParts<Program>(
          piece.channels, piece.slices,
          [&](int channel, int slice) {
            const int cell = slice * piece.channels + channel;
            return program_.Fold(piece.layer, piece.first_slice + slice, piece.first_channel + channel, CellAt(cell),
                                 states()[cell]);
          },
          [&](int slice, const State& state) {
            totals()[slice] = first ? state : Program::Merge(totals()[slice], state);
          });
    }
  }

  // From every part's totals() to results(). Returns whether this is the block that stores them.
  __device__ bool Exchange(int slices, int part, int slot) const {
    constexpr bool kAllNeedResults = Program::kWrites == Writes::kAfterReducing;
    if (plan_.sharing == Sharing::kAlone) return true;
    const int parts = plan_.parts.divisor();
    const auto keep = [&](int slice, const State& state) { results()[slice] = state; };
    if (plan_.sharing == Sharing::kCluster) {
      ClusterArrive();
      ClusterWait();
      if (kAllNeedResults || part == 0) {
        MergeParts<Program>(parts, slices, [&](int from, int slice) { return InClusterBlock(totals(), from)[slice]; }, keep);
      }
      ClusterArrive();
      return part == 0;
    }

    // Each slice has a row with every part's State, then every group's.
    const int row = parts + plan_.groups;
    State* published = static_cast<State*>(exchange_.values) + int64_t{slot} * row * plan_.max_slices;
    unsigned* counters = exchange_.counters + slot * (plan_.groups + 1);
    for (int slice = threadIdx.x; slice < slices; slice += kThreads) published[slice * row + part] = totals()[slice];
    const int group = part / plan_.fan_in;
    bool writes = true;
#pragma unroll 1
    for (bool top = plan_.groups == 1;; top = true) {
      const int first = plan_.groups > 1 && top ? parts : group * plan_.fan_in;
      const int count = plan_.groups > 1 && top ? plan_.groups : min(plan_.fan_in, parts - first);
      if (kAllNeedResults && top) {
        AwaitWriters(counters, writes, count, parts);
      } else if (!ArriveLast(counters + (top ? 0 : 1 + group), count)) {
        if (!kAllNeedResults) return false;
        writes = false;
        continue;
      }
      MergeParts<Program>(
          count, slices, [&](int from, int slice) { return LoadPublished(published + slice * row + first + from); },
          [&](int slice, const State& state) {
            (top ? results()[slice] : published[slice * row + parts + group]) = state;
          });
      if (top) return !kAllNeedResults || part == 0;
    }
  }

  __device__ void Apply(const Piece& piece) const {
#pragma unroll 1
    for (int cell = team_; cell < piece.cells() && crew_ < plan_.walk.crews; cell += plan_.walk.teams.divisor()) {
      const auto coefficients = program_.Coefficients(CellAt(cell), results()[plan_.piece_channels.Divide(cell)]);
      Walk(piece, PathThrough(piece, cell),
           [&](int at, const std::array<Values, kPacket>& values) { Write(coefficients, at, values); });
    }
    __syncthreads();
  }

  // Where one crew's sums of one kind go, for the columns of this piece.
  __device__ Acc* ColumnSums(const Piece& piece, int which, int crew, int row, bool on_chip) const {
    const int columns = plan_.column_packets.divisor() * kPacket;
    return on_chip ? At<Acc>(plan_.column_sums_at) + (which * plan_.column_crews + crew) * columns
                   : streams_.column_sums[which] + row * plan_.columns + piece.position;
  }

  // A block sees the same columns of every tile that it takes, so it alone adds to its sums.
  __device__ void SumColumns(const Piece& piece, int row, bool fresh) const {
    if (streams_.column_sums[0] == nullptr) return;
    const int columns = piece.slices == 1 ? piece.run : static_cast<int>(plan_.columns);
#pragma unroll 1
    for (int index = threadIdx.x; index < plan_.column_crews * plan_.column_packets.divisor(); index += kThreads) {
      const auto [crew, packet] = plan_.column_packets.DivMod(index);
      const int column = packet * kPacket;
      if (column >= columns) continue;
      Acc* kept[Program::kColumnSums];
      std::array<Acc, kPacket> sums[Program::kColumnSums] = {};
#pragma unroll
      for (int which = 0; which < Program::kColumnSums; ++which) {
        kept[which] = ColumnSums(piece, which, crew, row, plan_.column_sums_on_chip) + column;
        if (!fresh) sums[which] = LoadWide<kPacket>(kept[which]);
      }
#pragma unroll 1
      for (int slice = crew; slice < piece.slices; slice += plan_.column_crews) {
        const int at = RunsOf(piece).skew() + slice * columns + column;
        const auto first = LoadWide<kPacket>(buffer(0) + at);
        const auto second = LoadWide<kPacket>(buffer(1) + at);
        const Cell cell = CellAt(slice);
#pragma unroll
        for (int i = 0; i < kPacket; ++i) {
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
      for (int column = threadIdx.x; column < columns; column += kThreads) {
        Acc sum = 0;
        for (int crew = 0; crew < plan_.column_crews; ++crew) sum += ColumnSums(piece, which, crew, row, true)[column];
        ColumnSums(piece, which, 0, row, false)[column] = sum;
      }
    }
  }

  const GpuSlicePlan& plan_;
  const Program& program_;
  const SliceStreams<Program>& streams_;
  BlockExchange exchange_;
  char* shared_;
  int lane_, crew_, team_;
};

template <class Program, class T, int kPacket>
__global__ void __launch_bounds__(kThreads, BlocksPerMultiprocessor(Program::kWrites))
    SliceKernel(const __grid_constant__ GpuSlicePlan plan, const __grid_constant__ Program program,
                const __grid_constant__ SliceStreams<Program> streams, BlockExchange exchange) {
  extern __shared__ uint4 shared_granules[];
  SliceBlock<Program, T, kPacket>(plan, program, streams, exchange, reinterpret_cast<char*>(shared_granules)).Run();
}

inline GpuSlicePlan PlanSlices(const CUDAContext& context, const SliceLayout& layout, const ProgramTraits& program) {
  return PlanSlices(context.traits(), layout, program);
}

template <class T, class Program>
void RunPlanned(CUDAContext& context, const GpuSlicePlan& plan, const Program& program,
                const SliceStreams<Program>& streams) {
  constexpr int kWidePacket = HasWideKernel(kTypeOf<T>) ? kPerGranule<T> : 1;
  const Grid grid = {.blocks = plan.blocks,
                     .shared_bytes = plan.shared_bytes,
                     .cluster = plan.sharing == Sharing::kCluster ? plan.parts.divisor() : 1,
                     .resident = plan.sharing == Sharing::kResident};
  Launch(context, plan.packet == 1 ? SliceKernel<Program, T, 1> : SliceKernel<Program, T, kWidePacket>, grid, plan,
         program, streams, context.exchange());
}

}  // namespace doppio::math
