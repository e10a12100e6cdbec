// A block stages a box of the tensor that has long runs both in x and in y, and writes it out in y's order.
// Every box is full: the last along an axis steps back and overlaps its neighbour, so nothing needs a bounds
// check.
#include <algorithm>
#include <bit>
#include <numeric>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/cuda/async_copy.cuh"
#include "doppio/utils/math/cuda/launch.cuh"
#include "doppio/utils/math/cuda/packet.cuh"
#include "doppio/utils/math/cuda/skewed_transpose.h"
#include "doppio/utils/math/cuda/tuning.h"
#include "doppio/utils/math/prefetch.h"
#include "doppio/utils/math/transpose_tiles.h"

namespace doppio::math {
namespace {

constexpr int kMostInPacket = 4;

template <class Offset>
struct TilePlan {
  // An axis that the box holds only part of. There are at most two.
  struct Cut {
    Offset last_start = 0;
    Offset x_stride = 0;
    Offset y_stride = 0;
  };
  Indexer<int, Offset, 4> tiles;  // to x, to y, and along each cut
  std::array<Cut, 2> cuts;

  int run = 1;  // contiguous in x
  FixedDivisor<int> granules;
  Indexer<int, Offset, 2> runs;  // to x and to the buffer

  // Spreads the runs over the banks: granule g of the buffer lies at g ^ (g >> swizzle_shift & swizzle_mask).
  int swizzle_shift = 0;
  int swizzle_mask = 0;

  // A thread takes an item apart once, and then steps along one axis.
  Indexer<int, Offset, 3> items;  // to y, to the buffer, and along that axis
  int steps_end = 1;
  int step = 1;
  Offset y_step = 0;
  int staged_step = 0;
  std::array<int, kMostInPacket> packet{};  // where the elements of a packet are, from its first
};

template <class T, int kPacket, class Offset>
__global__ void __launch_bounds__(kThreads) TransposeKernel(const __grid_constant__ TilePlan<Offset> plan,
                                                            const T* __restrict__ x, T* __restrict__ y) {
  constexpr int kStep = kPerGranule<T>;
  const auto staged = [&](int index) {
    const int byte = index * sizeof(T);
    return reinterpret_cast<T*>(DynamicShared() +
                                (byte ^ (byte >> plan.swizzle_shift & plan.swizzle_mask * kGranule)));
  };
  const auto tile = plan.tiles(blockIdx.x);
  Offset x_offset = tile[0];
  Offset y_offset = tile[1];
#pragma unroll
  for (int index = 0; index < 2; ++index) {
    const Offset excess = std::max<Offset>(tile[2 + index] - plan.cuts[index].last_start, 0);
    x_offset -= excess * plan.cuts[index].x_stride;
    y_offset -= excess * plan.cuts[index].y_stride;
  }
  const int skew = x_offset & (2 * kStep - 1);
  x += x_offset;
  y += y_offset;

  const auto for_each_granule = [&](const auto& body) {
#pragma unroll 2
    for (int index = threadIdx.x; index < plan.runs.count() * plan.granules.divisor(); index += kThreads) {
      const auto [run, granule] = plan.granules.DivMod(index);
      const auto [from, to] = plan.runs(run);
      const int start = skew + static_cast<int>(to);
      const int place = granule * kStep - (start & (kStep - 1));
      if (place < plan.run) body(x + (from + place), start + place);
    }
  };
  if (IsSmallGrid()) for_each_granule([](const T* from, int /*to*/) { Prefetch(from); });
  AwaitPreviousKernel();
  for_each_granule([&](const T* from, int to) { CopyGranuleAsync(staged(to), from); });
  AwaitGranules();

#pragma unroll 1
  for (int item = threadIdx.x; item < plan.items.count(); item += kThreads) {
    const auto [y_at, staged_at, first] = plan.items(item);
    T* to = y + y_at;
    int from = skew + static_cast<int>(staged_at);
#pragma unroll(kPacket == 1 ? 4 : 1)
    for (int position = first; position < plan.steps_end; position += plan.step) {
      Packet<T, kPacket> packet;
#pragma unroll
      for (int i = 0; i < kPacket; ++i) packet.values[i] = *staged(from + (i == 0 ? 0 : plan.packet[i]));
      StorePacket(packet, to);
      to += plan.y_step;
      from += plan.staged_step;
    }
  }
}

struct BoxAxis : Permutation::Axis {
  int64_t extent = 1;
  int64_t staged_stride = 0;
};

class Planner {
 public:
  Planner(const Permutation& permutation, const GpuTraits& gpu)
      : bytes_(permutation.element_bytes),
        step_(static_cast<int>(kGranule / bytes_)),
        x_order_(permutation.InputOrder()) {
    for (const Permutation::Axis& axis : permutation.axes) axes_.push_back({axis});
    y_order_.resize(axes_.size());
    std::iota(y_order_.begin(), y_order_.end(), 0);
    const int64_t share = permutation.elements() * bytes_ / gpu.multiprocessors;
    // Where both runs can be as long with small elements as with large ones, that is worth a larger box.
    const bool is_square =
        std::min(axes_[0].size, axes_[x_order_[0]].size) * bytes_ >= 2 * kLine && x_order_[0] != 0;
    const int64_t most = tuning::kMostTransposeBytes * (bytes_ < 4 && is_square ? 2 : 1);
    ChooseBox(std::clamp<int64_t>(share, tuning::kLeastTransposeBytes, most) / bytes_);
  }

