// The GPU's half of math/functors.h.
#pragma once

#include <tuple>
#include <utility>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/broadcast_layout.h"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/packet.cuh"
#include "doppio/utils/math/prefetch.h"
#include "doppio/utils/span.h"

namespace doppio::math {

__device__ inline int64_t ThreadIndex() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class Functor>
__global__ void __launch_bounds__(kThreads)
    ForEachKernel(int64_t count, const __grid_constant__ Functor functor) {
  AwaitPreviousKernel();
  if (ThreadIndex() < count) functor(ThreadIndex());
}

template <class Functor>
void ForEach(CUDAContext& context, int64_t count, const Functor& functor) {
  Launch(context, ForEachKernel<Functor>, {CeilDiv(count, kThreads)}, count, functor);
}

// 32 bytes in flight from each thread hide the latency.
template <class Word>
inline constexpr int kGatheredPerThread = std::min<int>(32 / sizeof(Word), 16);

// A block asks once where each of its rows comes from, and then copies word by word. y is equal bands, and
// neighbouring blocks take the same place in each.
template <class Word, class Functor>
__global__ void __launch_bounds__(kThreads)
    GatherKernel(FixedDivisor<int> bands, int64_t band_words, FixedDivisor<int64_t> row_words,
                 FixedDivisor<int> short_row_words, const __grid_constant__ Functor source_row,
                 const Word* __restrict__ x, Word* __restrict__ y) {
  constexpr int kCount = kGatheredPerThread<Word>;
  const auto [place, band] = bands.DivMod(blockIdx.x);
  const int64_t begin = (CeilDiv(band * band_words, kThreads * kCount) + place) * (kThreads * kCount);
  if (begin >= (band + 1) * band_words) return;
  const auto count =
      static_cast<int>(std::min<int64_t>(bands.divisor() * band_words - begin, kThreads * kCount));
  const auto [first_row, first_column] = row_words.DivMod(begin);
  // Which of its rows a word is in. Rows longer than a block count as if they were no longer.
  const auto lead = static_cast<int>(
      std::max<int64_t>(short_row_words.divisor() - (row_words.divisor() - first_column), 0));
  const auto row_of = [&](int word) { return short_row_words.Divide(lead + word); };
  auto* origins =
      reinterpret_cast<int64_t*>(DynamicShared());  // of each row: where the block's word 0 would be in x
  if constexpr (requires { source_row.Prefetch(first_row); }) {
    if (IsSmallGrid()) {
      for (int row = threadIdx.x; row <= row_of(count - 1); row += kThreads)
        source_row.Prefetch(first_row + row);
#pragma unroll
      for (int i = 0; i < kCount; ++i) Prefetch(x + begin + min(threadIdx.x + i * kThreads, count - 1));
    }
  }
  AwaitPreviousKernel();
  for (int row = threadIdx.x; row <= row_of(count - 1); row += kThreads) {
    origins[row] =
        (std::max<int64_t>(source_row(first_row + row), 0) - row) * row_words.divisor() + first_column;
  }
  __syncthreads();
  Word values[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int word = min(threadIdx.x + i * kThreads, count - 1);
    values[i] = x[origins[row_of(word)] + word];
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (threadIdx.x + i * kThreads < count) y[begin + threadIdx.x + i * kThreads] = values[i];
  }
}

template <class Functor>
void GatherRows(CUDAContext& context, int64_t rows, int64_t row_bytes, const Functor& source_row,
                const void* x, void* y) {
  if (rows == 0 || row_bytes == 0) return;
  int64_t period = 0;
  if constexpr (requires { source_row.period(); }) period = source_row.period();
  DispatchBits(row_bytes & -row_bytes, [&]<class Word>() {
    constexpr int kPerBlock = kThreads * kGatheredPerThread<Word>;
    const int64_t row_words = row_bytes / sizeof(Word);
    const auto short_row_words = static_cast<int>(std::min<int64_t>(row_words, kPerBlock));
    // Short rows share sectors. With a band for each period, all who need a sector come while it is cached.
    const bool in_bands = row_bytes < kLine && period * row_words >= 4 * kPerBlock;
    const int bands = in_bands ? static_cast<int>(rows / period) : 1;
    const int64_t band_words = rows / bands * row_words;
    const Grid grid = {bands * CeilDiv(band_words, kPerBlock),
                       (kPerBlock / short_row_words + 2) * int{sizeof(int64_t)}};
    Launch(context, GatherKernel<Word, Functor>, grid, FixedDivisor<int>(bands), band_words,
           FixedDivisor<int64_t>(row_words), FixedDivisor<int>(short_row_words), source_row,
           static_cast<const Word*>(x), static_cast<Word*>(y));
  });
}

// The output is rows of `row` elements. Along a row, each input is contiguous or constant.
template <int kInputs>
struct MapPlan {
  int count;
  FixedDivisor<int> row;
  Indexer<int, int, kInputs> row_offsets;
  std::array<bool, kInputs> constant;
  std::array<bool, kInputs> dense;
  bool all_dense;
  bool rows_are_packets;  // so that an input which is contiguous along rows is aligned too
  bool use_packets;
  bool by_quads;  // the first input is dense, the others are constant along rows, and rows are whole quads
};

template <class Functor, class Out, class... Ins>
class MapKernel {
 public:
  static constexpr int kInputs = sizeof...(Ins);
  // Inputs that are wider than this, like the float parameters of half-type data, are not loaded ahead.
  static constexpr size_t kWidest =
      std::max(sizeof(Out), sizeof(std::tuple_element_t<0, std::tuple<Ins...>>));
  static constexpr std::array<bool, kInputs> kMayBeDense = {sizeof(Ins) <= kWidest...};
  static constexpr int kPacket = kGranule / kWidest;
  static constexpr int kPacketsPerThread = 2;
  static constexpr int kPerBlock = kThreads * kPacket * kPacketsPerThread;

