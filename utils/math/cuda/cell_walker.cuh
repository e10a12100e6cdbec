// One thread's way through the pieces that its block stages, as the plan's CellWalk lays it out.
#pragma once

#include "doppio/utils/math/cuda/block_merge.cuh"
#include "doppio/utils/math/cuda/column_parameters.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/slice_plan.h"

namespace doppio::math {

// A block's shared memory.
template <class Program, class T>
class Stage {
  using Cell = typename Program::Cell;
  using State = typename Program::State;

 public:
  static constexpr bool kHasCells = std::tuple_size_v<Cell> > 0;

  __device__ explicit Stage(const StagedPlan& plan) : plan_(plan) {}

  __device__ T* buffer(int input) const { return At<T>(input * plan_.buffer_bytes); }
  __device__ Cell* cells() const { return At<Cell>(plan_.cells_at); }
  __device__ Cell cell(int index) const { return kHasCells ? cells()[index] : Cell{}; }
  __device__ State* states() const { return At<State>(plan_.states_at); }  // [share][cell]
  __device__ State* totals() const { return At<State>(plan_.totals_at); }  // the same, unless slices fold
  __device__ uint64_t* inbox() const { return At<uint64_t>(plan_.inbox_at); }
  __device__ auto* column_sums() const { return At<typename Program::Acc>(plan_.column_sums_at); }

 private:
  template <class Element>
  __device__ static Element* At(int bytes) {
    return reinterpret_cast<Element*>(DynamicShared() + bytes);
  }

  const StagedPlan& plan_;
};

template <class Program, class T, Access kAccess>
class CellWalker {
  using Acc = typename Program::Acc;
  using Cell = typename Program::Cell;
  using State = typename Program::State;
  static constexpr int kElements = kAccess == Access::kElement ? 1 : 4;  // in one access
  static constexpr int kCells = kAccess == Access::kQuadAcross ? 4 : 1;
  static constexpr int kBatch = kElements == 1          ? (Program::kColumnParameters > 0 ? 8 : 4)
                                : Program::kInputs == 1 ? 4
                                                        : 2;
  using Accessed = std::array<typename Program::Values, kElements>;
  template <class Value>
  using PerCell = std::array<Value, kCells>;

 public:
  // What the walk comes to in one piece.
  struct Path {
    int cells;
    int items;
    int extent;
    int skew;
    int64_t first_column;
    T* output;  // that goes with the start of the buffers
    int64_t output_step;
    int64_t run_gap;  // by which runs are further apart there
  };

  __device__ CellWalker(const StagedPlan& plan, const Program& program)
      : plan_(plan), walk_(plan.walk), program_(program), stage_(plan) {
    const int lane = threadIdx.x & ((1 << walk_.lane_bits) - 1);
    const auto [crew, team] = walk_.teams.DivMod(threadIdx.x >> walk_.lane_bits);
    member_ = (crew << walk_.lane_bits) + lane;
    first_cell_ = crew < walk_.crews ? team * kCells : kIdle;
    first_start_ = walk_.cell_offsets(team * kCells)[0];
    first_item_ = walk_.items(member_);
    const int share = walk_.lane_bits == 0 && walk_.shuffles != 0 ? threadIdx.x / kWarp : crew;
    first_state_ = (threadIdx.x & walk_.shuffles) == 0 ? share * plan.max_cells : -1;
  }

  // Results go to the first buffer, unless there is a `direct_output`.
  __device__ Path PathThrough(const Piece& piece, int skew, T* direct_output) const {
    const int depth = piece.depth >> walk_.split_shift;
    const bool direct = direct_output != nullptr;
    return {.cells = piece.cells(),
            .items = min(depth, walk_.split_items) * walk_.items_inside_split,
            .extent = walk_.steps_along_split ? depth : walk_.extent,
            .skew = skew,
            .first_column = piece.position,
            .output = direct ? direct_output + (piece.offset - skew) : stage_.buffer(0),
            .output_step = direct ? walk_.output_step : walk_.buffer_step,
            .run_gap = direct ? plan_.staging.tensor_pitch - plan_.staging.pitch : 0};
  }

