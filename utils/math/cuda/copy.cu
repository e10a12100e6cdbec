#include "doppio/utils/math/copy.h"

#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_select.cuh>

#include "doppio/utils/math/functors.h"

namespace doppio::math {
namespace {

template <class Word>
struct CopyMatrixWord {
  FixedDivisor<int64_t> row_words;
  const char* x;
  int64_t x_pitch;
  char* y;
  int64_t y_pitch;

  __device__ void operator()(int64_t index) const {
    const auto [row, column] = row_words.DivMod(index);
    reinterpret_cast<Word*>(y + row * y_pitch)[column] =
        reinterpret_cast<const Word*>(x + row * x_pitch)[column];
  }
};

// With null scratch, only says how much it needs.
size_t SelectWithCub(CUDAContext& context, void* scratch, size_t bytes, int64_t count, const bool* mask,
                     int64_t* indices, int64_t* selected) {
  CheckCuda(cub::DeviceSelect::Flagged(scratch, bytes, thrust::counting_iterator<int64_t>(0), mask, indices,
                                       selected, count, context.stream()));
  return bytes;
}

}  // namespace

template <class Context>
void CopyMatrix(Context& context, int64_t rows, int64_t row_bytes, const void* x, int64_t x_pitch, void* y,
                int64_t y_pitch) {
  if (row_bytes == 0) return;
  const int64_t bits =
      row_bytes | x_pitch | y_pitch | reinterpret_cast<intptr_t>(x) | reinterpret_cast<intptr_t>(y);
  DispatchBits(bits & -bits, [&]<class Word>() {
    const int64_t row_words = row_bytes / sizeof(Word);
    ForEach(context, rows * row_words,
            CopyMatrixWord<Word>{FixedDivisor<int64_t>(row_words), static_cast<const char*>(x), x_pitch,
                                 static_cast<char*>(y), y_pitch});
  });
}
DOPPIO_INSTANTIATE(CopyMatrix);

template <class Context>
int64_t SelectIndicesScratch(Context& context, int64_t count) {
  return RoundUp<int64_t>(SelectWithCub(context, nullptr, 0, count, nullptr, nullptr, nullptr), 16);
}
DOPPIO_INSTANTIATE(SelectIndicesScratch);

template <class Context>
void SelectIndices(Context& context, int64_t count, const bool* mask, int64_t* indices, int64_t* selected) {
  const int64_t bytes = SelectIndicesScratch(context, count);
  SelectWithCub(context, context.template scratch<char>(bytes), bytes, count, mask, indices, selected);
}
DOPPIO_INSTANTIATE(SelectIndices);

}  // namespace doppio::math
