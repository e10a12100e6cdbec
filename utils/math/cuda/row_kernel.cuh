// The slice engine's short cut for the commonest form: slices that are rows, short enough for a team of
// threads to hold in registers. Where there are column sums, a team takes many rows, and keeps its sums there
// too.
#pragma once

#include "doppio/utils/math/cuda/block_merge.cuh"
#include "doppio/utils/math/cuda/column_parameters.cuh"
#include "doppio/utils/math/cuda/exchange.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/row_plan.h"
#include "doppio/utils/math/prefetch.h"

namespace doppio::math {

// A lane's share of a row is a few granules and, if the row is ragged, one of the elements outside of them.
template <class Program, class T, bool kRagged>
class RowTeam {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  static constexpr int kStep = kPerGranule<T>;
  static constexpr int kGranules = GranulesPerLane(TraitsOf<Program, T>());
  static constexpr bool kInRuns = !TraitsOf<Program, T>().takes_rows;
  static constexpr int kSums = std::max(Program::kColumnSums, 1);

  // Something for each of a lane's accesses.
  template <template <int> class Of>
  struct PerAccess {
    Of<kStep> granules[kGranules];
    Of<1> edge;

    __device__ auto& operator[](int granule) { return granules[granule]; }
    __device__ auto& operator[](std::true_type /*is_edge*/) { return edge; }
    __device__ const auto& operator[](int granule) const { return granules[granule]; }
    __device__ const auto& operator[](std::true_type /*is_edge*/) const { return edge; }
  };
  template <int kCount>
  using Inputs = std::array<Packet<T, kCount>, Program::kInputs>;
  template <int kCount>
  using Values = std::array<typename Program::Values, kCount>;
  template <int kCount>
  using Results = Packet<T, kCount>;
  template <int kCount>
  using Sums = std::array<std::array<Acc, kCount>, kSums>;
  template <int>
  using CellOf = Cell;
  using Held = PerAccess<Inputs>;
  using Cells = PerAccess<CellOf>;

 public:
  __device__ RowTeam(const RowPlan& plan, const Program& program, const SliceStreams<Program>& streams)
      : plan_(plan),
        program_(program),
        streams_(streams),
        team_(threadIdx.x >> plan.lane_bits),
        lane_(Part() * blockDim.x + LaneInBlock()),
        first_row_(int64_t{Cluster()} * plan.teams + team_),
        head_(kRagged ? -(static_cast<unsigned>(first_row_) * plan.columns) % kStep : 0),
        body_((plan.columns - head_) / kStep * kStep) {}

  __device__ void Run() {
    if (InCluster()) ClusterRounds<Program>::Open();
    if (plan_.is_small) PrefetchEverything();
    AwaitPreviousKernel();
    if constexpr (Program::kColumnSums == 0) {
      TakeRow();
    } else {
      TakeRows();
    }
  }

 private:
  // Only a team with column sums may be a cluster. Otherwise each block counts as one.
  __device__ bool InCluster() const { return Program::kColumnSums > 0 && plan_.cluster > 1; }
  __device__ unsigned Cluster() const { return InCluster() ? blockIdx.x / plan_.cluster : blockIdx.x; }
  __device__ unsigned Part() const { return InCluster() ? blockIdx.x % plan_.cluster : 0; }
  __device__ unsigned LaneInBlock() const { return threadIdx.x & ((1 << plan_.lane_bits) - 1); }

  __device__ void TakeRow() {
    const int64_t row = first_row_;
    const Held held = Load(row);
    const Cells cells = LoadCells();
    const State partial = Reduce(held, cells, [](auto /*access*/, unsigned /*column*/, auto& /*values*/) {});
    if (plan_.rows_ahead > 0) PrefetchRow(row + plan_.rows_ahead);
    const State state = MergeTeam(partial, 0);
    if (row >= plan_.rows) return;
    if constexpr (Program::kWrites != Writes::kNothing) {
      // Column parameters come from the L1 cache. In registers they would cost more threads than they save.
      WithColumnParameters<T>(program_, [&](const auto& stored) {
        Apply(held, row, cells, state, [&](auto /*access*/, unsigned column, auto& values) {
          LoadParameters(stored, column, values);
        });
      });
    }
    if (lane_ == 0) program_.Store(row, state);
  }