  // Whether the box's runs in y are whole sectors, or so long that their ends do not matter.
  bool WritesWell() {
    const int64_t innermost = axes_[0].size * bytes_;
    return (innermost >= kLine && innermost % kSector == 0) || RunOf(y_order_).first * bytes_ >= 8 * kLine;
  }

  template <class T, class Offset>
  void Run(CUDAContext& context, const void* x, void* y) {
    TilePlan<Offset> plan;
    PlanTiles(plan);
    const int shared_bytes = PlanLoads(plan);
    const bool packets = PlanStores(plan);
    Launch(context,
           packets ? TransposeKernel<T, std::min(kPerGranule<T>, kMostInPacket), Offset>
                   : TransposeKernel<T, 1, Offset>,
           {.blocks = plan.tiles.count(), .shared_bytes = shared_bytes}, plan, static_cast<const T*>(x),
           static_cast<T*>(y));
  }

 private:
  // The contiguous elements of the box in one of the two orders, and the axis that would make them more.
  std::pair<int64_t, BoxAxis*> RunOf(ArrayRef<int> order) {
    int64_t run = 1;
    for (const int index : order) {
      run *= axes_[index].extent;
      if (axes_[index].extent < axes_[index].size) return {run, &axes_[index]};
    }
    return {run, nullptr};
  }

  // Doubles the shorter of the two runs for as long as there is room.
  void ChooseBox(int64_t capacity) {
    // Where runs of y start within a sector, both neighbours write part of it, so those runs count for less.
    const bool y_is_aligned =
        axes_[x_order_[0]].y_stride * bytes_ % kSector == 0 || axes_[x_order_[0]].y_stride * bytes_ < kLine;
    for (int64_t volume = 1; 3 * volume <= 2 * capacity;) {
      const auto [x_run, x_axis] = RunOf(x_order_);
      const auto [y_run, y_axis] = RunOf(y_order_);
      BoxAxis* axis = x_run * (y_is_aligned ? 1 : 2) < y_run ? x_axis : y_axis;
      if (axis == nullptr) break;
      volume /= axis->extent;
      axis->extent = axis->size <= 7 * axis->extent / 2 ? axis->size : 2 * axis->extent;
      volume *= axis->extent;
    }
    // Even pieces overlap least. Runs of whole sectors are worth a little more overlap.
    for (BoxAxis& axis : axes_) {
      const int64_t sector = kSector / std::min<int64_t>(bytes_, kSector);
      const int64_t unit =
          std::max(sector / std::gcd(axis.x_stride, sector), sector / std::gcd(axis.y_stride, sector));
      const int64_t even = EvenPiece(axis.size, axis.extent);
      axis.extent = std::min(RoundUp(even, std::gcd(axis.size, unit)), axis.extent);
    }
  }

  template <class Offset>
  void PlanTiles(TilePlan<Offset>& plan) const {
    int cuts = 0;
    // Blocks follow y. But where a few of them share each run of x, they go together, while the cache has it.
    SmallVector<int, 6> order = y_order_;
    std::stable_partition(order.begin(), order.end(), [&](int index) {
      return axes_[index].extent > 1 && axes_[index].size <= 8 * axes_[index].extent;
    });
    for (const int index : order) {
      const BoxAxis& axis = axes_[index];
      std::array<int64_t, 4> strides = {axis.extent * axis.x_stride, axis.extent * axis.y_stride, 0, 0};
      if (axis.size % axis.extent != 0) {
        plan.cuts.at(cuts) = {static_cast<Offset>(axis.size - axis.extent),
                              static_cast<Offset>(axis.x_stride), static_cast<Offset>(axis.y_stride)};
        strides[2 + cuts++] = axis.extent;
      }
      plan.tiles.Push(CeilDiv(axis.size, axis.extent), strides);
    }
  }

