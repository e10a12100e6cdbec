// A large tensor is moved box by box, each with long runs in both x and y. A box is prefetched while the one
// before is moved, transposed into a buffer, and written from there in whole runs.
#include <numeric>
#include <vector>

#include "doppio/utils/math/cpu/lookahead.h"
#include "doppio/utils/math/cpu/run_writer.h"
#include "doppio/utils/math/cpu/tile_mover.h"
#include "doppio/utils/math/transpose_tiles.h"

namespace doppio::math {
namespace {

constexpr int64_t kSmallTileBytes = 16 << 10;
constexpr int64_t kBoxTileBytes = 2 << 10;  // small, to prefetch between them
constexpr int64_t kLongestRun = 64 << 10;   // that a box is asked to have

// What a box loses, as a share of its time: this many bytes for each run, and more as it fills the L2 cache.
constexpr double kReadRunCost = 256;
constexpr double kAlignedWriteRunCost = 128;
constexpr double kWriteRunCost = 384;  // its partial cache lines are read too
constexpr double kCacheBytes = 384 << 10;

// The contiguous runs that make up a box in one tensor. All in bytes.
struct Runs {
  int64_t length;
  std::pmr::vector<int64_t> offsets{ThreadHeap()};

  // The axes are in that tensor's order, with its strides first.
  Runs(ArrayRef<PairedAxis> axes, int64_t element_bytes) : length(element_bytes) {
    for (; !axes.empty() && axes[0].first_stride == length; axes = axes.slice(1)) length *= axes[0].extent;
    for (auto [offset, unused] : Points(axes)) offsets.push_back(offset);
  }
};

struct Box {
  TileMover mover;  // from x to the buffer
  Runs x_runs;
  Runs y_runs;

  int64_t bytes() const { return y_runs.length * static_cast<int64_t>(y_runs.offsets.size()); }

  static Box Of(const PairedAxes& axes, IntArrayRef extents, int64_t element_bytes) {
    PairedAxes to_buffer;
    PairedAxes in_y;
    int64_t dense_stride = element_bytes;
    for (size_t index = 0; index < axes.size(); dense_stride *= extents[index++]) {
      if (extents[index] == 1) continue;
      to_buffer.push_back({extents[index], axes[index].first_stride, dense_stride});
      in_y.push_back({extents[index], axes[index].second_stride, 0});
    }
    PairedAxes in_x;
    for (const int index : InputOrder(to_buffer)) in_x.push_back(to_buffer[index]);
    return {{to_buffer, element_bytes, kBoxTileBytes}, {in_x, element_bytes}, {in_y, element_bytes}};
  }
};

// The bytes from a box's corner to the first gap, going through the axes in that order.
int64_t RunOf(const PairedAxes& axes, ArrayRef<int> order, IntArrayRef extents, int64_t element_bytes) {
  int64_t run = element_bytes;
  for (const int index : order) {
    run *= extents[index];
    if (extents[index] < axes[index].extent) break;
  }
  return run;
}

// Tries every pair of run lengths, so at most two axes are cut.
Dims BoxExtents(const PairedAxes& axes, int64_t element_bytes) {
  const SmallVector<int, 8> x_order = InputOrder(axes);
  SmallVector<int, 8> y_order(axes.size());
  std::iota(y_order.begin(), y_order.end(), 0);
  const int64_t shortest = std::max(4 * element_bytes, kCacheLine);
  Dims best;
  double least = std::numeric_limits<double>::max();
  for (int64_t x_wanted = shortest; x_wanted <= kLongestRun; x_wanted *= 2) {
    for (int64_t y_wanted = shortest; y_wanted <= kLongestRun; y_wanted *= 2) {
      Dims extents;
      bool aligned = true;
      for (const auto [size, x_stride, y_stride] : axes) {
        const auto wanted = static_cast<int64_t>(
            std::bit_ceil<uint64_t>(std::max(CeilDiv(x_wanted, x_stride), CeilDiv(y_wanted, y_stride))));
        extents.push_back(2 * size < 3 * wanted ? size : wanted);
        if (extents.back() < size)
          aligned &= extents.back() * y_stride % kCacheLine == 0 && size * y_stride % kCacheLine == 0;
      }
      const double cost =
          kReadRunCost / RunOf(axes, x_order, extents, element_bytes) +
          (aligned ? kAlignedWriteRunCost : kWriteRunCost) / RunOf(axes, y_order, extents, element_bytes) +
          static_cast<double>(Product(extents) * element_bytes) / kCacheBytes;
      if (cost < least) std::tie(least, best) = std::pair(cost, extents);
    }
  }
  return best;
}

class Boxes {
 public:
  Boxes(const PairedAxes& axes, int64_t element_bytes) {
    // The last box on an axis takes what is left, from a half to one and a half of the usual.
    SmallVector<Dims, 4> shapes = {BoxExtents(axes, element_bytes)};
    for (const int index : InputOrder(axes)) {
      const auto [size, x_stride, y_stride] = axes[index];
      const int64_t extent = shapes[0][index];
      const int64_t count = (size + extent / 2) / extent;
      std::array<int64_t, 4> strides = {extent * x_stride, extent * y_stride};
      if (size % extent != 0) {
        strides[2 + last_positions_.size()] = 1;
        last_positions_.push_back(count - 1);
        for (size_t shape = 0, known = shapes.size(); shape < known; ++shape) {
          shapes.push_back(Dims(shapes[shape]));
          shapes.back()[index] = size - (count - 1) * extent;
        }
      }
      places_.Push(count, strides);
    }
    shapes_.reserve(shapes.size());
    for (const Dims& extents : shapes) shapes_.push_back(Box::Of(axes, extents, element_bytes));
  }

