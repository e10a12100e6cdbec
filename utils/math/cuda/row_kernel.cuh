// The slice engine's short cut for the commonest form: slices that are aligned rows, short enough for a team of
// threads to hold in registers. A thread keeps the same columns from row to row, and so its column parameters and
// sums too.
#pragma once

#include "doppio/utils/math/cuda/block_merge.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/staging.cuh"

namespace doppio::math {

template <class Program, class T>
class RowTeam {
  using Acc = typename Program::Acc;
  using State = typename Program::State;
  using Values = typename Program::Values;
  static constexpr int kStep = kPerGranule<T>;
  static constexpr int kGranules = GranulesPerLane(TraitsOf<Program, T>());
  static constexpr int kSums = std::max(Program::kColumnSums, 1);

 public:
  __device__ RowTeam(const RowPlan& plan, const Program& program, const SliceStreams<Program>& streams)
      : plan_(plan), program_(program), streams_(streams), lane_(threadIdx.x & ((1 << plan.lane_bits) - 1)) {}

  __device__ void Run() {
    const int teams = blockDim.x >> plan_.lane_bits;
    const int team = threadIdx.x >> plan_.lane_bits;
    const int64_t stride = int64_t{gridDim.x} * teams;
    int64_t row = int64_t{blockIdx.x} * teams + team;
    if (plan_.is_small) StartPrefetch(row);
    AwaitPreviousKernel(plan_.is_small || !plan_.loops);
#pragma unroll 1
    for (int round = 0; row - team < plan_.rows; row += stride, ++round) {
      const bool active = row < plan_.rows;
      const int64_t safe_row = active ? row : 0;
      Load(safe_row);
      const auto cell = program_.Load(safe_row, 0);
      if (round == 0) LoadParameters();
      if (plan_.prefetches) StartPrefetch(row + stride);
      const State state = MergeTeam(Reduce(cell), round);
      if (!active) continue;
      if constexpr (Program::kWrites != Writes::kNothing) Apply(row, cell, state);
      if (lane_ == 0) program_.Store(row, state);
    }
    if constexpr (Program::kColumnSums > 0) FlushColumnSums(teams, team);
  }

 private:
  // Calls body(granule, its first column) for those of this thread that the row has.
  template <class Body>
  __device__ void ForEachGranule(const Body& body) const {
#pragma unroll
    for (int granule = 0; granule < kGranules; ++granule) {
      const int column = (lane_ + (granule << plan_.lane_bits)) * kStep;
      if (column < plan_.columns) body(granule, column);
    }
  }

  __device__ const T* InputRow(int input, int64_t row) const {
    return static_cast<const T*>(streams_.inputs[input]) + row * plan_.columns;
  }

  __device__ void StartPrefetch(int64_t row) const {
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      if (row < plan_.rows) ForEachGranule([&](int /*granule*/, int column) { Prefetch(InputRow(input, row) + column); });
    }
  }

