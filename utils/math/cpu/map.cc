#include "doppio/utils/math/cpu/map.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <cstring>

#include "doppio/utils/indexer.h"
#include "doppio/utils/math/cpu/lookahead.h"
#include "doppio/utils/math/cpu/run_writer.h"

namespace doppio::math {
namespace {

constexpr int kBlock = 1024;
constexpr int kMaxInputs = 8;
constexpr int kLeastSharedRun = 32;  // shorter ones do not fill a loop's vectors
constexpr int64_t kWindow = 16384;   // elements that are prefetched together

// A block holds the inner axes whole, and `extent` entries of the next.
class MapBlocks {
 public:
  MapBlocks(const BroadcastLayout& layout, int64_t most) : layout_(layout) {
    const auto& axes = layout.axes;
    while (cut_ + 1 < axes.size() && inner_ * axes[cut_].size <= most) inner_ *= axes[cut_++].size;
    extent_ = std::min(axes[cut_].size, most / inner_);
    const auto& strides_of_run = axes[0].strides;
    for (size_t input = 0; input < strides_of_run.size(); ++input)
      dense_in_block_[input] = layout.IsDense(input, cut_ + 1);
    shares_runs_ = axes[0].size >= kLeastSharedRun && strides_of_run.size() > 1 &&
                   std::all_of(strides_of_run.begin() + 1, strides_of_run.end(),
                               [](int64_t stride) { return stride == 0; });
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
    SmallVector<const void*, kMaxInputs> streamed;  // the inputs that are laid out like y
    for (size_t input = 0; input < x.size(); ++input) {
      if (x[input].dtype == y.dtype && layout_.IsDense(input, layout_.axes.size()))
        streamed.push_back(x[input].pointer);
    }
    const int64_t bytes = layout_.elements() * SizeOf(y.dtype);
    const bool bypasses_caches = BypassesCaches(y.pointer, bytes, streamed);
    const int64_t first = blocks_(begin)[kOutput];
    const int64_t span = (end == count() ? layout_.elements() : blocks_(end)[kOutput]) - first;
    Lookahead ahead(streamed, SizeOf(y.dtype));
    int64_t window = bytes >= kPrefetchedBytes ? first : layout_.elements();

    DispatchWritten(y.dtype, [&]<class T>() {
      const int64_t width = SizeOf(y.dtype) / sizeof(T);
      RunWriter<T> writer(span * width, bypasses_caches);
      InputBuffers buffers;
      alignas(64) Wide<T> results[(kBlock * sizeof(uint64_t) + 2 * kCacheLine) / sizeof(Wide<T>)];
      Wide<T>* const buffered = results + kCacheLine / sizeof(Wide<T>);
      for (int64_t block = begin; block < end; ++block) {
        const Offsets offsets = blocks_(block);
        const int64_t extent = std::min(extent_, layout_.axes[cut_].size - offsets[kPosition]);
        const int64_t count = inner_ * extent;
        if (offsets[kOutput] >= window) ahead.Aim({.offset = window += kWindow, .run = kWindow}, 2);
        ahead.Advance(count);
        Stage(x, offsets, extent, buffers);
        T* to = static_cast<T*>(y.pointer) + offsets[kOutput] * width;
        const bool direct = !kIsHalf<T> && !bypasses_caches;
        const int64_t run = !shares_runs_ ? 1 : cut_ == 0 ? extent : layout_.axes[0].size;
        loop({functor, direct ? static_cast<void*>(to) : buffered, buffers.inputs, count, run});
        ahead.Advance(count);
        if (!direct) writer.Copy(to, count * width, buffered);
      }
    });
    EndStreaming();
  }

 private:
  static constexpr int kOutput = kMaxInputs;
  static constexpr int kPosition = kMaxInputs + 1;
  using Offsets = std::array<int64_t, kMaxInputs + 2>;

  struct InputBuffers {
    alignas(64) uint64_t elements[kMaxInputs][kBlock];
    std::array<std::pair<int64_t, int64_t>, kMaxInputs> held{};  // the offset and extent that each holds
    const void* inputs[kMaxInputs];                              // where the loop finds each input
  };

