// Moves elements without looking at them, so one kernel serves every type of a size.
#pragma once

#include <bit>
#include <cstring>

#include "doppio/utils/dims.h"

namespace doppio::math {

// y's axis i is x's axis `axes[i]`. Every shuffle and change of layout is one of these.
template <class Context>
void Transpose(Context& context, IntArrayRef x_dims, IntArrayRef axes, ConstData x, Data y);

// Repeats x along the axes where it has size 1, by NumPy's rule.
template <class Context>
void Broadcast(Context& context, IntArrayRef x_dims, IntArrayRef y_dims, ConstData x, Data y);

// Copies `rows` rows of `row_bytes` each. The pitches are in bytes too, and nothing needs to be aligned.
template <class Context>
void CopyMatrix(Context& context, int64_t rows, int64_t row_bytes, const void* x, int64_t x_pitch, void* y,
                int64_t y_pitch);

// Sets every element to the low bytes of `bits`.
template <class Context>
void FillBits(Context& context, int64_t count, uint64_t bits, Data y);

template <class Context, class T>
void Fill(Context& context, int64_t count, T value, T* y) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  FillBits(context, count, bits, {y, kTypeOf<T>});
}

// Lists the indices at which `mask` is true, in order, and writes their number to `selected`.
// Uses the first SelectIndicesScratch bytes of the context's scratch, a multiple of 16.
template <class Context>
void SelectIndices(Context& context, int64_t count, const bool* mask, int64_t* indices, int64_t* selected);

template <class Context>
int64_t SelectIndicesScratch(Context& context, int64_t count);

}  // namespace doppio::math
