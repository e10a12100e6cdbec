// A convolution as a matrix product, whose left side is gathered from the image on its way to shared memory.
// Integer arithmetic, and not the tensor cores, is what such a kernel runs out of, so little is left in its
// loop.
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
  int64_t slab_bytes;  // of the weights
  FixedDivisor<int> channels, kernel_width;
  FixedDivisor<int> parts, tiles_across, groups;
  int x_bytes, y_bytes;  // in one access
  bool is_pointwise;
  unsigned down_bytes, across_bytes;  // in x, from one tap to the next
};

template <class T, bool kSplit, int kShape>
class Tile {
  static constexpr TileShape kSizes = kTileShapes[kShape];
  static constexpr int kPixels = kSizes.pixels, kFilters = kSizes.filters, kStages = kSizes.stages;
  static constexpr int kDown = kSizes.warps_down, kAcross = kSizes.warps_across, kDeep = kSizes.warps_deep;
  static constexpr int kStageBytes = kSizes.stage_bytes(), kSumsPitch = kSizes.sums_pitch();
  static constexpr int kElements = kGranule / sizeof(T);
  using Product = WarpProduct<T, kSplit, kPixels / kDown, kFilters / kAcross>;

  // A thread copies the same granule of every kRowsAtOnce-th row.
  static constexpr int kRowsAtOnce = kThreads / kSlabGranules, kRowStep = kRowsAtOnce * kSlabBytes;
  static constexpr int kRows = kPixels / kRowsAtOnce;

