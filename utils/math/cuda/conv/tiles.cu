// A convolution as a matrix product, whose left side is gathered from the image on its way to shared memory.
#include <cooperative_groups.h>

#include "doppio/utils/math/cuda/async_copy.cuh"
#include "doppio/utils/math/cuda/conv/warp_product.cuh"
#include "doppio/utils/math/prefetch.h"

namespace doppio::math {
namespace {

struct Job {
  FlatWindow window;
  GpuConv::Operands operands;
  const int* sources;
  int filters;  // of a group, as are the channels and the depth
  int depth;
  int slabs;
  FixedDivisor<int> channels, kernel_width;
  FixedDivisor<int> parts, tiles_across, groups;
  int x_bytes;      // in one access
  bool y_in_fours;  // the epilogue may move four elements at a time
};

// The L2 cache fetches two sectors at a time.
__device__ void PrefetchLine(const void* line) {
  Prefetch(line);
  Prefetch(static_cast<const char*>(line) + 2 * kSector);
}

template <class T, bool kSplit, int kShape>
class Tile {
  static constexpr TileShape kSizes = kTileShapes[kShape];
  static constexpr int kPixels = kSizes.pixels, kFilters = kSizes.filters, kStages = kSizes.stages;
  static constexpr int kDown = kSizes.warps_down, kAcross = kSizes.warps_across, kDeep = kSizes.warps_deep;
  static constexpr int kStageBytes = kSizes.stage_bytes(), kSumsPitch = kSizes.sums_pitch();
  static constexpr int kElements = kGranule / sizeof(T);

  // A thread copies the same granule of every kRowsAtOnce-th row.
  static constexpr int kRowsAtOnce = kThreads / kSlabGranules;
  static constexpr int kRows = kPixels / kRowsAtOnce;

 public:
  __device__ explicit Tile(const Job& job)
      : job_(job), row_(threadIdx.x / kSlabGranules), granule_(threadIdx.x % kSlabGranules) {
    const auto [tile, part] = job.parts.DivMod(blockIdx.x);
    const auto [line, across] = job.tiles_across.DivMod(tile);
    const auto [down, group] = job.groups.DivMod(line);
    part_ = part;
    group_ = group;
    first_pixel_ = down * kPixels;
    first_filter_ = across * kFilters;
    first_slab_ = job.parts.Divide(job.slabs * part);
    slabs_ = job.parts.Divide(job.slabs * (part + 1)) - first_slab_;
#pragma unroll
    for (int r = 0; r < kRows; ++r) corners_[r] = job.window.CornerOf(first_pixel_ + row_ + r * kRowsAtOnce);
  }

  __device__ void Run() {
    // Weights never change, so they set out before the last kernel has ended.
#pragma unroll 1
    for (int slab = 0; slab < min(slabs_, kStages - 1); ++slab) CopyWeights(slab);
    if (IsSmallGrid()) PrefetchWeights();
    AwaitPreviousKernel();
    PrefetchResidual();

    const int warp = threadIdx.x / kWarp;
    const int top = warp % kDown * (kPixels / kDown), left = warp / kDown % kAcross * (kFilters / kAcross);
    const int deep = warp / (kDown * kAcross);
    WarpProduct<T, kSplit, kPixels / kDown, kFilters / kAcross> product;
#pragma unroll 1
    for (int slab = 1 - kStages; slab < slabs_; ++slab) {
      if (slab >= 0) {
        job_.operands.prologue.center != nullptr ? AwaitAndScale(slab) : AwaitCopies<kStages - 2>();
        __syncthreads();
      }
      if (const int next = slab + kStages - 1; next < slabs_) {
        CopyPixels(next);
        if (slab >= 0) CopyWeights(next);
      }
      CloseCopies();
      if (slab < 0) continue;
#pragma unroll
      for (int step = 0; step < kSlabSteps / kDeep; ++step)
        product.Step(Stage(slab) + top * kSlabBytes, Stage(slab) + (kPixels + left) * kSlabBytes,
                     step * kDeep + deep);
    }
    __syncthreads();
    product.Store(Sums() + (deep * kPixels + top) * kSumsPitch + left, kSumsPitch);
    MeetParts();
    job_.y_in_fours ? Finish<4>() : Finish<1>();
    if (job_.parts.divisor() > 1) MeetParts();  // others may still be reading this block's sums
  }

 private:
  __device__ static char* Stage(int slab) { return DynamicShared() + slab % kStages * kStageBytes; }
  __device__ static float* Sums() { return reinterpret_cast<float*>(DynamicShared()); }

  __device__ int DepthAt(int slab) const {
    return ((first_slab_ + slab) * kSlabGranules + granule_) * kElements;
  }

  // Past the last filter, the sums are not used.
  __device__ const char* WeightsOf(int row, int slab) const {
    const int64_t filter = group_ * job_.filters + min(first_filter_ + row, job_.filters - 1);
    return static_cast<const char*>(job_.operands.packed) +
           (filter * job_.slabs + first_slab_ + slab) * kSlabBytes;
  }