  // What the rows need beside their elements is loaded ahead.
  __device__ void TakeRows() {
    const int64_t stride = int64_t{gridDim.x / plan_.cluster} * plan_.teams;
    Held next = Load(first_row_);
    PerAccess<Values> parameters;
    WithColumnParameters<T>(program_, [&](const auto& stored) {
      ForEachAccess([&]<int>(auto access, unsigned column, bool /*exists*/) {
        LoadParameters(stored, column, parameters[access]);
      });
    });
    const auto add_parameters = [&](auto access, unsigned /*column*/, auto& values) {
      values = parameters[access];
    };
    Cell* of_rounds = reinterpret_cast<Cell*>(DynamicShared()) + team_ * plan_.rounds;
#pragma unroll 1
    for (int round = LaneInBlock(); round < plan_.rounds; round += plan_.lanes / plan_.cluster) {
      of_rounds[round] = program_.Load(Existing(first_row_ + round * stride), 0);
    }
    __syncthreads();

    int64_t row = first_row_;
#pragma unroll 1
    for (int round = 0; round < plan_.rounds; ++round, row += stride) {
      const Held held = next;
      // Half types leave the registers to load the next row this early, and too little in flight without
      // that.
      if (kIsHalf<T> && row + stride < plan_.rows) next = Load(row + stride);
      if (plan_.rows_ahead > 0) PrefetchRow(row + plan_.rows_ahead);
      const Cells cells = Everywhere(of_rounds[round]);
      State state = MergeTeam(Reduce(held, cells, add_parameters), round);
      if (InCluster()) state = ClusterRounds<Program>::Merge(state, round, Part(), plan_.cluster);
      if (row < plan_.rows) Apply(held, row, cells, state, add_parameters);
      if (!kIsHalf<T> && row + stride < plan_.rows) next = Load(row + stride);
    }
    FlushColumnSums();
  }

  // Calls body<elements>(access, its first column, whether the row has it). Loads go out together only if
  // none is conditional, so an access past the end gets the last column instead.
  template <class Body>
  __device__ void ForEachAccess(const Body& body) const {
#pragma unroll
    for (int granule = 0; granule < kGranules; ++granule) {
      const unsigned place = (lane_ + granule * plan_.lanes) * kStep;
      body.template operator()<kStep>(granule, head_ + min(place, body_ - kStep), place < body_);
    }
    if constexpr (kRagged) {
      const unsigned column = lane_ < head_ ? lane_ : body_ + lane_;
      body.template operator()<1>(std::true_type(), min(column, plan_.columns - 1), column < plan_.columns);
    }
  }

  // A team past the end reads a row that is aligned like its own would be.
  __device__ int64_t Existing(int64_t row) const {
    return row < plan_.rows ? row : kRagged ? row % kStep : 0;
  }

  __device__ int64_t StartOf(int64_t row) const {
    return kInRuns ? plan_.starts(row)[0] : row * plan_.columns;
  }
  __device__ unsigned PlaceOf(unsigned column) const {
    return kInRuns ? column + plan_.run.Divide(column) * plan_.gap : column;
  }

  __device__ const T* InputRow(int input, int64_t row) const {
    return static_cast<const T*>(streams_.inputs[input]) + StartOf(Existing(row));
  }

  __device__ static Cells Everywhere(const Cell& cell) {
    Cells cells;
#pragma unroll
    for (Cell& each : cells.granules) each = cell;
    cells.edge = cell;
    return cells;
  }

  __device__ Cells LoadCells() const {
    if (!kInRuns || Program::kFolds || !plan_.runs_are_cells)
      return Everywhere(program_.Load(Existing(first_row_), 0));
    Cells cells;
    ForEachAccess([&]<int>(auto access, unsigned column, bool /*exists*/) {
      cells[access] = program_.Load(Existing(first_row_), plan_.run.Divide(column));
    });
    return cells;
  }

  template <class Body>
  __device__ void ForEachSector(const Body& body) const {
#pragma unroll
    for (int sector = 0; sector < kGranules / 2; ++sector) {
      const unsigned column = (lane_ + sector * plan_.lanes) * (2 * kStep);
      if (column < plan_.columns) body(column);
    }
  }

  __device__ void PrefetchRow(int64_t row) const {
    if (row >= plan_.rows) return;
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      ForEachSector([&, from = InputRow(input, row)](unsigned column) { Prefetch(from + PlaceOf(column)); });
    }
  }

  __device__ void PrefetchEverything() const {
    PrefetchRow(first_row_);
    ForEachSector([&](unsigned column) {
      program_.Prefetch(Existing(first_row_), plan_.runs_are_cells ? plan_.run.Divide(column) : 0);
    });
    if constexpr (Program::kColumnParameters > 0) {
      if (blockIdx.x > 0) return;
      for (const auto& parameter : program_.column_parameters)
        ForEachSector([&](unsigned column) { parameter.Prefetch(column); });
    }
  }

