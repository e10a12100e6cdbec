// How the slice engine sees a dense tensor.
//
// A *slice* is the set of elements that are reduced to one result. Slices are numbered in row-major order of
// the kept axes. A *cell* is the part of a slice that lies in one channel, and so shares one scale and one
// shift. Only GroupNorm's slices have more than one cell.
#pragma once

#include <algorithm>

#include "doppio/utils/dims.h"
#include "doppio/utils/fixed_divisor.h"

namespace doppio::math {

struct SliceLayout {
  enum class Role : uint8_t {
    kKept,
    kReduced,
    kChannel
  };  // a channel axis is reduced, and tells cells apart
  struct Axis {
    int64_t size;
    int64_t stride;
    Role role;
  };

  SmallVector<Axis, 6> axes;  // innermost first; none of size 1, and no two neighbours of one role
  int64_t slices = 1;
  int64_t slice_size = 1;
  int64_t channels = 1;  // in one slice

  // The axes where y_dims has a 1 are reduced.
  static SliceLayout OfReduction(IntArrayRef x_dims, IntArrayRef y_dims);

  // Adds an axis outside all the others.
  void Push(int64_t size, Role role);

  int64_t elements() const { return slices * slice_size; }
};

// The data of any norm, seen as [batch, rows, groups, channels, inner]. Statistics belong to a (batch, group)
// and parameters to a (group, channel).
struct NormShape {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t groups = 1;
  int64_t channels = 1;
  int64_t inner = 1;

  int64_t statistics() const { return batch * groups; }
  int64_t parameters() const { return groups * channels; }
  int64_t slice_size() const { return rows * channels * inner; }

  // Each slice is one contiguous row with a parameter for every element, as in LayerNorm.
  bool is_rows() const { return rows == 1 && groups == 1 && inner == 1 && channels > 1; }

  // In the case of rows, the channels are a plain reduced axis.
  SliceLayout Layout() const;
};

// Which of a norm's parameters belongs to a cell.
class ParameterIndex {
 public:
  explicit ParameterIndex(const NormShape& shape)
      : groups_(std::max<int64_t>(shape.groups, 1)), channels_(shape.channels) {}

  DOPPIO_INLINE int64_t operator()(int64_t slice, int64_t channel) const {
    return groups_.DivMod(slice).remainder * channels_ + channel;
  }

 private:
  FixedDivisor<int64_t> groups_;
  int64_t channels_;
};

}  // namespace doppio::math