  __device__ void CopyWeights(int slab) const {
#pragma unroll
    for (int r = 0; r < kFilters / kRowsAtOnce; ++r) {
      const int row = row_ + r * kRowsAtOnce;
      CopyGranuleAsync(Stage(slab) + Swizzled(kPixels + row, granule_),
                       WeightsOf(row, slab) + granule_ * kGranule);
    }
  }

  __device__ void PrefetchWeights() const {
    for (int slab = kStages - 1 + threadIdx.x / kFilters; slab < slabs_; slab += kThreads / kFilters)
      PrefetchLine(WeightsOf(threadIdx.x % kFilters, slab));
  }

  __device__ void PrefetchResidual() const {
    constexpr int kInLine = kLine / sizeof(T), kLines = CeilDiv(kFilters, kInLine);
    const Pixels<const void> residual = job_.operands.residual;
    for (int index = threadIdx.x; index < kPixels * kLines && residual.data != nullptr && part_ == 0;
         index += kThreads) {
      const int pixel = first_pixel_ + index / kLines, filter = first_filter_ + index % kLines * kInLine;
      if (pixel < job_.window.pixels && filter < job_.filters)
        PrefetchLine(static_cast<const T*>(residual.data) + pixel * residual.pitch + group_ * job_.filters +
                     filter);
    }
  }

  __device__ int ChannelOf(int place_in_group) const {
    const int channel = group_ * job_.channels.divisor() + place_in_group;
    return job_.sources != nullptr ? job_.sources[channel] : channel;
  }

  // Calls body(row, element, from) for runs of the thread's granules; `from` is null where they are zeros.
  template <int kRun, class Body>
  __device__ void ForEachRun(int slab, const Body& body) const {
    const Pixels<const void> x = job_.operands.x;
#pragma unroll
    for (int element = 0; element < kElements; element += kRun) {
      const int depth = DepthAt(slab) + element;
      const auto [tap, place] = job_.channels.DivMod(depth);
      const auto [down, across] = job_.kernel_width.DivMod(tap);
      const T* first = static_cast<const T*>(x.data) + ChannelOf(place);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int pixel = job_.window.PixelAt(corners_[r], down, across);
        body(r, element, pixel >= 0 && depth < job_.depth ? first + pixel * x.pitch : nullptr);
      }
    }
  }

  __device__ T* GranuleOf(int slab, int r) const {
    return reinterpret_cast<T*>(Stage(slab) + Swizzled(row_ + r * kRowsAtOnce, granule_));
  }

  __device__ void CopyPixels(int slab) const {
    const auto copy = [&]<int kBytes>() {
      ForEachRun<kBytes / sizeof(T)>(slab, [&](int r, int element, const T* from) {
        CopyOrZeroAsync<kBytes>(GranuleOf(slab, r) + element, from != nullptr ? from : job_.operands.packed,
                                from != nullptr);
      });
    };
    if (job_.x_bytes == kGranule) return copy.template operator()<kGranule>();
    if (job_.x_bytes >= 4 || sizeof(T) == 4) return copy.template operator()<4>();
    ElementRun<T, kElements> granules[kRows];
    ForEachRun<1>(slab, [&](int r, int element, const T* from) {
      granules[r].values[element] = from != nullptr ? *from : T{};
    });
#pragma unroll
    for (int r = 0; r < kRows; ++r) granules[r].To(GranuleOf(slab, r), 0);
  }

