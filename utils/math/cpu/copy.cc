#include "doppio/utils/math/copy.h"

#include "doppio/utils/backend.h"

namespace doppio::math {

template <class Context>
void CopyMatrix(Context& context, int64_t rows, int64_t row_bytes, const void* x, int64_t x_pitch, void* y,
                int64_t y_pitch) {
  if (rows == 1) return context.Copy(y, x, row_bytes);
  context.ParallelFor(rows, row_bytes / 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      std::memcpy(static_cast<char*>(y) + row * y_pitch, static_cast<const char*>(x) + row * x_pitch,
                  row_bytes);
    }
  });
}
DOPPIO_INSTANTIATE(CopyMatrix);

template <class Context>
int64_t SelectIndicesScratch(Context& /*context*/, int64_t /*count*/) {
  return 0;
}
DOPPIO_INSTANTIATE(SelectIndicesScratch);

template <class Context>
void SelectIndices(Context& /*context*/, int64_t count, const bool* mask, int64_t* indices,
                   int64_t* selected) {
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    indices[found] = i;
    found += mask[i] ? 1 : 0;
  }
  *selected = found;
}
DOPPIO_INSTANTIATE(SelectIndices);

}  // namespace doppio::math
