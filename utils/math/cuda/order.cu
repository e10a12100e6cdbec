#include "doppio/utils/math/order.h"

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>

#include "doppio/utils/math/loops.h"

namespace doppio::math {
namespace {

using Shape = Ranking<CUDAContext>::Shape;

constexpr int64_t kFewRows = 8;

struct NumberColumns {
  FixedDivisor<int64_t> columns;
  int32_t* numbers;

  __device__ void operator()(int64_t i) const {
    numbers[i] = static_cast<int32_t>(columns.DivMod(i).remainder);
  }
};

struct RowStart {
  int columns;

  DOPPIO_INLINE int operator()(int row) const { return row * columns; }
};

// For a few of each row, it is cheaper to go through the row once for each than to sort it.
struct PickSmallest {
  Shape shape;
  const uint64_t* keys;
  int32_t* order;

  static bool Suits(const Shape& shape) {
    constexpr int64_t kMostWanted = 32, kMostColumnsOfFewRows = 16384;
    return shape.key_bits < 64 && shape.wanted <= kMostWanted &&
           (shape.rows > kFewRows || shape.columns <= kMostColumnsOfFewRows);
  }

  __device__ void operator()(int64_t row, Team team) const {
    const uint64_t* own = keys + row * shape.columns;
    Champion<int64_t> last{.score = 1};
    for (int64_t rank = 0; rank < shape.wanted; ++rank) {
      last = team.Best(shape.columns, [&](int64_t i) {
        const Champion<int64_t> candidate{-static_cast<int64_t>(own[i]), i};
        return last.Beats(candidate) ? candidate.score : INT64_MIN;
      });
      order[row * shape.columns + rank] = static_cast<int32_t>(last.index);
    }
  }
};

// The spare memory of a Ranking: the sorted keys, the columns' numbers, and then what CUB needs.
size_t BytesBeforeCub(const Shape& shape) {
  return RoundUp<size_t>(shape.rows * shape.columns * (sizeof(uint64_t) + sizeof(int32_t)), 256);
}

// With a null `temporary`, only says how much of that it needs. CUB gives each segment a single block, so a
// few rows are sorted one after the other.
size_t Sort(CUDAContext& context, const Shape& shape, void* temporary, size_t bytes, const uint64_t* keys,
            uint64_t* sorted, const int32_t* numbers, int32_t* order) {
  const auto columns = static_cast<int>(shape.columns);
  if (shape.rows > kFewRows) {
    const auto starts = thrust::make_transform_iterator(thrust::counting_iterator<int>(0), RowStart{columns});
    CheckCuda(cub::DeviceSegmentedRadixSort::SortPairs(temporary, bytes, keys, sorted, numbers, order,
                                                       shape.rows * columns, shape.rows, starts, starts + 1,
                                                       0, shape.key_bits, context.stream()));
    return bytes;
  }
  for (int64_t start = 0; start < (temporary != nullptr ? shape.rows * columns : 1);
       start += std::max(columns, 1)) {
    CheckCuda(cub::DeviceRadixSort::SortPairs(temporary, bytes, keys + start, sorted + start, numbers + start,
                                              order + start, columns, 0, shape.key_bits, context.stream()));
  }
  return bytes;
}

}  // namespace

template <class Context>
RunningSums<Context>::RunningSums(Context& context, Scratch& scratch, int64_t count)
    : context_(context), count_(count), sums_(scratch.Take<int64_t>(count + 1)) {
  CheckCuda(cub::DeviceScan::InclusiveSum(nullptr, spare_bytes_, sums_, sums_, count, context.stream()));
  spare_ = scratch.Take<char>(spare_bytes_);
}

template <class Context>
void RunningSums<Context>::Run() const {
  size_t bytes = spare_bytes_;
  CheckCuda(cudaMemsetAsync(sums_, 0, sizeof(int64_t), context_.stream()));
  CheckCuda(cub::DeviceScan::InclusiveSum(spare_, bytes, values(), values(), count_, context_.stream()));
}

template <class Context>
Ranking<Context>::Ranking(Context& context, Scratch& scratch, const Shape& shape)
    : context_(context),
      shape_(shape),
      keys_(scratch.Take<uint64_t>(Product({shape.rows, shape.columns}))),
      order_(scratch.Take<int32_t>(shape.rows * shape.columns)) {
  Enforce(shape.rows * shape.columns <= INT32_MAX, "it can sort at most {} values on a GPU, not {}",
          INT32_MAX, shape.rows * shape.columns);
  if (PickSmallest::Suits(shape)) return;
  spare_bytes_ = Sort(context, shape, nullptr, 0, nullptr, nullptr, nullptr, nullptr);
  spare_ = scratch.Take<char>(BytesBeforeCub(shape) + spare_bytes_);
}

template <class Context>
void Ranking<Context>::Run() const {
  const int64_t count = shape_.rows * shape_.columns;
  if (count == 0 || shape_.wanted == 0) return;
  if (PickSmallest::Suits(shape_))
    return ForEachTeam(context_, shape_.rows, shape_.columns, PickSmallest{shape_, keys_, order_});
  auto* sorted = static_cast<uint64_t*>(spare_);
  auto* numbers = reinterpret_cast<int32_t*>(sorted + count);
  ForEach(context_, count, NumberColumns{FixedDivisor<int64_t>(shape_.columns), numbers});
  Sort(context_, shape_, static_cast<char*>(spare_) + BytesBeforeCub(shape_), spare_bytes_, keys_, sorted,
       numbers, order_);
}

template class RunningSums<CUDAContext>;
template class Ranking<CUDAContext>;

}  // namespace doppio::math
