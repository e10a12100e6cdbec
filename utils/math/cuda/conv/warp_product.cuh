// A warp's share of a tile, on tensor cores. A step takes 32 bytes of each row, whatever the type, so one
// layout in shared memory serves all.
#pragma once

#include "doppio/utils/math/cuda/conv/common.cuh"
#include "doppio/utils/math/cuda/conv/tile_plan.h"

namespace doppio::math {

inline constexpr int kSlabGranules = kSlabBytes / kGranule;
inline constexpr int kSlabSteps = kSlabGranules / 2;

// Where a granule of a row lies in a stage. Those of eight rows fall on all banks.
__device__ inline int Swizzled(int row, int granule) {
  return row * kSlabBytes + (granule ^ row % kSlabGranules) * kGranule;
}

// With kSplit, each float32 is the sum of two TF32 numbers. The products with a small part are summed apart,
// and the others are added outside the tensor cores, which round towards zero.
template <class T, bool kSplit, int kPixels, int kFilters>
class WarpProduct {
  static constexpr int kDown = kPixels / 16, kAcross = kFilters / 8;

 public:
  // Both point to the warp's first row.
  __device__ void Step(const char* pixels, const char* filters, int step) {
    const int lane = threadIdx.x % kWarp;
    uint32_t b[kAcross / 2][4], b_small[kAcross / 2][4];
#pragma unroll
    for (int n = 0; n < kAcross / 2; ++n) {
      LoadMatrices(b[n], filters + Swizzled(16 * n + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
      for (int i = 0; i < 4 && kIsFloat; ++i) b_small[n][i] = Cut(b[n][i], b[n][i] + kHalfUnit);
    }
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
      uint32_t a[4], a_small[4];
      LoadMatrices(a, pixels + Swizzled(16 * m + lane % 16, 2 * step + lane / 16));
      for (int i = 0; i < 4 && kIsFloat; ++i) {
        if constexpr (kSplit) {
          a_small[i] = Cut(a[i], a[i]) + kHalfUnit;
        } else {
          asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(a[i]) : "f"(__uint_as_float(a[i])));
        }
      }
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

  __device__ void Store(float* to, int pitch) const {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int m = 0; m < kDown; ++m) {
#pragma unroll
      for (int n = 0; n < kAcross; ++n) {
        // The small part of an infinity is NaN, and the large products have the right result without it.
        const auto sum = [&](int i) {
          return kSplit && IsFinite(small_[m][n][i]) ? sums_[m][n][i] + small_[m][n][i] : sums_[m][n][i];
        };
        float* corner = to + (16 * m + lane / 4) * pitch + 8 * n + lane % 4 * 2;
        *reinterpret_cast<float2*>(corner) = {sum(0), sum(1)};
        *reinterpret_cast<float2*>(corner + 8 * pitch) = {sum(2), sum(3)};
      }
    }
  }

 private:
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr uint32_t kHalfUnit = 0x1000;  // in TF32's last place; the tensor cores ignore lower bits

  // Leaves in `bits` the TF32 part of `rounded`, and gives the rest.
  __device__ static uint32_t Cut(uint32_t& bits, uint32_t rounded) {
    const float whole = __uint_as_float(bits);
    bits = rounded & ~(2 * kHalfUnit - 1);
    return __float_as_uint(whole - __uint_as_float(bits));
  }

  __device__ static void LoadMatrices(uint32_t (&to)[4], const char* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))
                 : "memory");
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

  float sums_[kDown][kAcross][4] = {};
  float small_[kDown][kAcross][4] = {};
};

}  // namespace doppio::math