  int64_t count() const { return places_.count(); }

  void Move(int64_t begin, int64_t end, const char* x, uint8_t* y, bool bypasses_caches) const {
    const int64_t most = std::ranges::max_element(shapes_, {}, &Box::bytes)->bytes();
    char* buffer = static_cast<char*>(ThreadBuffer(most + 2 * kCacheLine)) + kCacheLine;
    Lookahead ahead({x}, 1);
    for (int64_t index = begin; index < end; ++index) {
      if (index + 1 < end) {
        const Place next = Locate(index + 1);
        const Runs& runs = next.box.x_runs;
        ahead.Aim({next.x_offset, std::ssize(runs.offsets), runs.length, 1, runs.offsets.data()}, 2);
      }
      const Place place = Locate(index);
      const TileMover& mover = place.box.mover;
      const int64_t share = place.box.bytes() / mover.tiles();
      for (int64_t tile = 0; tile < mover.tiles(); ++tile) {
        ahead.Advance(share);
        mover.Move(tile, x + place.x_offset, buffer);
      }
      Write(place.box.y_runs, reinterpret_cast<const uint8_t*>(buffer), y + place.y_offset, bypasses_caches,
            ahead);
    }
    EndStreaming();
  }

 private:
  struct Place {
    const Box& box;
    int64_t x_offset;
    int64_t y_offset;
  };

  Place Locate(int64_t index) const {
    const auto offsets = places_(index);
    int shape = 0;
    for (size_t cut = 0; cut < last_positions_.size(); ++cut) {
      if (offsets[2 + cut] == last_positions_[cut]) shape += 1 << cut;
    }
    return {shapes_[shape], offsets[0], offsets[1]};
  }

  static void Write(const Runs& runs, const uint8_t* from, uint8_t* y, bool bypasses_caches,
                    Lookahead& ahead) {
    constexpr size_t kRunsAhead = 8;
    RunWriter<uint8_t> writer(runs.length, bypasses_caches);
    for (size_t run = 0; run < std::min(kRunsAhead, runs.offsets.size()); ++run)
      writer.Expect(y + runs.offsets[run]);
    for (size_t run = 0; run < runs.offsets.size(); ++run, from += runs.length) {
      if (run + kRunsAhead < runs.offsets.size()) writer.Expect(y + runs.offsets[run + kRunsAhead]);
      for (auto [start, count] : Stretches<1024>(runs.length)) {
        ahead.Advance(count);
        writer.Copy(y + runs.offsets[run] + start, count, from + start);
      }
    }
  }

  std::pmr::vector<Box> shapes_{
      ThreadHeap()};  // the usual one, and the last along each cut axis and along both
  SmallVector<int64_t, 2> last_positions_;
  Indexer<int64_t, int64_t, 4> places_;  // to x, to y, and along each cut axis
};

}  // namespace

void TransposeTiles(CPUContext& context, const Permutation& permutation, const void* x, void* y) {
  const int64_t bytes = permutation.elements() * permutation.element_bytes;
  int64_t element_bytes = permutation.element_bytes;
  PairedAxes axes;
  for (const auto [size, x_stride, y_stride] : permutation.axes) {
    if (axes.empty() && x_stride == 1) {
      element_bytes *= size;
    } else {
      axes.push_back({size, x_stride * permutation.element_bytes, y_stride * permutation.element_bytes});
    }
  }
  if (bytes < kPrefetchedBytes) {
    const TileMover mover(axes, element_bytes, kSmallTileBytes);
    return context.ParallelFor(mover.tiles(), mover.tile_bytes() / 4, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile)
        mover.Move(tile, static_cast<const char*>(x), static_cast<char*>(y));
    });
  }
  const Boxes boxes(axes, element_bytes);
  context.ParallelFor(boxes.count(), bytes / 4 / boxes.count(), [&](int64_t begin, int64_t end) {
    boxes.Move(begin, end, static_cast<const char*>(x), static_cast<uint8_t*>(y), BypassesCaches(y, bytes));
  });
}

}  // namespace doppio::math
