// A warp's share of a tile, on tensor cores. A step takes 32 bytes of each row, whatever the type, so one
// layout in shared memory serves all.
#pragma once

#include "doppio/utils/math/cuda/conv/common.cuh"
#include "doppio/utils/math/cuda/conv/tile_plan.h"

namespace doppio::math {

inline constexpr int kSlabGranules = kSlabBytes / kGranule;
inline constexpr int kSlabSteps = kSlabGranules / 2;

// Where a granule of a row lies in a stage. Those of eight rows fall on all banks.
__device__ inline unsigned Swizzled(unsigned row, unsigned granule) {
  return row * kSlabBytes + (granule ^ row % kSlabGranules) * kGranule;
}

// With kSplit, each float32 is the sum of two TF32 numbers. The products with a small part are summed apart,
// and the others are added outside the tensor cores, which round towards zero.
template <class T, bool kSplit, int kPixels, int kFilters>
class WarpProduct {
  static constexpr int kDown = kPixels / 16, kAcross = kFilters / 8;

 public:
  // A lane's sums are kRun neighbouring filters of each of its kLines pixels.
  static constexpr int kLines = 2 * kDown, kRun = 2 * kAcross;

  // For that, a stage must hold the filters in this order.
  __device__ static int FilterIn(unsigned row) {
    return row - row % kFilters + row % 8 / 2 * kRun + row % kFilters / 8 * 2 + row % 2;
  }

  // From the warp's first rows in a stage, and its first step.
  __device__ WarpProduct(unsigned pixels, unsigned filters, unsigned step) {
    const unsigned lane = threadIdx.x % kWarp;
    pixels_ = Swizzled(pixels + lane % 16, 2 * step + lane / 16);
    filters_ = Swizzled(filters + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2);
  }

  // `step` counts from the warp's first, with which it shares no bit.
  __device__ void Step(unsigned stage, unsigned step) {
    const unsigned pixels = stage + (pixels_ ^ 2 * step * kGranule),
                   filters = stage + (filters_ ^ 2 * step * kGranule);
    uint32_t b[kAcross / 2][4], b_small[kAcross / 2][4];
#pragma unroll
    for (int n = 0; n < kAcross / 2; ++n) {
      LoadMatrices(b[n], filters + 16 * n * kSlabBytes);
      for (int i = 0; i < 4 && kSplit; ++i) b_small[n][i] = Cut(b[n][i]);
    }
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
      uint32_t a[4], a_small[4];
      LoadMatrices(a, pixels + 16 * m * kSlabBytes);
      for (int i = 0; i < 4 && kIsFloat; ++i) a_small[i] = Cut(a[i]);
#pragma unroll
      for (int n = 0; n < kAcross; ++n) {
        const uint32_t* weights = b[n / 2] + n % 2 * 2;
        if constexpr (kSplit) {
          float large[4] = {};
          MultiplyAdd(large, a, weights);
          MultiplyAdd(small_[m][n], a_small, weights);
          MultiplyAdd(small_[m][n], a, b_small[n / 2] + n % 2 * 2);
          for (int i = 0; i < 4; ++i) sums_[m][n][i] += large[i];
        } else {
          MultiplyAdd(sums_[m][n], a, weights);
        }
      }
    }
  }

  __device__ static int PixelOf(int line) { return 8 * line + threadIdx.x % kWarp / 4; }
  __device__ static int FirstFilter() { return threadIdx.x % 4 * kRun; }

  __device__ float Sum(int line, int filter) const {
    const float large = sums_[line / 2][filter / 2][line % 2 * 2 + filter % 2];
    const float small = small_[line / 2][filter / 2][line % 2 * 2 + filter % 2];
    // The small part of an infinity is NaN, and the large products have the right result without it.
    // Each large product was cut towards zero. To give back half a unit would spoil exact sums, and a quarter
    // cannot.
    return kSplit && IsFinite(small + large) ? large + fmaf(large, 0x1p-25F, small) : large;
  }

 private:
  static constexpr bool kIsFloat = std::is_same_v<T, float>;

  // Leaves a TF32 number in `bits`, and gives the rest. Tensor cores drop the 13 lowest bits. A factor that
  // adds about half of what those can hold turns that into rounding, and unlike a sum of bits it keeps every
  // NaN.
  __device__ static uint32_t Cut(uint32_t& bits) {
    const float whole = __uint_as_float(bits);
    bits = __float_as_uint(whole * (1 + 0x1.6p-12F));
    if constexpr (kSplit) bits &= ~0x1fffU;
    return __float_as_uint(whole - __uint_as_float(bits));
  }

  __device__ static void LoadMatrices(uint32_t (&to)[4], unsigned row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(row));
  }

  __device__ static void MultiplyAdd(float (&c)[4], const uint32_t (&a)[4], const uint32_t* b) {
#define DOPPIO_MMA(form)                                                                                   \
  asm("mma.sync.aligned." form ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"  \
      : "=f"(c[0]), "=f"(c[1]), "=f"(c[2]), "=f"(c[3])                                                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "f"(c[0]), "f"(c[1]), "f"(c[2]), \
        "f"(c[3]))
    if constexpr (kIsFloat) DOPPIO_MMA("m16n8k8.row.col.f32.tf32.tf32");
    if constexpr (std::is_same_v<T, Half>) DOPPIO_MMA("m16n8k16.row.col.f32.f16.f16");
    if constexpr (std::is_same_v<T, BFloat16>) DOPPIO_MMA("m16n8k16.row.col.f32.bf16.bf16");
#undef DOPPIO_MMA
  }

  unsigned pixels_, filters_;  // the rows that the lane names
  float sums_[kDown][kAcross][4] = {};
  float small_[kDown][kAcross][4] = {};
};

}  // namespace doppio::math