  __device__ Held Load(int64_t row) const {
    Held held;
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      const T* from = InputRow(input, row);
      ForEachAccess([&]<int kCount>(auto access, unsigned column, bool /*exists*/) {
        held[access][input] = LoadPacket<kCount>(from + PlaceOf(column));
      });
    }
    return held;
  }

  template <class Stored, size_t kCount>
  __device__ static void LoadParameters(const Stored& stored, unsigned column,
                                        std::array<typename Program::Values, kCount>& values) {
    stored.template Load<!kRagged || kCount == 1>(column, values);
  }

  template <int kCount, class Access, class AddParameters>
  __device__ static Values<kCount> ValuesOf(const Held& held, Access access, unsigned column,
                                            const AddParameters& add_parameters) {
    Values<kCount> values{};
    add_parameters(access, column, values);
#pragma unroll
    for (int i = 0; i < kCount * Program::kInputs; ++i)
      values[i % kCount][i / kCount] = held[access][i / kCount][i % kCount];
    return values;
  }

  template <class AddParameters>
  __device__ State Reduce(const Held& held, const Cells& cells, const AddParameters& add_parameters) const {
    Acc pivot = held[0][0][0];
    if constexpr (Program::kPivot == Pivot::kTypical) pivot = TypicalPivot(pivot);
    if constexpr (Program::kPivot == Pivot::kLargest) {
      ForEachAccess([&]<int kCount>(auto access, unsigned /*column*/, bool /*exists*/) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) pivot = Max<Acc>(pivot, held[access][0][i]);
      });
    }
    typename Program::Terms terms = NoTerms<Program>();
    Acc count = 0;
    ForEachAccess([&]<int kCount>(auto access, unsigned column, bool exists) {
      if (!exists) return;
      for (const auto& values : ValuesOf<kCount>(held, access, column, add_parameters))
        Accumulate(program_, cells[access], pivot, values, terms);
      count += kCount;
    });
    return count > 0 ? Program::Close(terms, pivot, count) : Program::Empty();
  }

  // The first lane gets the result, and all do if the program writes.
  __device__ State MergeTeam(State state, int round) const {
    int mask = min(plan_.lanes, kWarp) - 1;
    state = MergeLanes<Program>(state, mask);
    if (plan_.lanes > kWarp) {
      __shared__ State of_warps[2][kMostRowThreads / kWarp];  // in turns, so that one barrier is enough
      const int warp = threadIdx.x / kWarp;
      if (threadIdx.x % kWarp == 0) of_warps[round & 1][warp] = state;
      __syncthreads();
      mask = (1 << (plan_.lane_bits - 5)) - 1;
      const int other = (warp & ~mask) + (threadIdx.x & mask);
      state = MergeSomeLanes<Program>(
          other * kWarp < blockDim.x ? of_warps[round & 1][other] : Program::Empty(), mask);
    }
    if constexpr (Program::kWrites == Writes::kAfterReducing)
      state = cub::ShuffleIndex<kWarp>(state, threadIdx.x % kWarp & ~mask, ~0U);
    return state;
  }

  // All results come before any store, behind which the loads of parameters would have to wait.
  template <class AddParameters>
  __device__ void Apply(const Held& held, int64_t row, const Cells& cells, const State& state,
                        const AddParameters& add_parameters) {
    if (Program::kWrites == Writes::kWhileReading && streams_.output == nullptr) return;
    PerAccess<Results> results;
    ForEachAccess([&]<int kCount>(auto access, unsigned column, bool /*exists*/) {
      const Values<kCount> values = ValuesOf<kCount>(held, access, column, add_parameters);
      const auto coefficients = program_.Coefficients(cells[access], state);
      std::array<Acc, kCount> wide;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        wide[i] = program_.Apply(coefficients, values[i]);
        if constexpr (Program::kColumnSums > 0) {
          const auto terms = Program::ColumnTerms(cells[access], values[i][0], values[i][1]);
#pragma unroll
          for (int which = 0; which < kSums; ++which) sums_[access][which][i] += terms[which];
        }
      }
      results[access] = Narrow<T>(wide);
    });
    T* to = static_cast<T*>(streams_.output) + StartOf(row);
    ForEachAccess([&]<int>(auto access, unsigned column, bool exists) {
      if (exists) StorePacket(results[access], to + PlaceOf(column));
    });
  }

  // The block's teams add up in shared memory, and write one row.
  __device__ void FlushColumnSums() const {
    if (streams_.column_sums[0] == nullptr) return;
    auto* of_teams = reinterpret_cast<Acc*>(DynamicShared());
    const int teams = plan_.teams;
    if (teams > 1) __syncthreads();  // the cells were there
#pragma unroll
    for (int which = 0; which < kSums; ++which) {
      Acc* to = streams_.column_sums[which] + int64_t{Cluster()} * plan_.columns;
      Acc* own = teams == 1 ? to : of_teams + (which * teams + team_) * plan_.columns;
      ForEachAccess([&]<int kCount>(auto access, unsigned column, bool exists) {
        if (!exists) return;
        if constexpr (kRagged) {
#pragma unroll
          for (int i = 0; i < kCount; ++i) own[column + i] = sums_[access][which][i];
        } else {
          StoreNarrow(sums_[access][which], own + column);
        }
      });
      if (teams == 1) continue;
      __syncthreads();
#pragma unroll 1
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
  int team_;
  unsigned lane_;
  int64_t first_row_;
  unsigned head_;  // the columns before the first granule, in all of this team's rows
  unsigned body_;  // and those in granules
  PerAccess<Sums> sums_{};
};

template <class Program, class T, bool kRagged>
__global__ void __launch_bounds__(kMostRowThreads,
                                  RowThreadsPerMultiprocessor(TraitsOf<Program, T>()) / kMostRowThreads)
    RowKernel(const __grid_constant__ RowPlan plan, const __grid_constant__ Program program,
              const __grid_constant__ SliceStreams<Program> streams) {
  RowTeam<Program, T, kRagged>(plan, program, streams).Run();
}

}  // namespace doppio::math