  // Merges the piece into the stage's States, or starts them afresh. The whole block must call.
  __device__ void Reduce(const Path& path, bool fresh) const {
#pragma unroll 1
    for (int base = 0; base < path.cells; base += cell_step()) {
      const int cell = base + first_cell_;
      PerCell<State> found;
#pragma unroll
      for (State& state : found) state = Program::Empty();
      if (cell < path.cells && member_ < path.items) found = ReduceStretch(path, cell);
#pragma unroll
      for (State& state : found) {
        state = kCells == 1 ? MergeLanes<Program>(state, walk_.shuffles)
                            : MergeSomeLanes<Program>(state, walk_.shuffles);
      }
      if (cell >= path.cells || first_state_ < 0) continue;
      State* kept = stage_.states() + first_state_ + cell;
      if (!fresh) {
#pragma unroll
        for (int i = 0; i < kCells; ++i) found[i] = Program::Merge(kept[i], found[i]);
      }
#pragma unroll
      for (int i = 0; i < kCells; ++i) kept[i] = found[i];
    }
  }

  // All of a pure reduction, for a thread that owns its slices.
  __device__ void ReduceAndStore(const Path& path, int64_t first_slice) const {
    const int swizzle = threadIdx.x >> walk_.swizzle_shift & walk_.swizzle_mask;
#pragma unroll 1
    for (int slice = threadIdx.x * kCells; slice < path.cells; slice += blockDim.x * kCells) {
      const int start = path.skew + walk_.cell_offsets(slice)[0];
      const auto at = [&](int access) { return start + (access ^ swizzle) * walk_.buffer_step; };
      Stretch stretch(program_, TypicalPivots(at(0)), {});
      const auto take = [&](int access) {
        Accessed values;
        LoadInputs(at(access), values);
        stretch.Add(values);
      };
      int access = 0;
#pragma unroll 1
      for (; access + kBatch <= path.extent; access += kBatch) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) take(access + i);
      }
#pragma unroll
      for (int i = 0; i < kBatch - 1; ++i) {
        if (access + i < path.extent) take(access + i);
      }
      const PerCell<State> states = stretch.Close(path.extent);
#pragma unroll
      for (int i = 0; i < kCells; ++i) program_.Store(first_slice + slice + i, states[i]);
    }
  }

  // Writes the piece, given the stage's totals.
  __device__ void Apply(const Path& path) const {
    const int cells = member_ < path.items ? path.cells : 0;
#pragma unroll 1
    for (int cell = first_cell_; cell < cells; cell += cell_step()) {
      PerCell<decltype(program_.Coefficients({}, {}))> coefficients;
#pragma unroll
      for (int i = 0; i < kCells; ++i) {
        coefficients[i] = program_.Coefficients(stage_.cell(cell + i),
                                                stage_.totals()[plan_.piece_channels.Divide(cell + i)]);
      }
      Walk(path, StartOf(path, cell),
           [&](const Accessed& values, T* to) { Write(coefficients, values, to); });
    }
  }

 private:
  static constexpr int kIdle = 1 << 30;  // the first cell of a thread that has none

  // The Terms of one thread's accesses to its cells.
  class Stretch {
   public:
    __device__ Stretch(const Program& program, const PerCell<Acc>& pivots, const PerCell<Cell>& cells)
        : program_(program), pivots_(pivots), cells_(cells) {
      terms_.fill(NoTerms<Program>());
    }

    __device__ void Add(const Accessed& values) {
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        Accumulate(program_, cells_[i % kCells], pivots_[i % kCells], values[i], terms_[i % kCells]);
      }
    }

    __device__ PerCell<State> Close(int accesses) const {
      PerCell<State> states;
#pragma unroll
      for (int i = 0; i < kCells; ++i)
        states[i] = Program::Close(terms_[i], pivots_[i], accesses * (kElements / kCells));
      return states;
    }

   private:
    const Program& program_;
    PerCell<Acc> pivots_;
    PerCell<Cell> cells_;
    PerCell<typename Program::Terms> terms_;
  };

  __device__ int cell_step() const { return walk_.teams.divisor() * kCells; }

  __device__ int StartOf(const Path& path, int cell) const {
    int start = first_start_;
    if (cell != first_cell_) start = walk_.cell_offsets(cell)[0];
    return path.skew + start;
  }

  // Calls body(what an access finds, where its results go) for this thread's items of one cell, of which
  // there is at least one. Returns how often.
  template <class Body>
  __device__ int Walk(const Path& path, int cell_start, const Body& body) const {
    return WithColumnParameters<T>(program_, [&](const auto& parameters) {
      int count = 0;
      std::array<int, 3> item = first_item_;
#pragma unroll 1
      for (int index = member_;; item = walk_.items(index)) {
        const auto [offset, position, run] = item;
        int at = cell_start + offset;
        T* to = path.output + (at + run * path.run_gap);
        int left = path.extent - position;
        // All of a batch's loads go out before any is used, which the compiler would not dare where the body
        // writes.
        const auto take = [&]<int kCount>() {
          Accessed batch[kCount];
#pragma unroll
          for (int i = 0; i < kCount; ++i, at += walk_.buffer_step) {
            parameters.Load(path.first_column + (at - cell_start), batch[i]);
            LoadInputs(at, batch[i]);
          }
#pragma unroll
          for (int i = 0; i < kCount; ++i, to += path.output_step) body(batch[i], to);
          left -= kCount * walk_.step;
          count += kCount;
        };
#pragma unroll 1
        while (left > (kBatch - 1) * walk_.step) take.template operator()<kBatch>();
#pragma unroll 1
        while (left > 0) take.template operator()<1>();
        if ((index += walk_.crews << walk_.lane_bits) >= path.items) return count;
      }
    });
  }

  __device__ void LoadInputs(int at, Accessed& values) const {
#pragma unroll
    for (int input = 0; input < Program::kInputs; ++input) {
      const auto packet = LoadWide<kElements>(stage_.buffer(input) + at);
#pragma unroll
      for (int i = 0; i < kElements; ++i) values[i][input] = packet[i];
    }
  }

  template <class Coefficients>
  __device__ void Write(const Coefficients& coefficients, const Accessed& values, T* to) const {
    std::array<Acc, kElements> results;
#pragma unroll
    for (int i = 0; i < kElements; ++i) results[i] = program_.Apply(coefficients[i % kCells], values[i]);
    StoreNarrow(results, to);
  }

  __device__ PerCell<Acc> TypicalPivots(int at) const {
    if constexpr (Program::kPivot != Pivot::kTypical) return {};
    PerCell<Acc> pivots = LoadWide<kCells>(stage_.buffer(0) + at);
#pragma unroll
    for (Acc& pivot : pivots) pivot = TypicalPivot(pivot);
    return pivots;
  }

  __device__ PerCell<State> ReduceStretch(const Path& path, int first_cell) const {
    const int start = StartOf(path, first_cell);
    PerCell<Acc> pivots = TypicalPivots(start + first_item_[0]);
    if constexpr (Program::kPivot == Pivot::kLargest) {
      pivots[0] = kBottom<Acc>;
      Walk(path, start, [&](const Accessed& values, T* /*to*/) {
#pragma unroll
        for (int i = 0; i < kElements; ++i) pivots[0] = Max(pivots[0], values[i][0]);
      });
    }
    PerCell<Cell> cells;
#pragma unroll
    for (int i = 0; i < kCells; ++i) cells[i] = stage_.cell(first_cell + i);
    Stretch stretch(program_, pivots, cells);
    return stretch.Close(Walk(path, start, [&](const Accessed& values, T* to) {
      stretch.Add(values);
      if constexpr (Program::kWrites == Writes::kWhileReading) {
        PerCell<decltype(program_.Coefficients({}, {}))> coefficients;
#pragma unroll
        for (int i = 0; i < kCells; ++i) coefficients[i] = program_.Coefficients(cells[i], {});
        Write(coefficients, values, to);
      }
    }));
  }

  const StagedPlan& plan_;
  const CellWalk& walk_;
  const Program& program_;
  Stage<Program, T> stage_;
  int member_;
  int first_cell_;
  int first_start_;  // of that cell in the buffers, without the skew
  std::array<int, 3> first_item_;
  int first_state_;  // of this thread's share, or -1 if another thread of its warp writes that
};

}  // namespace doppio::math