  MapPlan<kInputs> plan;
  Functor functor;
  Out* y;
  std::array<const void*, kInputs> x;

  template <size_t... kIndex>
  __device__ void Run(std::index_sequence<kIndex...> /*inputs*/) const {
    const int begin = blockIdx.x * kPerBlock;
#pragma unroll 1
    for (int packet = 0; IsSmallGrid() && packet < kPacketsPerThread; ++packet) {
      const auto [row, column] = plan.row.DivMod(min(IndexOf(begin, packet), plan.count - 1));
      const auto offsets = plan.row_offsets(row);
      (Prefetch(Element<Ins>(kIndex, offsets, column)), ...);
    }
    AwaitPreviousKernel();
    if (!plan.use_packets || plan.count - begin < kPerBlock) {
#pragma unroll 4
      for (int i = begin + threadIdx.x; i < min(plan.count, begin + kPerBlock); i += kThreads) {
        const auto [row, column] = plan.row.DivMod(i);
        const auto offsets = plan.row_offsets(row);
        const std::array<Wide<Out>, 1> result = {static_cast<Wide<Out>>(
            functor(static_cast<Wide<Ins>>(*Element<Ins>(kIndex, offsets, column))...))};
        StoreNarrow(result, y + i);
      }
      return;
    }
    std::tuple<Packet<Ins, kPacket>...> dense[kPacketsPerThread];
#pragma unroll
    for (int packet = 0; packet < kPacketsPerThread; ++packet) {
      ((IsDense<Ins>(kIndex) && (std::get<kIndex>(dense[packet]) = LoadPacket<kPacket>(
                                     static_cast<const Ins*>(x[kIndex]) + IndexOf(begin, packet)),
                                 true)),
       ...);
    }
#pragma unroll
    for (int packet = 0; packet < kPacketsPerThread; ++packet) {
      if constexpr (kInputs > 1 && kPacket >= 4) {
        if (plan.by_quads) {
          StoreNarrow(ComputeByQuads<Ins...>(IndexOf(begin, packet), std::get<0>(dense[packet]),
                                             std::make_index_sequence<kInputs - 1>()),
                      y + IndexOf(begin, packet));
          continue;
        }
      }
      const Place place = plan.all_dense ? Place{} : PlaceOf(IndexOf(begin, packet));
      StoreNarrow(Compute((IsDense<Ins>(kIndex) ? Widen(std::get<kIndex>(dense[packet]))
                                                : Broadcast<Ins>(kIndex, place))...),
                  y + IndexOf(begin, packet));
    }
  }

 private:
  __device__ static int IndexOf(int begin, int packet) {
    return begin + (packet * kThreads + threadIdx.x) * kPacket;
  }

  template <class In>
  __device__ bool IsDense(int input) const {
    return sizeof(In) <= kWidest && plan.dense[input];
  }

  template <class In>
  __device__ const In* Element(int input, const std::array<int, kInputs>& row, int column) const {
    return static_cast<const In*>(x[input]) + (row[input] + (plan.constant[input] ? 0 : column));
  }

  // A packet lies in one row, or goes on in the next after `in_row` elements.
  struct Place {
    int column;
    int in_row;
    std::array<int, kInputs> row;
    std::array<int, kInputs> next_row;
  };

  __device__ Place PlaceOf(int index) const {
    const auto [row, column] = plan.row.DivMod(index);
    Place place = {column, plan.row.divisor() - column, plan.row_offsets(row)};
    place.next_row = place.in_row < kPacket ? plan.row_offsets(row + 1) : place.row;
    return place;
  }

