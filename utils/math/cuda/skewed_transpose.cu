// The axes that are innermost in x make the columns of a matrix, and those innermost in y its rows. A block
// transposes a tile of that. Each column of the tile starts a little earlier, where its run in y meets a
// sector, so that blocks write whole sectors 16 bytes at a time.
#include <numeric>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/cuda/async_copy.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/packet.cuh"
#include "doppio/utils/math/cuda/skewed_transpose.h"
#include "doppio/utils/math/cuda/tuning.h"

namespace doppio::math {
namespace {

constexpr int kRunBytes = 256;                // of a tile, on both sides
constexpr int kLanes = kRunBytes / kGranule;  // to a run
constexpr int kPitch = kRunBytes + kSector;   // a staged row is aligned within its sectors as it is in x

struct SkewedPlan {
  Indexer<int, int64_t, 1> rows;     // to x
  Indexer<int, int64_t, 1> columns;  // to y
  Indexer<int, int64_t, 4> tiles;    // to its matrix in x and in y, its first column and its first row
  int tile_rows;
  int tile_columns;
  int most_skew;
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    SkewedKernel(const __grid_constant__ SkewedPlan plan, const T* x, T* y) {
  constexpr int kStep = kPerGranule<T>;
  constexpr int kPerSector = kSector / sizeof(T);
  // Lanes read rows that are kStep apart, and this spreads them over the banks.
  const auto staged = [](unsigned byte) {
    return reinterpret_cast<T*>(DynamicShared() + (byte ^ (byte / (2 * kStep) & 7 * kGranule)));
  };
  const auto tile = plan.tiles(blockIdx.x);
  const auto first_column = static_cast<int>(tile[2]);
  const auto first_row = static_cast<int>(tile[3]);
  const int columns = min(plan.tile_columns, plan.columns.count() - first_column);
  // From here on rows count from the first, so those that the skew adds are negative.
  const int begin = max(-plan.most_skew, -first_row);
  const int end = min(plan.tile_rows, plan.rows.count() - first_row);
  __shared__ uint8_t all_leads[kPerSector + kLanes * kStep];
  uint8_t* leads = all_leads + kPerSector;  // the bytes before each staged row
  AwaitPreviousKernel();

  x += tile[0] + first_column;
#pragma unroll 2
  for (unsigned index = threadIdx.x; index < (end - begin) * (kLanes + 1); index += kThreads) {
    const int row = begin + index / (kLanes + 1);
    const char* run = reinterpret_cast<const char*>(x + plan.rows(first_row + row)[0]);
    const int lead = reinterpret_cast<uintptr_t>(run) % kSector;
    const int byte = index % (kLanes + 1) * kGranule - lead % kGranule;
    if (byte <= 0) leads[row] = lead;
    if (byte < columns * int{sizeof(T)})
      CopyGranuleAsync(staged((row + plan.most_skew) * kPitch + lead + byte), run + byte);
  }
  AwaitGranules();

  y += tile[1] + first_row;
  int row = INT32_MIN;
  int starts[kStep];  // of the staged rows from `row` on
#pragma unroll 1
  for (int column = threadIdx.x / kLanes; column < columns; column += kThreads / kLanes) {
    T* run = y + plan.columns(first_column + column)[0];
    const int skew = reinterpret_cast<uintptr_t>(run) % kSector / sizeof(T);
    // Unless the columns have several axes, all of this thread's have the same skew.
    if (const int wanted = threadIdx.x % kLanes * kStep - skew; row != wanted) {
      row = wanted;
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        const int existing = min(max(row + i, begin), end - 1);
        starts[i] = (existing + plan.most_skew) * kPitch + leads[existing];
      }
    }
    if (row + skew >= plan.tile_rows) continue;
    Packet<T, kStep> packet;
#pragma unroll
    for (int i = 0; i < kStep; ++i) packet.values[i] = *staged(starts[i] + column * sizeof(T));
    if (row >= begin && row + kStep <= end) {
      StorePacket(packet, run + row);
    } else {
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        if (row + i >= begin && row + i < end) run[row + i] = packet.values[i];
      }
    }
  }
}

class Planner {
 public:
  explicit Planner(const Permutation& permutation)
      : axes_(permutation.axes),
        bytes_(permutation.element_bytes),
        sector_(static_cast<int>(kSector / bytes_)),
        taken_(axes_.size()) {
    // The shorter side takes its next axis, unless the other has that already.
    const SmallVector<int, 6> x_order = permutation.InputOrder();
    const auto may_take = [&](int size, size_t axis) {
      return !taken_[axis] && size * axes_[axis].size <= INT32_MAX / 2;
    };
    for (size_t in_x = 0, in_y = 0;;) {
      const bool columns_may = in_x < axes_.size() && may_take(plan_.columns.count(), x_order[in_x]);
      const bool rows_may = in_y < axes_.size() && may_take(plan_.rows.count(), in_y);
      if (columns_may && (!rows_may || plan_.columns.count() < plan_.rows.count())) {
        const Permutation::Axis& axis = Take(x_order[in_x++]);
        plan_.columns.Push(axis.size, {axis.y_stride});
      } else if (rows_may) {
        const Permutation::Axis& axis = Take(in_y++);
        plan_.rows.Push(axis.size, {axis.x_stride});
      } else {
        break;
      }
    }
  }