 public:
  __device__ explicit Tile(const Job& job) : job_(job) {
    const auto [tile, part] = job.parts.DivMod(blockIdx.x);
    const auto [line, across] = job.tiles_across.DivMod(tile);
    const auto [down, group] = job.groups.DivMod(line);
    part_ = part;
    group_ = group;
    first_pixel_ = down * kPixels;
    first_filter_ = across * kFilters;
    const int first_slab = job.parts.Divide(job.slabs * part);
    slabs_ = job.parts.Divide(job.slabs * (part + 1)) - first_slab;

    const unsigned row = threadIdx.x / kSlabGranules, granule = threadIdx.x % kSlabGranules;
    granule_ = Swizzled(row, granule);
    first_depth_ = (first_slab * kSlabGranules + granule) * kElements;
    weights_ = static_cast<const char*>(job.operands.packed) + first_slab * job.slab_bytes +
               int64_t{group * job.filters + first_filter_ + Product::FilterIn(row)} * kSlabBytes +
               granule * kGranule;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      // The sums for rows past the last pixel, as for those past the last filter, are not used.
      const int pixel = min(first_pixel_ + static_cast<int>(row) + r * kRowsAtOnce, job.window.pixels - 1);
      const FlatWindow::Corner corner =
          job.is_pointwise ? FlatWindow::Corner{pixel} : job.window.CornerOf(pixel);
      rows_[r] =
          static_cast<const char*>(job.operands.x.data) + corner.pixel * (job.operands.x.pitch * sizeof(T));
      inside_[r] = job.is_pointwise ? TapBits(0, 0) : InsideOf(corner);
    }
  }

  __device__ void Run() {
    // Weights never change, so they set out before the last kernel has ended.
#pragma unroll 1
    for (int slab = 0; slab < min(slabs_, kStages - 1); ++slab) CopyWeights(slab * kStageBytes);
    if (IsSmallGrid()) PrefetchWeights();
    const unsigned warp = threadIdx.x / kWarp, deep = kDeep > 1 ? warp / (kDown * kAcross) : 0;
    const unsigned top = warp % kDown * (kPixels / kDown),
                   left = warp / kDown % kAcross * (kFilters / kAcross);
    Product product(top, kPixels + left, deep);
    AwaitPreviousKernel();
    if (job_.operands.residual.data != nullptr && part_ == 0) PrefetchResidual();
    if (IsSmallGrid()) PrefetchVectors();

    unsigned filled = 0;
#pragma unroll 1
    for (int next = 0; next < slabs_ + kStages - 1; ++next) {
      const unsigned ready = filled == (kStages - 1) * kStageBytes ? 0 : filled + kStageBytes;
      const int slab = next - (kStages - 1);
      if (slab >= 0) {
        job_.operands.prologue.center != nullptr ? AwaitAndScale(slab, ready) : AwaitCopies<kStages - 2>();
        __syncthreads();
      }
      if (next < slabs_) {
        CopyPixels(next, filled);
        if (slab >= 0) CopyWeights(filled);
      }
      CloseCopies();
      filled = ready;
      if (slab < 0) continue;
#pragma unroll
      for (int step = 0; step < kSlabSteps; step += kDeep) product.Step(Stages() + ready, step);
    }

    if constexpr (kDeep == 1) {
      if (job_.parts.divisor() == 1 && job_.y_bytes == kGranule)
        return FinishFromRegisters(product, top, left);
    }
    __syncthreads();
    Spill(product, (deep * kPixels + top) * kSumsPitch + left);
    MeetParts();
    job_.y_bytes >= 4 * sizeof(T) ? Finish<4>() : job_.y_bytes >= 2 * sizeof(T) ? Finish<2>() : Finish<1>();
    LeaveParts();
  }

 private:
  __device__ static unsigned Stages() {
    return static_cast<unsigned>(__cvta_generic_to_shared(DynamicShared()));
  }
  __device__ static float* Sums() { return reinterpret_cast<float*>(DynamicShared()); }

  __device__ int DepthAt(int slab) const { return first_depth_ + slab * (kSlabGranules * kElements); }

  // The next slab's.
  __device__ void CopyWeights(unsigned stage) {
#pragma unroll
    for (int r = 0; r < kFilters / kRowsAtOnce; ++r)
      CopyOrZeroAsync<kGranule>(Stages() + stage + granule_ + (kRows + r) * kRowStep,
                                weights_ + r * kRowStep);
    weights_ += job_.slab_bytes;
  }

  // A row's threads take turns, each with both halves of the row, which is what the L2 cache fetches at a
  // time.
  __device__ void PrefetchWeights() const {
    const int granule = threadIdx.x % kSlabGranules;
#pragma unroll 1
    for (int ahead = granule; ahead < slabs_ - (kStages - 1); ahead += kSlabGranules) {
#pragma unroll
      for (int half = 0; half < 2 * kFilters / kRowsAtOnce; ++half)
        Prefetch(weights_ - granule * kGranule + ahead * job_.slab_bytes + half / 2 * kRowStep +
                 half % 2 * (kSlabBytes / 2));
    }
  }

  __device__ void PrefetchResidual() const {
    constexpr int kInFetch = 2 * kSector / sizeof(T), kFetches = kFilters / kInFetch;
    const Pixels<const void> residual = job_.operands.residual;
    const int filter = first_filter_ + threadIdx.x % kFetches * kInFetch;
#pragma unroll
    for (int first = 0; first < kPixels; first += kThreads / kFetches) {
      const int row = first + threadIdx.x / kFetches;
      if (row < kPixels && first_pixel_ + row < job_.window.pixels && filter < job_.filters)
        Prefetch(static_cast<const T*>(residual.data) + (first_pixel_ + row) * residual.pitch +
                 group_ * job_.filters + filter);
    }
  }

  // Into the L1 cache, or each would cost a trip to the L2 cache when its turn comes.
  __device__ void PrefetchVectors() const {
    const auto prefetch = [](const void* address) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
    };
    const GpuConv::Operands& operands = job_.operands;
    if (const int filter = first_filter_ + threadIdx.x;
        operands.bias != nullptr && threadIdx.x < kFilters && filter < job_.filters)
      prefetch(static_cast<const T*>(operands.bias) + group_ * job_.filters + filter);
    const int slab = threadIdx.x / kSlabGranules;
    if (operands.prologue.center == nullptr || slab >= slabs_ || DepthAt(slab) >= job_.depth) return;
    const int channel = ChannelOf(DepthAt(slab));
    prefetch(operands.prologue.center + channel), prefetch(operands.prologue.scale + channel),
        prefetch(operands.prologue.shift + channel);
  }

  __device__ int ChannelOf(int place_in_group) const {
    const int channel = group_ * job_.channels.divisor() + place_in_group;
    return job_.sources != nullptr ? job_.sources[channel] : channel;
  }

  // A bit for a tap's line and one for its column. A tap is inside the image if both are.
  __device__ static unsigned TapBits(int line, int column) { return 1U << line | 0x10000U << column; }

  __device__ unsigned InsideOf(const FlatWindow::Corner& corner) const {
    const FlatWindow& window = job_.window;
    const auto bits = [](int start, int size, int taps, int dilation) {
      if (dilation == 1)
        return (1U << min(max(size - start, 0), taps)) - 1 & ~0U << min(max(-start, 0), taps);
      unsigned inside = 0;
#pragma unroll 1
      for (int tap = 0; tap < taps; ++tap)
        inside |= (static_cast<unsigned>(start + tap * dilation) < size ? 1U : 0U) << tap;
      return inside;
    };
    return bits(corner.top, window.height, window.kernel_height, window.dilation.y) |
           bits(corner.left, window.width, window.kernel_width, window.dilation.x) << 16;
  }

  // Calls body(row, from, is_real) for the thread's rows at that depth.
  template <class Body>
  __device__ void ForEachRow(int depth, const Body& body) const {
    unsigned offset = 0, needed = TapBits(0, 0);
    int place = min(depth, job_.depth - 1);
    if (!job_.is_pointwise) {
      const int tap = job_.channels.Divide(place);
      const auto [line, column] = job_.kernel_width.DivMod(tap);
      place -= tap * job_.channels.divisor();
      offset = line * job_.down_bytes + column * job_.across_bytes;
      needed = TapBits(line, column);
    }
    offset += ChannelOf(place) * unsigned{sizeof(T)};
    if (depth >= job_.depth) offset = 0, needed = ~0U;
#pragma unroll
    for (int r = 0; r < kRows; ++r)
      body(r, reinterpret_cast<const T*>(rows_[r] + offset), (needed & ~inside_[r]) == 0);
  }

  __device__ void CopyPixels(int slab, unsigned stage) const {
    const auto copy = [&]<int kBytes>(int byte) {
      ForEachRow(DepthAt(slab) + byte / sizeof(T), [&](int r, const T* from, bool is_real) {
        CopyOrZeroAsync<kBytes>(Stages() + stage + granule_ + byte + r * kRowStep, from, is_real);
      });
    };
    if (job_.x_bytes == kGranule) return copy.template operator()<kGranule>(0);
#pragma unroll 1
    for (int byte = 0; byte < kGranule; byte += job_.x_bytes) {
      if (job_.x_bytes == 8) {
        copy.template operator()<8>(byte);
      } else if (job_.x_bytes == 4) {
        copy.template operator()<4>(byte);
      } else if constexpr (sizeof(T) == 2) {
        T values[kRows];
        ForEachRow(DepthAt(slab) + byte / 2,
                   [&](int r, const T* from, bool is_real) { values[r] = is_real ? *from : T{}; });
        for (int r = 0; r < kRows; ++r)
          *reinterpret_cast<T*>(DynamicShared() + stage + granule_ + byte + r * kRowStep) = values[r];
      }
    }
  }

  // A thread applies the prologue to the granules that it has copied itself, so that needs no barrier. Past
  // the depth, it makes finite numbers of zeros, which meet weights of zero.
  __device__ void AwaitAndScale(int slab, unsigned stage) const {
    const Prologue& prologue = job_.operands.prologue;
    using Numbers = ElementRun<float, 4>;
#pragma unroll 1
    for (int first = 0; first < kElements; first += 4) {
      const int depth = DepthAt(slab) + first;
      const auto load = [&](const float* from) {
        if (job_.x_bytes == kGranule)
          return depth < job_.depth ? Numbers::From(from, ChannelOf(depth)) : Numbers{};
        return Numbers::Of([&](int i) { return depth + i < job_.depth ? from[ChannelOf(depth + i)] : 0; });
      };
      const Numbers center = load(prologue.center), scale = load(prologue.scale),
                    shift = load(prologue.shift);
      AwaitCopies<kStages - 2>();
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        char* place = DynamicShared() + stage + granule_ + r * kRowStep;
        const auto x = ElementRun<T, 4>::From(place, first);
        ElementRun<T, 4>::Of([&](int i) {
          return Limited((x[i] - center[i]) * scale[i] + shift[i], prologue.limits);
        }).To(place, first);
      }
    }
  }

  __device__ void FinishFromRegisters(const Product& product, int top, int left) const {
    using Values = ElementRun<T, kElements>;
    const GpuConv::Operands& operands = job_.operands;
#pragma unroll
    for (int first = 0; first < Product::kRun; first += kElements) {
      const int column = first_filter_ + left + Product::FirstFilter() + first,
                filter = group_ * job_.filters + column;
      if (column >= job_.filters) return;
      const Values bias = operands.bias != nullptr ? Values::From(operands.bias, filter) : Values{};
      const auto for_each_line = [&](const auto& body) {
#pragma unroll
        for (int line = 0; line < Product::kLines; ++line) {
          if (const int pixel = first_pixel_ + top + Product::PixelOf(line); pixel < job_.window.pixels)
            body(line, pixel);
        }
      };
      const auto write = [&](const auto& sum_of) {
        for_each_line([&](int line, int pixel) {
          Values::Of([&](int i) {
            return Limited(sum_of(line, i) + bias[i], operands.limits);
          }).To(operands.y.data, pixel * operands.y.pitch + filter);
        });
      };
      if (operands.residual.data == nullptr) {
        write([&](int line, int i) { return product.Sum(line, first + i); });
        continue;
      }
      Values residuals[Product::kLines];
      for_each_line([&](int line, int pixel) {
        residuals[line] = Values::From(operands.residual.data, pixel * operands.residual.pitch + filter);
      });
      write([&](int line, int i) { return product.Sum(line, first + i) + residuals[line][i]; });
    }
  }

  __device__ static void Spill(const Product& product, int corner) {
#pragma unroll
    for (int line = 0; line < Product::kLines; ++line) {
#pragma unroll
      for (int first = 0; first < Product::kRun; first += 4) {
        ElementRun<float, 4>::Of([&](int i) {
          return product.Sum(line, first + i);
        }).To(Sums(), corner + Product::PixelOf(line) * kSumsPitch + Product::FirstFilter() + first);
      }
    }
  }

  __device__ void MeetParts() const {
#if __CUDA_ARCH__ >= 900
    if (job_.parts.divisor() > 1) return cooperative_groups::this_cluster().sync();
#endif
    __syncthreads();
  }

  // Others may still be reading this block's sums. They need not see what it wrote, which saves a fence.
  __device__ void LeaveParts() const {
#if __CUDA_ARCH__ >= 900
    if (job_.parts.divisor() > 1)
      asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
  }

  // Adds up the warps' and the parts' sums at that place, in a fixed order.
  template <int kRun>
  __device__ ElementRun<float, kRun> TotalAt(int offset) const {
    ElementRun<float, kRun> total{};
    const auto add = [&](const float* sums) {
#pragma unroll
      for (int deep = 0; deep < kDeep; ++deep) {
        const auto run = ElementRun<float, kRun>::From(sums, deep * kPixels * kSumsPitch + offset);
        for (int i = 0; i < kRun; ++i) total.values[i] += run[i];
      }
    };
#if __CUDA_ARCH__ >= 900
    if (job_.parts.divisor() > 1) {
#pragma unroll 1
      for (int part = 0; part < job_.parts.divisor(); part += 2) {
        add(cooperative_groups::this_cluster().map_shared_rank(Sums(), part));
        add(cooperative_groups::this_cluster().map_shared_rank(Sums(), part + 1));
      }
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
    constexpr int kInRow = kFilters / kRun;
    const GpuConv::Operands& operands = job_.operands;
    const int column = threadIdx.x % kInRow * kRun, filter = group_ * job_.filters + first_filter_ + column;
    if (first_filter_ + column >= job_.filters) return;
    const int share = job_.parts.Divide(kPixels),
              end = min((part_ + 1) * share, job_.window.pixels - first_pixel_);
    const Values bias = operands.bias != nullptr ? Values::From(operands.bias, filter) : Values{};
    const auto residual_at = [&](int row) {
      return row < end && operands.residual.data != nullptr
                 ? Values::From(operands.residual.data,
                                (first_pixel_ + row) * operands.residual.pitch + filter)
                 : Values{};
    };
    int row = part_ * share + threadIdx.x / kInRow;
#pragma unroll 1
    for (Values next = residual_at(row); row < end; row += kThreads / kInRow) {
      const Values residual = std::exchange(next, residual_at(row + kThreads / kInRow));
      const auto total = TotalAt<kRun>(row * kSumsPitch + column);
      Values::Of([&](int i) {
        return Limited(total[i] + residual[i] + bias[i], operands.limits);
      }).To(operands.y.data, (first_pixel_ + row) * operands.y.pitch + filter);
    }
  }

  const Job& job_;
  int part_, group_, first_pixel_, first_filter_, slabs_;
  unsigned granule_;  // in a stage, of the first row
  int first_depth_;
  const char* weights_;
  const char* rows_[kRows];  // the corners of their windows
  unsigned inside_[kRows];
};