  // A thread applies the prologue to the granules that it has copied itself, so that needs no barrier.
  __device__ void AwaitAndScale(int slab) const {
    const Prologue& prologue = job_.operands.prologue;
    float center[kElements], scale[kElements], shift[kElements];
    const int depth = DepthAt(slab);
    const auto load = [&]<int kRun>() {
#pragma unroll
      for (int element = 0; element < kElements; element += kRun) {
        const int channel = ChannelOf(min(depth + element, job_.depth - kRun));
        const auto take = [&](float* to, const float* from) {
          const auto run = ElementRun<float, kRun>::From(from, channel);
          for (int i = 0; i < kRun; ++i) to[element + i] = run.values[i];
        };
        take(center, prologue.center), take(scale, prologue.scale), take(shift, prologue.shift);
      }
    };
    job_.x_bytes == kGranule ? load.template operator()<4>() : load.template operator()<1>();
    AwaitCopies<kStages - 2>();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      auto granule = ElementRun<T, kElements>::From(GranuleOf(slab, r), 0);
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        const float scaled =
            prologue.limits((static_cast<float>(granule.values[i]) - center[i]) * scale[i] + shift[i]);
        granule.values[i] = depth + i < job_.depth ? scaled : 0;
      }
      granule.To(GranuleOf(slab, r), 0);
    }
  }

  __device__ void MeetParts() const {
#if __CUDA_ARCH__ >= 900
    if (job_.parts.divisor() > 1) return cooperative_groups::this_cluster().sync();
#endif
    __syncthreads();
  }

  // Adds up the warps' and the parts' sums at that place, in a fixed order.
  template <int kRun>
  __device__ ElementRun<float, kRun> TotalAt(int offset) const {
    ElementRun<float, kRun> total{};
    const auto add = [&](const float* sums) {
#pragma unroll
      for (int deep = 0; deep < kDeep; ++deep) {
        const auto run = ElementRun<float, kRun>::From(sums, deep * kPixels * kSumsPitch + offset);
        for (int i = 0; i < kRun; ++i) total.values[i] += run.values[i];
      }
    };
#if __CUDA_ARCH__ >= 900
    if (job_.parts.divisor() > 1) {
#pragma unroll 2
      for (int part = 0; part < job_.parts.divisor(); ++part)
        add(cooperative_groups::this_cluster().map_shared_rank(Sums(), part));
      return total;
    }
#endif
    add(Sums());
    return total;
  }

  // Each part finishes its share of the pixels.
  template <int kRun>
  __device__ void Finish() const {
    using Values = ElementRun<T, kRun>;
    constexpr int kInRow = kFilters / kRun, kStep = kThreads / kInRow,
                  kTogether = std::min(4, kPixels / kStep);
    const GpuConv::Operands& operands = job_.operands;
    const int column = threadIdx.x % kInRow * kRun, filter = group_ * job_.filters + first_filter_ + column;
    if (first_filter_ + column >= job_.filters) return;
    const int share = job_.parts.Divide(kPixels),
              end = min((part_ + 1) * share, job_.window.pixels - first_pixel_);
    const Values bias = operands.bias != nullptr ? Values::From(operands.bias, filter) : Values{};
#pragma unroll 1
    for (int first = part_ * share + threadIdx.x / kInRow; first < end; first += kTogether * kStep) {
      Values values[kTogether] = {};
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        if (const int row = first + i * kStep; row < end && operands.residual.data != nullptr)
          values[i] =
              Values::From(operands.residual.data, (first_pixel_ + row) * operands.residual.pitch + filter);
      }
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
        const int row = first + i * kStep;
        if (row >= end) break;
        const auto total = TotalAt<kRun>(row * kSumsPitch + column);
        for (int j = 0; j < kRun; ++j)
          values[i].values[j] = operands.limits(total.values[j] + static_cast<float>(bias.values[j]) +
                                                static_cast<float>(values[i].values[j]));
        values[i].To(operands.y.data, (first_pixel_ + row) * operands.y.pitch + filter);
      }
    }
  }

  const Job& job_;
  int row_, granule_;
  int part_, group_, first_pixel_, first_filter_, first_slab_, slabs_;
  FlatWindow::Corner corners_[kRows];
};

template <class T, bool kSplit, int kShape>
__global__ void __launch_bounds__(kThreads, 2) TileKernel(const __grid_constant__ Job job) {
  Tile<T, kSplit, kShape>(job).Run();
}

template <class T, bool kSplit>
constexpr std::array kKernels = {TileKernel < T,           kSplit,
                                 kSplit ? 1 : 0 >,         TileKernel<T, kSplit, 1>,
                                 TileKernel<T, kSplit, 2>, TileKernel<T, kSplit, 3>,
                                 TileKernel<T, kSplit, 4>};

}  // namespace

void RunTiles(CUDAContext& context, const ConvProblem& problem, ScalarType dtype, bool in_tf32,
              const int* sources, const GpuConv::Operands& operands) {
  const int64_t size = SizeOf(dtype);
  const bool is_split = dtype == ScalarType::Float && !in_tf32;
  const TilePlan plan = PlanTiles(context.traits(), problem, size, is_split);
  const TileShape& shape = kTileShapes[plan.shape];
  const auto filters = static_cast<int>(problem.group_filters()),
             channels = static_cast<int>(problem.group_channels());
  const auto depth = static_cast<int>(channels * problem.window.kernel_area()),
             slabs = static_cast<int>(CeilDiv(depth * size, kSlabBytes));
  const int tiles_across = CeilDiv(filters, shape.filters);
  const Job job{FlatWindow(problem.window),
                operands,
                sources,
                filters,
                depth,
                slabs,
                FixedDivisor<int>(channels),
                FixedDivisor<int>(problem.window.kernel[2]),
                FixedDivisor<int>(plan.parts),
                FixedDivisor<int>(tiles_across),
                FixedDivisor<int>(problem.groups),
                static_cast<int>(sources != nullptr ? size : AccessBytes(operands.x, channels, size)),
                std::min(AccessBytes(operands.y, filters, size),
                         AccessBytes(operands.residual, filters, size)) >= 4 * size};
  const Grid grid{
      .blocks = CeilDiv(problem.pixels(), shape.pixels) * problem.groups * tiles_across * plan.parts,
      .shared_bytes = std::max(std::min(CeilDiv(slabs, plan.parts), shape.stages) * shape.stage_bytes(),
                               shape.sums_bytes()),
      .cluster = plan.parts};
  Dispatch(kConvTypes, dtype, [&]<class T>() {
    Launch(context, is_split ? kKernels<float, true>[plan.shape] : kKernels<T, false>[plan.shape], grid, job);
  });
}

}  // namespace doppio::math