  bool HasLongRuns() const { return std::min(plan_.columns.count(), plan_.rows.count()) * bytes_ >= kLine; }

  template <class T>
  void Run(CUDAContext& context, const void* x, void* y) {
    plan_.most_skew = sector_ - std::gcd(plan_.rows.count(), sector_);
    const auto even_tile = [&](int size) {
      return static_cast<int>(RoundUp(EvenPiece(size, kRunBytes / bytes_), sector_));
    };
    plan_.tile_columns = even_tile(plan_.columns.count());
    plan_.tile_rows = even_tile(plan_.rows.count() + plan_.most_skew);

    // Blocks follow y. But where a few of them share each run of x, they go together, while the cache has it.
    const int across = CeilDiv(plan_.columns.count(), plan_.tile_columns);
    const int down = CeilDiv(plan_.rows.count() + plan_.most_skew, plan_.tile_rows);
    const bool across_first = across <= 8;
    if (across_first) plan_.tiles.Push(across, {0, 0, plan_.tile_columns, 0});
    plan_.tiles.Push(down, {0, 0, 0, plan_.tile_rows});
    if (!across_first) plan_.tiles.Push(across, {0, 0, plan_.tile_columns, 0});
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (!taken_[axis])
        plan_.tiles.Push(axes_[axis].size, {axes_[axis].x_stride, axes_[axis].y_stride, 0, 0});
    }
    const Grid grid = {plan_.tiles.count(), RoundUp((plan_.most_skew + plan_.tile_rows) * kPitch, kLine)};
    Launch(context, SkewedKernel<T>, grid, plan_, static_cast<const T*>(x), static_cast<T*>(y));
  }

 private:
  const Permutation::Axis& Take(size_t axis) {
    taken_[axis] = true;
    return axes_[axis];
  }

  ArrayRef<Permutation::Axis> axes_;
  int64_t bytes_;
  int sector_;                  // in elements
  SmallVector<bool, 6> taken_;  // by a side
  SkewedPlan plan_{};
};

}  // namespace

bool TrySkewedTranspose(CUDAContext& context, const Permutation& permutation, const void* x, void* y) {
  const int64_t bytes = permutation.elements() * permutation.element_bytes;
  if (permutation.element_bytes == kGranule ||
      bytes <= tuning::kSmallBytes * context.traits().multiprocessors)
    return false;
  Planner planner(permutation);
  if (!planner.HasLongRuns()) return false;
  DispatchBits(permutation.element_bytes, [&]<class T>() {
    if constexpr (sizeof(T) < kGranule) planner.Run<T>(context, x, y);
  });
  return true;
}

}  // namespace doppio::math
