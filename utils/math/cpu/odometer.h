// Ranges for the CPU's loop nests. Unlike callbacks, they do not make the compiler copy the body at each
// level.
#pragma once

#include <array>
#include <iterator>

#include "doppio/utils/dims.h"

namespace doppio::math {

// An axis with a stride in each of two arrays.
struct PairedAxis {
  int64_t extent;
  int64_t first_stride;
  int64_t second_stride;
};
using PairedAxes = SmallVector<PairedAxis, 8>;

// The two offsets of every point of a box, the first axis fastest. No extent is 0.
class Points {
 public:
  struct Point {
    int64_t first;
    int64_t second;
  };

  struct Iterator {
    Points& points;
    PairedAxis inner;
    int64_t left;  // on the inner axis
    Point point;

    [[gnu::always_inline]] Point operator*() const { return point; }
    [[gnu::always_inline]] bool operator==(std::default_sentinel_t /*end*/) const { return left == 0; }
    [[gnu::always_inline]] void operator++() {
      point = {point.first + inner.first_stride, point.second + inner.second_stride};
      if (--left > 0 || !points.Carry()) return;
      left = inner.extent;
      point = points.corner_;
    }
  };

  explicit Points(ArrayRef<PairedAxis> axes) : axes_(axes) {
    for (size_t axis = 1; axis < axes.size(); ++axis) counts_[axis] = 0;
  }

  [[gnu::always_inline]] Iterator begin() {
    const PairedAxis inner = axes_.empty() ? PairedAxis{1, 0, 0} : axes_[0];
    return {*this, inner, inner.extent, {0, 0}};
  }
  static std::default_sentinel_t end() { return {}; }

 private:
  // Moves the corner along the outer axes. Returns whether there was room.
  [[gnu::always_inline]] bool Carry() {
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      const bool wraps = counts_[axis] + 1 == axes_[axis].extent;
      const int64_t step = wraps ? -counts_[axis] : 1;
      counts_[axis] += step;
      corner_.first += step * axes_[axis].first_stride;
      corner_.second += step * axes_[axis].second_stride;
      if (!wraps) return true;
    }
    return false;
  }

  ArrayRef<PairedAxis> axes_;
  Point corner_{0, 0};
  std::array<int64_t, kMaxRank> counts_;
};

// The parts of a run, short enough to sum plainly and to prefetch between. None is longer than one and a half
// times kUsual.
template <int kUsual = 512>
class Stretches {
 public:
  struct Stretch {
    int64_t start;
    int64_t count;
  };

  explicit Stretches(int64_t run) : left_(run) {}

  [[gnu::always_inline]] Stretches begin() const { return *this; }
  static std::default_sentinel_t end() { return {}; }

  [[gnu::always_inline]] Stretch operator*() const {
    return {start_, left_ <= kUsual * 3 / 2 ? left_ : kUsual};
  }
  [[gnu::always_inline]] bool operator==(std::default_sentinel_t /*end*/) const { return left_ == 0; }
  [[gnu::always_inline]] void operator++() {
    start_ += kUsual;
    left_ -= (**this).count;
  }

 private:
  int64_t start_ = 0;
  int64_t left_;
};

}  // namespace doppio::math