  __device__ void Load(int64_t row) {
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      ForEachGranule([&](int granule, int column) { held_[input][granule] = LoadPacket<kStep>(InputRow(input, row) + column); });
    }
  }

  __device__ void LoadParameters() {
    if constexpr (Program::kColumnParameters > 0) {
#pragma unroll
      for (int index = 0; index < Program::kColumnParameters; ++index) {
        ForEachGranule([&](int granule, int column) { parameters_[index][granule] = LoadColumnParameter<T, kStep>(program_, index, column); });
      }
    }
  }

  __device__ Values ValuesAt(int granule, int i) const {
    Values values;
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) values[input] = held_[input][granule].values[i];
    if constexpr (Program::kColumnParameters > 0) {
#pragma unroll
      for (int index = 0; index < Program::kColumnParameters; ++index) values[Program::kInputs + index] = parameters_[index][granule][i];
    }
    return values;
  }

  __device__ State Reduce(const typename Program::Cell& cell) const {
    if (lane_ * kStep >= plan_.columns) return Program::Empty();
    Acc pivot = held_[0][0].values[0];
    if constexpr (Program::kPivot == Pivot::kLargest) {
      ForEachGranule([&](int granule, int /*column*/) {
#pragma unroll
        for (int i = 0; i < kStep; ++i) pivot = Max<Acc>(pivot, held_[0][granule].values[i]);
      });
    }
    typename Program::Terms terms = NoTerms<Program>();
    Acc count = 0;
    ForEachGranule([&](int granule, int /*column*/) {
#pragma unroll
      for (int i = 0; i < kStep; ++i) Accumulate(program_, cell, pivot, ValuesAt(granule, i), terms);
      count += kStep;
    });
    return Program::Close(terms, pivot, count);
  }

  // The first lane gets the result, and all do if the program writes.
  __device__ State MergeTeam(State state, int round) const {
    int mask = min((1 << plan_.lane_bits) - 1, kWarp - 1);
    state = MergeLanes<Program>(state, mask);
    if (plan_.lane_bits > 5) {
      __shared__ State of_warps[2][kMostRowThreads / kWarp];  // in turns, so that one barrier is enough
      const int warp = threadIdx.x / kWarp;
      if (threadIdx.x % kWarp == 0) of_warps[round & 1][warp] = state;
      __syncthreads();
      mask = (1 << (plan_.lane_bits - 5)) - 1;
      state = MergeLanes<Program>(of_warps[round & 1][(warp & ~mask) + (threadIdx.x & mask)], mask);
    }
    if constexpr (Program::kWrites == Writes::kAfterReducing) state = cub::ShuffleIndex<kWarp>(state, threadIdx.x % kWarp & ~mask, ~0U);
    return state;
  }

  __device__ void Apply(int64_t row, const typename Program::Cell& cell, const State& state) {
    const auto coefficients = program_.Coefficients(cell, state);
    ForEachGranule([&](int granule, int column) {
      std::array<Acc, kStep> results;
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        const Values values = ValuesAt(granule, i);
        results[i] = program_.Apply(coefficients, values);
        if constexpr (Program::kColumnSums > 0) {
          const auto terms = Program::ColumnTerms(cell, values[0], values[1]);
#pragma unroll
          for (int which = 0; which < kSums; ++which) sums_[which][granule][i] += terms[which];
        }
      }
      if (streams_.output != nullptr) StoreNarrow(results, static_cast<T*>(streams_.output) + row * plan_.columns + column);
    });
  }

  // The block's teams add up in shared memory, and write one row.
  __device__ void FlushColumnSums(int teams, int team) const {
    if (streams_.column_sums[0] == nullptr) return;
    AdmitNextKernel();
    auto* of_teams = reinterpret_cast<Acc*>(DynamicShared());
#pragma unroll
    for (int which = 0; which < kSums; ++which) {
      Acc* to = streams_.column_sums[which] + int64_t{blockIdx.x} * plan_.columns;
      Acc* own = teams == 1 ? to : of_teams + (which * teams + team) * plan_.columns;
      ForEachGranule([&](int granule, int column) { StoreNarrow(sums_[which][granule], own + column); });
      if (teams == 1) continue;
      __syncthreads();
      for (int column = threadIdx.x; column < plan_.columns; column += blockDim.x) {
        Acc sum = 0;
        for (int other = 0; other < teams; ++other) sum += of_teams[(which * teams + other) * plan_.columns + column];
        to[column] = sum;
      }
    }
  }

  const RowPlan& plan_;
  const Program& program_;
  const SliceStreams<Program>& streams_;
  int lane_;
  Packet<T, kStep> held_[Program::kInputs][kGranules];
  std::array<Acc, kStep> parameters_[std::max(Program::kColumnParameters, 1)][kGranules];
  std::array<Acc, kStep> sums_[kSums][kGranules] = {};
};

template <class Program, class T>
__global__ void __launch_bounds__(kMostRowThreads, RowThreadsPerMultiprocessor(TraitsOf<Program, T>()) / kMostRowThreads)
    RowKernel(const __grid_constant__ RowPlan plan, const __grid_constant__ Program program,
              const __grid_constant__ SliceStreams<Program> streams) {
  RowTeam<Program, T>(plan, program, streams).Run();
}

}  // namespace doppio::math
