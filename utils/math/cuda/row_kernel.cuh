// The slice engine's short cut for the commonest form: slices that are aligned rows, short enough for a team
// of threads to hold in registers. Where there are column sums, a team takes many rows, and keeps its sums
// there too.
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
  using Granules = std::array<std::array<Packet<T, kStep>, kGranules>, Program::kInputs>;

 public:
  __device__ RowTeam(const RowPlan& plan, const Program& program, const SliceStreams<Program>& streams)
      : plan_(plan), program_(program), streams_(streams), lane_(threadIdx.x & ((1 << plan.lane_bits) - 1)) {}

  __device__ void Run() {
    const int teams = blockDim.x >> plan_.lane_bits;
    const int team = threadIdx.x >> plan_.lane_bits;
    int64_t row = int64_t{blockIdx.x} * teams + team;
    if (plan_.is_small) StartPrefetch(row);
    AwaitPreviousKernel(plan_.is_small || Program::kColumnSums == 0);
    Granules held = Load(row);
    if constexpr (Program::kColumnSums == 0) {
      Process(held, row, 0);
    } else {
      const int64_t stride = int64_t{gridDim.x} * teams;
#pragma unroll 1
      for (int round = 0; row - team < plan_.rows; row += stride, ++round) {
        // Half types leave the registers to load the next row ahead, and too little in flight without that.
        if constexpr (kIsHalf<T>) {
          Process(std::exchange(held, Load(row + stride)), row, round);
        } else {
          Process(held, row, round);
          held = Load(row + stride);
        }
      }
      FlushColumnSums(teams, team);
    }
  }

 private:
  __device__ unsigned ColumnOf(int granule) const { return (lane_ + (granule << plan_.lane_bits)) * kStep; }

  // Calls body(granule, its first column) for those of this thread that the row has.
  template <class Body>
  __device__ void ForEachGranule(const Body& body) const {
#pragma unroll
    for (int granule = 0; granule < kGranules; ++granule) {
      if (ColumnOf(granule) < plan_.columns) body(granule, ColumnOf(granule));
    }
  }

  // For loads, which go out together only if none is conditional. Granules past the end repeat the last one.
  template <class Body>
  __device__ void ForAllGranules(const Body& body) const {
#pragma unroll
    for (int granule = 0; granule < kGranules; ++granule)
      body(granule, min(ColumnOf(granule), plan_.columns - kStep));
  }

  // Rows past the end repeat the last one too.
  __device__ const T* InputRow(int input, int64_t row) const {
    return static_cast<const T*>(streams_.inputs[input]) + std::min(row, plan_.rows - 1) * plan_.columns;
  }

  __device__ void StartPrefetch(int64_t row) const {
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      ForAllGranules(
          [from = InputRow(input, row)](int /*granule*/, unsigned column) { Prefetch(from + column); });
    }
  }

  __device__ Granules Load(int64_t row) const {
    Granules held;
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      const T* from = InputRow(input, row);
      ForAllGranules(
          [&](int granule, unsigned column) { held[input][granule] = LoadPacket<kStep>(from + column); });
    }
    return held;
  }

  __device__ void Process(const Granules& held, int64_t row, int round) {
    const auto cell = program_.Load(std::min(row, plan_.rows - 1), 0);
    const State state = MergeTeam(Reduce(held, cell), round);
    if (row >= plan_.rows) return;
    if constexpr (Program::kWrites != Writes::kNothing) Apply(held, row, cell, state);
    if (lane_ == 0) program_.Store(row, state);
  }

  // Column parameters come from the L1 cache each time. In registers they would cost more threads than they
  // save loads.
  __device__ std::array<Values, kStep> ValuesOf(const Granules& held, int granule, unsigned column) const {
    std::array<Values, kStep> values{};
#pragma unroll
    for (int i = 0; i < kStep * Program::kInputs; ++i)
      values[i % kStep][i / kStep] = held[i / kStep][granule].values[i % kStep];
    if constexpr (Program::kColumnParameters > 0) {
#pragma unroll
      for (int index = 0; index < Program::kColumnParameters; ++index) {
        const auto parameter = LoadColumnParameter<T, kStep, 1>(program_, index, column)[0];
#pragma unroll
        for (int i = 0; i < kStep; ++i) values[i][Program::kInputs + index] = parameter[i];
      }
    }
    return values;
  }

  __device__ State Reduce(const Granules& held, const typename Program::Cell& cell) const {
    if (ColumnOf(0) >= plan_.columns) return Program::Empty();
    Acc pivot = held[0][0].values[0];
    if constexpr (Program::kPivot == Pivot::kTypical) pivot = TypicalPivot(pivot);
    if constexpr (Program::kPivot == Pivot::kLargest) {
#pragma unroll
      for (int i = 0; i < kGranules * kStep; ++i)
        pivot = Max<Acc>(pivot, held[0][i / kStep].values[i % kStep]);
    }
    typename Program::Terms terms = NoTerms<Program>();
    Acc count = 0;
    ForEachGranule([&](int granule, unsigned column) {
      for (const Values& values : ValuesOf(held, granule, column))
        Accumulate(program_, cell, pivot, values, terms);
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
    if constexpr (Program::kWrites == Writes::kAfterReducing)
      state = cub::ShuffleIndex<kWarp>(state, threadIdx.x % kWarp & ~mask, ~0U);
    return state;
  }

  __device__ void Apply(const Granules& held, int64_t row, const typename Program::Cell& cell,
                        const State& state) {
    const auto coefficients = program_.Coefficients(cell, state);
    T* to = static_cast<T*>(streams_.output) + row * plan_.columns;
    ForEachGranule([&](int granule, unsigned column) {
      const auto all = ValuesOf(held, granule, column);
      std::array<Acc, kStep> results;
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        const Values& values = all[i];
        results[i] = program_.Apply(coefficients, values);
        if constexpr (Program::kColumnSums > 0) {
          const auto terms = Program::ColumnTerms(cell, values[0], values[1]);
#pragma unroll
          for (int which = 0; which < kSums; ++which) sums_[which][granule][i] += terms[which];
        }
      }
      if (Program::kWrites == Writes::kAfterReducing || streams_.output != nullptr)
        StoreNarrow(results, to + column);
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
        for (int other = 0; other < teams; ++other)
          sum += of_teams[(which * teams + other) * plan_.columns + column];
        to[column] = sum;
      }
    }
  }

  const RowPlan& plan_;
  const Program& program_;
  const SliceStreams<Program>& streams_;
  int lane_;
  std::array<Acc, kStep> sums_[kSums][kGranules] = {};
};

template <class Program, class T>
__global__ void __launch_bounds__(kMostRowThreads,
                                  RowThreadsPerMultiprocessor(TraitsOf<Program, T>()) / kMostRowThreads)
    RowKernel(const __grid_constant__ RowPlan plan, const __grid_constant__ Program program,
              const __grid_constant__ SliceStreams<Program> streams) {
  RowTeam<Program, T>(plan, program, streams).Run();
}

}  // namespace doppio::math
