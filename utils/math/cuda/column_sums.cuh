// Sums a program's ColumnTerms down the staged rows. A block sees the same columns of every tile that it
// takes, so it alone adds to its sums.
#pragma once

#include "doppio/utils/math/cuda/cell_walker.cuh"

namespace doppio::math {

template <class Program, class T, int kElements>
class ColumnSums {
  using Acc = typename Program::Acc;

 public:
  // They end up in `row` of the streams' column sums, and wait in shared memory if they are `on_chip`.
  __device__ ColumnSums(const StagedPlan& plan, const SliceStreams<Program>& streams, int row, bool on_chip)
      : plan_(plan), streams_(streams), stage_(plan), row_(row), on_chip_(on_chip) {}

  // The whole block must call, and is synchronised on return.
  __device__ void Add(const Piece& piece, int skew, bool first, bool last) const {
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
        kept[which] = (on_chip_ ? OfCrew(which, crew) : InRow(which, piece)) + column;
        if (!first) sums[which] = LoadWide<kElements>(kept[which]);
      }
#pragma unroll 1
      for (int slice = crew; slice < piece.slices; slice += plan_.column_crews) {
        const int at = skew + slice * columns + column;
        const auto dy = LoadWide<kElements>(stage_.buffer(0) + at);
        const auto x = LoadWide<kElements>(stage_.buffer(1) + at);
#pragma unroll
        for (int i = 0; i < kElements; ++i) {
          const auto terms = Program::ColumnTerms(stage_.cell(slice), dy[i], x[i]);
#pragma unroll
          for (int which = 0; which < Program::kColumnSums; ++which) sums[which][i] += terms[which];
        }
      }
#pragma unroll
      for (int which = 0; which < Program::kColumnSums; ++which) StoreNarrow(sums[which], kept[which]);
    }
    __syncthreads();
    if (last && on_chip_) Flush(piece, columns);
  }

 private:
  __device__ Acc* OfCrew(int which, int crew) const {
    return stage_.column_sums() +
           (which * plan_.column_crews + crew) * (plan_.column_accesses.divisor() * kElements);
  }
  __device__ Acc* InRow(int which, const Piece& piece) const {
    return streams_.column_sums[which] + row_ * plan_.columns + piece.position;
  }

  __device__ void Flush(const Piece& piece, int columns) const {
#pragma unroll
    for (int which = 0; which < Program::kColumnSums; ++which) {
#pragma unroll 1
      for (int column = threadIdx.x; column < columns; column += blockDim.x) {
        Acc sum = 0;
        for (int crew = 0; crew < plan_.column_crews; ++crew) sum += OfCrew(which, crew)[column];
        InRow(which, piece)[column] = sum;
      }
    }
  }

  const StagedPlan& plan_;
  const SliceStreams<Program>& streams_;
  Stage<Program, T> stage_;
  int row_;
  bool on_chip_;
};

}  // namespace doppio::math