template <bool kSplit, int kShape>
constexpr int kResident = kTileShapes[kShape].Resident(kSplit);

template <class T, bool kSplit, int kShape>
__global__ void __launch_bounds__(kThreads, kResident<kSplit, kShape>)
    TileKernel(const __grid_constant__ Job job) {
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
  const Window& window = problem.window;
  const int64_t across_bytes = window.dilation[2] * operands.x.pitch * size,
                down_bytes = window.dilation[1] * window.input[2] * operands.x.pitch * size;
  Enforce(
      Product({window.kernel[1] - 1, down_bytes}) + Product({window.kernel[2], across_bytes}) <= UINT32_MAX,
      "on a GPU, a window must span less than 4 GB");
  const Job job{FlatWindow(problem.window),
                operands,
                sources,
                filters,
                depth,
                slabs,
                problem.filters * kSlabBytes,
                FixedDivisor<int>(channels),
                FixedDivisor<int>(problem.window.kernel[2]),
                FixedDivisor<int>(plan.parts),
                FixedDivisor<int>(tiles_across),
                FixedDivisor<int>(problem.groups),
                static_cast<int>(sources != nullptr ? size : AccessBytes(operands.x, channels, size)),
                static_cast<int>(std::min(AccessBytes(operands.y, filters, size),
                                          AccessBytes(operands.residual, filters, size))),
                problem.window.is_pointwise(),
                static_cast<unsigned>(down_bytes),
                static_cast<unsigned>(across_bytes)};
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
