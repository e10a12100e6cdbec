// The GPU's slice engine. A block copies a piece to shared memory and does all its work there, so global
// memory sees only wide, contiguous accesses whatever the shape, and a norm that fits reads its input once.
#pragma once

#include "doppio/utils/math/cuda/cell_walker.cuh"
#include "doppio/utils/math/cuda/column_sums.cuh"
#include "doppio/utils/math/cuda/exchange.cuh"
#include "doppio/utils/math/cuda/staging.cuh"

namespace doppio::math {

template <class Program, class T, Access kAccess>
class SliceBlock {
  using State = typename Program::State;
  static constexpr bool kWritesAfter = Program::kWrites == Writes::kAfterReducing;

 public:
  __device__ SliceBlock(const StagedPlan& plan, const Program& program, const SliceStreams<Program>& streams,
                        State* partials)
      : plan_(plan),
        program_(program),
        streams_(streams),
        partials_(partials),
        stage_(plan),
        walker_(plan, program) {
    // A second pass goes backwards, and so starts with what the L2 cache still holds.
    const auto [slow, fast] = plan.fastest.DivMod(plan.reduces ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    part_ = in_cluster() ? fast : slow;
    first_tile_ = in_cluster() ? slow : fast;
  }

  __device__ void Run() const {
    if (in_cluster()) ClusterInbox<Program>(stage_.inbox()).Open();
    int tile = first_tile_;
    do {
      TakeTile(tile);
    } while (Program::kColumnSums > 0 && (tile += plan_.tiles_at_once) < plan_.tiling.tiles());
  }

 private:
  __device__ bool in_cluster() const { return plan_.sharing == Sharing::kCluster; }

  // Reduces this block's chunks forwards, and then writes them backwards. The last is staged only once. One
  // loop does both, since a second copy of this much code would crowd the instruction cache. Each turn is:
  //   a barrier, so that the last turn is done with the stage, and the fetch;
  //   while it `reduces`: the walk and, after the last chunk, the merge with other blocks, which ends that;
  //   once it no longer does: the writing, and after the first chunk the Store.
  __device__ void TakeTile(int tile) const {
    const int first = part_ * plan_.chunks_per_part;
    const int last = min(first + plan_.chunks_per_part, plan_.tiling.chunks()) - 1;
    bool reduces = !kWritesAfter || plan_.reduces;
    bool starts = true;
#pragma unroll 1
    for (int chunk = reduces ? first : last;; chunk += reduces ? 1 : -1, starts = false) {
      const Piece piece = plan_.tiling.Locate(tile, chunk);
      const StagedRuns<T> runs(plan_.staging, piece);
      const auto path =
          walker_.PathThrough(piece, runs.skew(), plan_.walk.writes_directly ? output() : nullptr);
      if (starts && tile == first_tile_) {
        if (blockIdx.x < plan_.early_blocks) PrefetchEverything(piece, runs);
        AwaitPreviousKernel();
      } else {
        __syncthreads();
      }
      Fetch(piece, runs, starts || plan_.folds, starts && !reduces);

      if constexpr (Program::kWrites == Writes::kNothing) {
        if (plan_.walk.owns_slices) return walker_.ReduceAndStore(path, piece.first_slice);
      }
      if (reduces) {
        walker_.Reduce(path, starts || plan_.folds);
        if constexpr (Program::kWrites == Writes::kWhileReading) Unstage(runs);
        if (chunk == last || plan_.folds) Total(piece, starts);
        if (chunk != last) continue;
        if (plan_.sharing == Sharing::kPartials)
          return ForEachSlice(piece,
                              [&](int slice) { Partial(part_, piece, slice) = stage_.totals()[slice]; });
        if (in_cluster())
          ClusterInbox<Program>(stage_.inbox()).Merge(plan_.fastest, part_, piece.slices, stage_.totals());
        reduces = false;
      }
      if constexpr (kWritesAfter) {
        if constexpr (Program::kColumnSums > 0) SumColumns(tile, piece, runs.skew());
        walker_.Apply(path);
        Unstage(runs);
        if (chunk != first) continue;
      }
      if (part_ != 0 || !plan_.reduces) return;
      return ForEachSlice(
          piece, [&](int slice) { program_.Store(piece.first_slice + slice, stage_.totals()[slice]); });
    }
  }

  __device__ const T* input(int index) const { return static_cast<const T*>(streams_.inputs[index]); }
  __device__ T* output() const { return static_cast<T*>(streams_.output); }
  __device__ State& Partial(int part, const Piece& piece, int slice) const {
    return partials_[part * plan_.slices + piece.first_slice + slice];
  }

  // Chores go to the last threads, which have the least else to do.
  __device__ static int FromTheEnd() { return blockDim.x - 1 - threadIdx.x; }

  template <class Body>
  __device__ static void ForEachSlice(const Piece& piece, const Body& body) {
#pragma unroll 1
    for (int slice = FromTheEnd(); slice < piece.slices; slice += blockDim.x) body(slice);
  }

  // Calls body(cell, its slice in the tensor, its channel).
  template <class Body>
  __device__ void ForEachCell(const Piece& piece, const Body& body) const {
    if constexpr (Stage<Program, T>::kHasCells) {
#pragma unroll 1
      for (int cell = FromTheEnd(); cell < piece.cells(); cell += blockDim.x) {
        const auto [slice, channel] = plan_.piece_channels.DivMod(cell);
        body(cell, piece.first_slice + slice, piece.first_channel + channel);
      }
    }
  }

  __device__ void PrefetchEverything(const Piece& piece, const StagedRuns<T>& runs) const {
#pragma unroll
    for (int index = 0; index < Program::kInputs; ++index) runs.StartPrefetch(input(index));
    ForEachCell(piece,
                [&](int /*cell*/, int64_t slice, int64_t channel) { program_.Prefetch(slice, channel); });
  }

  // Returns when the piece can be read, and its cells and its slices' totals if they are new.
  __device__ void Fetch(const Piece& piece, const StagedRuns<T>& runs, bool new_cells,
                        bool new_totals) const {
#pragma unroll
    for (int index = 0; index < Program::kInputs; ++index) runs.StartLoad(input(index), stage_.buffer(index));
    if (new_cells) {
      ForEachCell(piece, [&](int cell, int64_t slice, int64_t channel) {
        stage_.cells()[cell] = program_.Load(slice, channel);
      });
    }
    // Other threads load these than the cells, so that neither has to wait for the other.
#pragma unroll 1
    for (int slice = threadIdx.x; new_totals && slice < piece.slices; slice += blockDim.x) {
      stage_.totals()[slice] = Partial(0, piece, slice);
    }
    AwaitGranules();
  }

  __device__ void Unstage(const StagedRuns<T>& runs) const {
    if (plan_.walk.writes_directly || output() == nullptr) return;
    __syncthreads();
    runs.Store(stage_.buffer(0), output());
  }

  // From the stage's States to its totals.
  __device__ void Total(const Piece& piece, bool first) const {
    State* states = stage_.states();
    __syncthreads();
    if (plan_.walk.shares > 1) {
      MergeParts<Program>(
          plan_.walk.shares, piece.cells(),
          [&](int share, int cell) { return states[share * plan_.max_cells + cell]; },
          [&](int cell, const State& state) { states[cell] = state; });
    }
    if constexpr (Stage<Program, T>::kHasCells && kWritesAfter && Program::kColumnParameters == 0) {
      if (!plan_.folds) return;
      MergeParts<Program>(
          piece.channels, piece.slices,
          [&](int channel, int slice) {
            const int cell = slice * piece.channels + channel;
            return program_.Fold(piece.layer, piece.first_slice + slice, piece.first_channel + channel,
                                 stage_.cell(cell), states[cell]);
          },
          [&](int slice, State state) {
            if (!first) state = Program::Merge(stage_.totals()[slice], state);
            stage_.totals()[slice] = state;
          });
    }
  }

  __device__ void SumColumns(int tile, const Piece& piece, int skew) const {
    const ColumnSums<Program, T, kAccess == Access::kElement ? 1 : 4> sums(plan_, streams_, first_tile_,
                                                                           plan_.chunks_per_part == 1);
    sums.Add(piece, skew, tile == first_tile_, tile + plan_.tiles_at_once >= plan_.tiling.tiles());
  }

  const StagedPlan& plan_;
  const Program& program_;
  const SliceStreams<Program>& streams_;
  State* partials_;  // [part][slice]
  Stage<Program, T> stage_;
  CellWalker<Program, T, kAccess> walker_;
  int part_;
  int first_tile_;
};

template <class Program, class T, Access kAccess>
__global__ void __launch_bounds__(kMostBlockThreads, kThreadsPerMultiprocessor / kMostBlockThreads)
    SliceKernel(const __grid_constant__ Program program,
                const __grid_constant__ SliceStreams<Program> streams, typename Program::State* partials,
                const __grid_constant__ StagedPlan plan) {
  SliceBlock<Program, T, kAccess>(plan, program, streams, partials).Run();
}

}  // namespace doppio::math
