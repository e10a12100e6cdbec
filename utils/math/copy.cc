// The part of copy.h that both back ends share.
#include "doppio/utils/math/copy.h"

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/functors.h"
#include "doppio/utils/math/transpose_tiles.h"

namespace doppio::math {
namespace {

struct Identity {
  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x;
  }
};

template <class T>
struct Constant {
  T value;
  T* y;

  DOPPIO_INLINE void operator()(int64_t i) const { y[i] = value; }
};

struct SourceRow {
  Indexer<int64_t, int64_t, 1> rows;

  DOPPIO_INLINE int64_t operator()(int64_t row) const { return rows(row)[0]; }
};

// An integer type of the same size stands in for any type.
template <class Body>
void DispatchSize(ScalarType type, const Body& body) {
  constexpr TypeList<int8_t, int16_t, int32_t, int64_t> kOnePerSize;
  const int64_t bytes = SizeOf(type);
  Dispatch(kOnePerSize,
           bytes == 1   ? c10::kChar
           : bytes == 2 ? c10::kShort
           : bytes == 4 ? c10::kInt
                        : c10::kLong,
           body);
}

}  // namespace

template <class Context>
void Transpose(Context& context, IntArrayRef x_dims, IntArrayRef axes, ConstData x, Data y) {
  if (Product(x_dims) == 0) return;
  const Permutation permutation(x_dims, axes, SizeOf(x.dtype), kWidestTileElement);
  const int64_t row =
      permutation.axes.empty() || !permutation.keeps_last_axis() ? 1 : permutation.axes[0].size;
  const int64_t row_bytes = row * permutation.element_bytes;
  if (permutation.axes.size() <= 1) {
    CopyMatrix(context, 1, row_bytes, x.pointer, 0, y.pointer, 0);
  } else if (MovesAsRows(row_bytes, permutation.elements() * permutation.element_bytes)) {
    SourceRow source;
    for (const Permutation::Axis& axis : ArrayRef(permutation.axes.data() + 1, permutation.axes.size() - 1)) {
      source.rows.Push(axis.size, {axis.x_stride / row});
    }
    GatherRows(context, source.rows.count(), row_bytes, source, x.pointer, y.pointer);
  } else {
    TransposeTiles(context, permutation, x.pointer, y.pointer);
  }
}
DOPPIO_INSTANTIATE(Transpose);

template <class Context>
void Broadcast(Context& context, IntArrayRef x_dims, IntArrayRef y_dims, ConstData x, Data y) {
  DispatchSize(x.dtype, [&]<class T>() {
    Map(context, Identity{}, Span<T>{static_cast<T*>(y.pointer), y_dims},
        Span<const T>{static_cast<const T*>(x.pointer), x_dims});
  });
}
DOPPIO_INSTANTIATE(Broadcast);

template <class Context>
void FillBits(Context& context, int64_t count, uint64_t bits, Data y) {
  DispatchSize(y.dtype, [&]<class T>() {
    ForEach(context, count, Constant<T>{static_cast<T>(bits), static_cast<T*>(y.pointer)});
  });
}
DOPPIO_INSTANTIATE(FillBits);

}  // namespace doppio::math