  void Stage(ArrayRef<ConstData> x, const Offsets& offsets, int64_t extent, InputBuffers& buffers) const {
    for (size_t input = 0; input < x.size(); ++input) {
      const ConstData from = Advance(x[input], offsets[input]);
      const bool direct = !IsHalf(from.dtype) && dense_in_block_[input];
      buffers.inputs[input] = direct ? from.pointer : buffers.elements[input];
      auto& held = buffers.held[input];
      if (direct || (held.first == offsets[input] && held.second >= extent)) continue;
      Spread(input, from, extent, buffers.elements[input]);
      held = {offsets[input], extent};
    }
  }

  // Writes out what one input is at each place of a block, or in each of its runs. The input's part of a
  // block is contiguous.
  void Spread(size_t input, ConstData from, int64_t extent, void* to) const {
    std::array<PairedAxis, kMaxRank> axes;
    size_t rank = 0;
    int64_t read = 1;
    int64_t written = 1;
    for (size_t axis = shares_runs_ && input > 0 ? 1 : 0; axis <= cut_; ++axis) {
      const int64_t size = axis == cut_ ? extent : layout_.axes[axis].size;
      const int64_t stride = layout_.axes[axis].strides[input];
      axes[rank++] = {size, stride, written};
      written *= size;
      if (stride != 0) read *= size;
    }
    alignas(64) float wide[kBlock];
    if (IsHalf(from.dtype)) {
      if (read == written) return Widen(from, read, static_cast<float*>(to));
      Widen(from, read, wide);
      from = {wide, ScalarType::Float};
    }
    if (read == written) return static_cast<void>(std::memcpy(to, from.pointer, read * SizeOf(from.dtype)));
    DispatchUnsigned(SizeOf(from.dtype), [&, run = axes[0]]<class T>() {
      for (auto [source, target] : Points(ArrayRef(axes.data() + 1, rank - 1))) {
        const T* values = static_cast<const T*>(from.pointer) + source;
        if (run.first_stride == 0) {
          std::fill_n(static_cast<T*>(to) + target, run.extent, LoadUnaligned<T>(values));
        } else {
          std::memcpy(static_cast<T*>(to) + target, values, run.extent * sizeof(T));
        }
      }
    });
  }

  const BroadcastLayout& layout_;
  size_t cut_ = 0;
  int64_t inner_ = 1;
  int64_t extent_ = 1;
  std::array<bool, kMaxInputs> dense_in_block_{};
  bool shares_runs_ = false;  // only the first input changes along the innermost axis
  Indexer<int64_t, int64_t, kMaxInputs + 2> blocks_;
};

}  // namespace

int SimdLevel() { return kSimdLevel; }

bool MapAtOnce(IntArrayRef y_dims, ArrayRef<IntArrayRef> x_dims, const MapLoopSet& loops, MapBlock block) {
  const auto count_of = [](IntArrayRef dims) { return c10::multiply_integers(dims); };
  block.count = count_of(y_dims);
  if (block.count >= 2 * CPUContext::kWorthAThread || count_of(x_dims[0]) != block.count) return false;
  const int64_t others = count_of(x_dims.back());
  if (others != block.count && others != 1) return false;
  for (const IntArrayRef dims : x_dims.slice(1)) {
    if (count_of(dims) != others) return false;
  }
  block.run = others == 1 ? block.count : 1;
  loops[kSimdLevel](block);
  return true;
}

void RunMap(CPUContext& context, const BroadcastLayout& layout, const MapLoopSet& loops, const void* functor,
            Data y, ArrayRef<ConstData> x) {
  Enforce(x.size() <= kMaxInputs, "Map takes at most {} inputs", kMaxInputs);
  if (layout.elements() == 0) return;
  const MapBlocks blocks(layout, kBlock);
  context.ParallelFor(blocks.count(), blocks.block_size(), [&](int64_t begin, int64_t end) {
    blocks.Run(begin, end, loops[kSimdLevel], functor, y, x);
  });
}

}  // namespace doppio::math
