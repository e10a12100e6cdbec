#include "doppio/utils/math/cpu/map.h"

#include <algorithm>
#include <cstring>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/cpu/simd.h"

namespace doppio::math {
namespace {

constexpr int kBlock = 1024;
constexpr int kMaxInputs = 8;
constexpr int kLeastStreamedRow = 2048;  // in bytes; its partial cache lines do not stream

// A block holds the inner axes whole, and `extent` entries of the next.
class MapBlocks {
 public:
  MapBlocks(const BroadcastLayout& layout, int64_t most) : layout_(layout) {
    const auto& axes = layout.axes;
    while (cut_ + 1 < axes.size() && inner_ * axes[cut_].size <= most) inner_ *= axes[cut_++].size;
    extent_ = std::min(axes[cut_].size, most / inner_);
    for (size_t index = cut_, y_stride = inner_; index < axes.size(); y_stride *= axes[index++].size) {
      const int64_t step = index == cut_ ? extent_ : 1;
      Offsets strides{};
      strides[kOutput] = static_cast<int64_t>(y_stride) * step;
      strides[kPosition] = index == cut_ ? step : 0;
      for (size_t input = 0; input < axes[index].strides.size(); ++input) {
        strides[input] = axes[index].strides[input] * step;
      }
      blocks_.Push(CeilDiv(axes[index].size, step), strides);
    }
  }

  int64_t count() const { return blocks_.count(); }
  int64_t block_size() const { return inner_ * extent_; }

  void Run(int64_t begin, int64_t end, MapLoopSet::value_type loop, const void* functor, Data y,
           ArrayRef<ConstData> x) const {
    alignas(64) uint64_t buffers[kMaxInputs + 1][kBlock];
    std::array<std::pair<int64_t, int64_t>, kMaxInputs>
        buffered{};  // the offset and extent that each buffer holds
    const void* inputs[kMaxInputs];
    const bool streams = !IsHalf(y.dtype) && layout_.elements() * SizeOf(y.dtype) >= kStreamedBytes &&
                         std::ranges::count(x, y.pointer, &ConstData::pointer) == 0;
    for (int64_t block = begin; block < end; ++block) {
      const Offsets offsets = blocks_(block);
      const int64_t extent = std::min(extent_, layout_.axes[cut_].size - offsets[kPosition]);
      for (size_t input = 0; input < x.size(); ++input) {
        const ConstData from = Advance(x[input], offsets[input]);
        const bool direct = !IsHalf(from.dtype) && layout_.IsDense(input, cut_ + 1);
        inputs[input] = direct ? from.pointer : buffers[input];
        if (!direct && (buffered[input].first != offsets[input] || buffered[input].second < extent)) {
          Spread(input, from, extent, buffers[input]);
          buffered[input] = {offsets[input], extent};
        }
      }
      const Data to = Advance(y, offsets[kOutput]);
      void* results = streams || IsHalf(y.dtype) ? buffers[kMaxInputs] : to.pointer;
      loop({functor, results, inputs, inner_ * extent});
      if (IsHalf(y.dtype)) Narrow(static_cast<float*>(results), inner_ * extent, to);
      if (streams) Stream(results, inner_ * extent * SizeOf(y.dtype), to.pointer);
    }
    if (streams) EndStreaming();
  }

 private:
  static constexpr int kOutput = kMaxInputs;
  static constexpr int kPosition = kMaxInputs + 1;
  using Offsets = std::array<int64_t, kMaxInputs + 2>;

  // Writes out what one input is at each place of a block. The input's part of a block is contiguous.
  void Spread(size_t input, ConstData from, int64_t extent, void* to) const {
    alignas(64) float wide[kBlock];
    if (IsHalf(from.dtype)) {
      int64_t count = 1;
      for (size_t axis = 0; axis <= cut_; ++axis) {
        if (layout_.axes[axis].strides[input] != 0) count *= axis == cut_ ? extent : layout_.axes[axis].size;
      }
      if (count == inner_ * extent) return Widen(from, count, static_cast<float*>(to));
      Widen(from, count, wide);
      from = {wide, ScalarType::Float};
    }
    DispatchBits(SizeOf(from.dtype), [&]<class T>() {
      SpreadAxis(input, cut_, extent, inner_, static_cast<const T*>(from.pointer), static_cast<T*>(to));
    });
  }

  template <class T>
  void SpreadAxis(size_t input, size_t axis, int64_t size, int64_t inner, const T* from, T* to) const {
    const int64_t stride = layout_.axes[axis].strides[input];
    if (axis == 0) {
      T value;
      std::memcpy(&value, from, sizeof(T));
      stride == 0 ? static_cast<void>(std::fill_n(to, size, value))
                  : static_cast<void>(std::memcpy(to, from, size * sizeof(T)));
      return;
    }
    const int64_t next_size = layout_.axes[axis - 1].size;
    for (int64_t i = 0; i < size; ++i) {
      SpreadAxis(input, axis - 1, next_size, inner / next_size, from + i * stride, to + i * inner);
    }
  }

  const BroadcastLayout& layout_;
  size_t cut_ = 0;
  int64_t inner_ = 1;
  int64_t extent_ = 1;
  Indexer<int64_t, int64_t, kMaxInputs + 2> blocks_;
};

}  // namespace

void RunMap(CPUContext& context, const BroadcastLayout& layout, const MapLoopSet& loops, const void* functor,
            Data y, ArrayRef<ConstData> x) {
  Enforce(x.size() <= kMaxInputs, "Map takes at most {} inputs", kMaxInputs);
  if (layout.elements() == 0) return;
  const MapBlocks blocks(layout, kBlock);
  context.ParallelFor(blocks.count(), blocks.block_size(), [&](int64_t begin, int64_t end) {
    blocks.Run(begin, end, loops[kSimdLevel], functor, y, x);
  });
}

void CopyListedRows(IntArrayRef rows, int64_t row_bytes, const void* x, void* y, int64_t all_bytes) {
  // A short row is two overlapping moves of a fixed size, which is far cheaper than a call.
  const auto copy = [&]<int kMove>() {
    char* to = static_cast<char*>(y);
    const size_t ahead = std::clamp<size_t>(2048 / row_bytes, 1, 16);
    for (size_t index = 0; index < rows.size(); ++index) {
      if (index + ahead < rows.size())
        PrefetchBytes(static_cast<const char*>(x) + rows[index + ahead] * row_bytes,
                      std::min<int64_t>(row_bytes + 63, 2048));
      if (const int64_t row = rows[index]; row >= 0) {
        const char* from = static_cast<const char*>(x) + row * row_bytes;
        for (int64_t at = 0; at + kMove < row_bytes; at += kMove) std::memcpy(to + at, from + at, kMove);
        std::memcpy(to + row_bytes - kMove, from + row_bytes - kMove, kMove);
      }
      to += row_bytes;
    }
  };
  if (all_bytes >= kStreamedBytes && row_bytes >= kLeastStreamedRow) {
    for (size_t index = 0; index < rows.size(); ++index) {
      if (rows[index] < 0) continue;
      Stream(static_cast<const char*>(x) + rows[index] * row_bytes, row_bytes,
             static_cast<char*>(y) + index * row_bytes);
    }
    return EndStreaming();
  }
  if (row_bytes >= kSimdBytes) return copy.operator()<kSimdBytes>();
  if (row_bytes >= 16) return copy.operator()<16>();
  if (row_bytes >= 8) return copy.operator()<8>();
  if (row_bytes >= 4) return copy.operator()<4>();
  if (row_bytes >= 2) return copy.operator()<2>();
  copy.operator()<1>();
}

}  // namespace doppio::math