  // Returns the size of the buffer. Its strides equal x's modulo a sector, which copies need to be fast.
  template <class Offset>
  int PlanLoads(TilePlan<Offset>& plan) {
    const auto [run, last_in_run] = RunOf(x_order_);
    bool aligned = run % step_ == 0 &&
                   (last_in_run == nullptr || last_in_run->size * last_in_run->x_stride % step_ == 0);
    plan.run = static_cast<int>(run);
    plan.granules = FixedDivisor<int>(CeilDiv(plan.run + (aligned ? 0 : step_ - 1), step_));
    int64_t span = int64_t{plan.granules.divisor()} * step_;
    for (const int index : x_order_) {
      BoxAxis& axis = axes_[index];
      if (axis.x_stride < run) {
        axis.staged_stride = axis.x_stride;
      } else if (axis.extent > 1) {
        axis.staged_stride =
            RoundUp(span, step_) + ((axis.x_stride - RoundUp(span, step_)) & (2 * step_ - 1));
        span += (axis.extent - 1) * axis.staged_stride + (aligned ? 0 : step_);
        plan.runs.Push(axis.extent, {axis.x_stride, axis.staged_stride});
      }
    }
    return static_cast<int>(RoundUp((span + 2 * step_) * bytes_, 8 * kGranule));
  }

  // Takes a packet out of the box's innermost axes, if it makes a box of its own that is aligned in every
  // tile.
  bool TakePacket(SmallVector<BoxAxis, 6>& box, std::array<int, kMostInPacket>& packet) const {
    SmallVector<BoxAxis, 6> rest = box;
    const int wanted = std::min(step_, kMostInPacket);
    int taken = 1;
    for (BoxAxis& axis : rest) {
      const auto count = static_cast<int>(std::min<int64_t>(wanted / taken, axis.size));
      if (wanted / taken % count != 0 || axis.size % count != 0 || axis.extent % count != 0) return false;
      for (int i = taken; i < taken * count; ++i)
        packet[i] = packet[i - taken] + static_cast<int>(axis.staged_stride);
      taken *= count;
      axis.extent /= count;
      axis.y_stride *= count;
      axis.staged_stride *= count;
    }
    if (taken == wanted) box = rest;
    return taken == wanted;
  }

  template <class Offset>
  bool PlanStores(TilePlan<Offset>& plan) const {
    SmallVector<BoxAxis, 6> box = axes_;
    const bool packets = TakePacket(box, plan.packet);
    int64_t volume = 1;
    for (const BoxAxis& axis : box) volume *= axis.extent;
    const int64_t steps = std::clamp<int64_t>(volume / kThreads, 1, 8);

    // Step along the outermost long axis that still leaves a warp its contiguous stores.
    BoxAxis* stepped = nullptr;
    int64_t inside = 1;
    int64_t lane_stride = 0;
    for (BoxAxis& axis : box) {
      if (axis.extent == 1) continue;
      const bool harmless = inside * CeilDiv(axis.extent, steps) >= kWarp || inside * axis.extent == volume;
      if (harmless && (stepped == nullptr || axis.extent >= std::min(stepped->extent, steps)))
        stepped = &axis;
      if (inside < 8) lane_stride = std::max(lane_stride, axis.staged_stride * bytes_);
      inside *= axis.extent;
    }
    for (const BoxAxis& axis : box) {
      if (&axis == stepped) {
        plan.steps_end = static_cast<int>(axis.extent);
        plan.step = static_cast<int>(CeilDiv(axis.extent, steps));
        plan.y_step = static_cast<Offset>(plan.step * axis.y_stride);
        plan.staged_step = static_cast<int>(plan.step * axis.staged_stride);
      }
      plan.items.Push(&axis == stepped ? plan.step : axis.extent,
                      {axis.y_stride, axis.staged_stride, &axis == stepped});
    }
    if (lane_stride >= 4 * kGranule && lane_stride % (2 * kGranule) == 0) {
      plan.swizzle_shift = std::max<int>(std::countr_zero<uint64_t>(lane_stride / kGranule), 3);
      plan.swizzle_mask = 7;
    }
    return packets;
  }

  int64_t bytes_;
  int step_;                      // elements in a granule
  SmallVector<BoxAxis, 6> axes_;  // in y's order
  SmallVector<int, 6> x_order_;
  SmallVector<int, 6> y_order_;
};

}  // namespace

void TransposeTiles(CUDAContext& context, const Permutation& permutation, const void* x, void* y) {
  Planner planner(permutation, context.traits());
  if (!planner.WritesWell() && TrySkewedTranspose(context, permutation, x, y)) return;
  DispatchBits(permutation.element_bytes, [&]<class T>() {
    if (permutation.elements() < INT32_MAX / 2) return planner.Run<T, int>(context, x, y);
    planner.Run<T, int64_t>(context, x, y);
  });
}

}  // namespace doppio::math