  template <class In>
  __device__ std::array<Wide<In>, kPacket> Broadcast(int input, const Place& place) const {
    const In* row = static_cast<const In*>(x[input]) + place.row[input];
    const In* next_row = static_cast<const In*>(x[input]) + place.next_row[input];
    if (!plan.constant[input] && plan.rows_are_packets) return LoadWide<kPacket>(row + place.column);
    std::array<Wide<In>, kPacket> values;
    if (plan.constant[input]) {
      const Wide<In> here = *row;
      const Wide<In> next = *next_row;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) values[i] = i < place.in_row ? here : next;
    } else {
      row += place.column;
      next_row -= place.in_row;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) values[i] = (i < place.in_row ? row : next_row)[i];
    }
    return values;
  }

  // The usual per-channel case, in which the compiler can see that all but one operand stay the same.
  template <class First, class... Others, size_t... kOther>
  __device__ std::array<Wide<Out>, kPacket> ComputeByQuads(int index, const Packet<First, kPacket>& first,
                                                           std::index_sequence<kOther...> /*others*/) const {
    const auto [row, column] = plan.row.DivMod(index);
    std::tuple<Wide<Others>...> others;
    std::array<Wide<Out>, kPacket> results;
#pragma unroll
    for (int quad = 0, next = row; quad < kPacket; quad += 4) {
      if (quad == 0 || column + quad == (next - row) * plan.row.divisor()) {
        const auto offsets = plan.row_offsets(next++);
        others = {static_cast<const Others*>(x[kOther + 1])[offsets[kOther + 1]]...};
      }
#pragma unroll
      for (int i = quad; i < quad + 4; ++i) results[i] = functor(first[i], std::get<kOther>(others)...);
    }
    return results;
  }

  __device__ std::array<Wide<Out>, kPacket> Compute(const std::array<Wide<Ins>, kPacket>&... values) const {
    std::array<Wide<Out>, kPacket> results;
#pragma unroll
    for (int i = 0; i < kPacket; ++i) results[i] = functor(values[i]...);
    return results;
  }
};

template <class Kernel>
__global__ void __launch_bounds__(kThreads, Kernel::kInputs <= 3 ? 5 : 4)
    RunMapKernel(const __grid_constant__ Kernel kernel) {
  kernel.Run(std::make_index_sequence<Kernel::kInputs>());
}

template <int kInputs>
MapPlan<kInputs> PlanMap(const BroadcastLayout& layout, int packet, bool aligned,
                         const std::array<bool, kInputs>& may_be_dense) {
  const BroadcastLayout::Axis& row = layout.axes[0];
  MapPlan<kInputs> plan{.count = static_cast<int>(layout.elements()),
                        .row = FixedDivisor<int>(static_cast<int>(row.size)),
                        .all_dense = true,
                        .rows_are_packets = row.size % packet == 0,
                        .use_packets = aligned && row.size >= packet,
                        .by_quads = row.size % 4 == 0};
  for (size_t axis = 1; axis < layout.axes.size(); ++axis) {
    std::array<int64_t, kInputs> strides;
    std::copy_n(layout.axes[axis].strides.begin(), kInputs, strides.begin());
    plan.row_offsets.Push(layout.axes[axis].size, strides);
  }
  for (int input = 0; input < kInputs; ++input) {
    plan.constant[input] = row.strides[input] == 0;
    plan.dense[input] = may_be_dense[input] && layout.IsDense(input, layout.axes.size());
    plan.all_dense &= plan.dense[input];
    plan.by_quads &= input == 0 ? plan.dense[input] : plan.constant[input];
  }
  return plan;
}

template <class Functor, class Out, class... Ins>
void Map(CUDAContext& context, const Functor& functor, Span<Out> y, Span<const Ins>... x) {
  using Kernel = MapKernel<Functor, Out, Ins...>;
  const auto launch = [&](const BroadcastLayout& part, int64_t y_offset, IntArrayRef x_offsets) {
    int input = 0;
    Kernel kernel = {{}, functor, y.data + y_offset, {(x.data + x_offsets[input++])...}};
    uintptr_t bits = reinterpret_cast<uintptr_t>(kernel.y);
    for (input = 0; input < Kernel::kInputs; ++input) {
      if (part.axes[0].strides[input] != 0) bits |= reinterpret_cast<uintptr_t>(kernel.x[input]);
    }
    kernel.plan = PlanMap<Kernel::kInputs>(part, Kernel::kPacket, bits % kGranule == 0, Kernel::kMayBeDense);
    Launch(context, RunMapKernel<Kernel>, {CeilDiv(kernel.plan.count, Kernel::kPerBlock)}, kernel);
  };
  BroadcastLayout(y.dims, {x.dims...}).ForEachPart(int64_t{1} << 30, launch);
}

}  // namespace doppio::math
