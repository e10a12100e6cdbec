#include "doppio/utils/math/tiling.h"

#include <bit>
#include <numeric>

namespace doppio::math {
namespace {

// The extent, at most `most`, of pieces along an axis whose entries are `stride` elements apart.
int Extent(int64_t size, int64_t most, int64_t stride, int64_t alignment) {
  if (size <= most) return static_cast<int>(size);
  most = std::max<int64_t>(most, 1);
  int64_t step = alignment / std::gcd(stride, alignment);
  while (step > 1 && (most < step || most % step > most / 8)) step /= 2;
  return static_cast<int>(RoundUp(EvenPiece(size, most / step * step), step));
}

int LongestReducedAxis(const SliceLayout& layout, int first) {
  int longest = first;
  for (int axis = first; axis < layout.axes.size(); axis += 2) {
    if (layout.axes[axis].size > layout.axes[longest].size) longest = axis;
  }
  return longest;
}

}  // namespace

Tiling::Tiling(const SliceLayout& layout, const TileLimits& limits) {
  ChooseBox(layout, limits);
  for (int cut = whole_axes_; cut >= 0 && layout.channels == 1; --cut) {
    if (CellElements() >= std::min(limits.min_cell, layout.slice_size)) break;
    if (cut + 1 >= layout.axes.size() || layout.axes[cut].role != Role::kKept) continue;
    if (layout.axes[cut + 1].stride < limits.min_run) break;
    Tiling deeper;
    deeper.ChooseBox(layout, limits, cut);
    if (deeper.CellElements() > CellElements()) *this = deeper;
  }
  NumberPieces(layout);
}

void Tiling::ChooseBox(const SliceLayout& layout, const TileLimits& limits, int last_cut) {
  const auto& axes = layout.axes;
  const int rank = static_cast<int>(axes.size());
  const auto take_whole = [&](const SliceLayout::Axis& axis) {
    const auto size = static_cast<int>(axis.size);
    inner_elements_ *= size;
    if (axis.role == Role::kKept) inner_slices_ *= size;
    if (axis.role == Role::kChannel) inner_channels_ *= size;
    ++whole_axes_;
  };

  // Go outwards, a reduced axis and the kept one inside it at a time, for as long as both fit.
  while (whole_axes_ < rank) {
    const int cut = axes[whole_axes_].role == Role::kKept ? whole_axes_ : -1;
    const int next = whole_axes_ + (cut >= 0 ? 1 : 0);
    const int split = cut == last_cut ? LongestReducedAxis(layout, next) : next;
    const int64_t width = cut >= 0 ? axes[cut].size : 1;
    const int64_t depth = split < rank ? axes[split].size : 1;
    const bool splits_channels = split < rank && axes[split].role == Role::kChannel;
    const int64_t cells_cost = limits.cell_cost * inner_slices_ * inner_channels_;
    const int64_t column_cost = inner_elements_ * depth + cells_cost * (splits_channels ? depth : 1);
    if (cut != last_cut && width * column_cost <= limits.capacity) {
      if (cut >= 0) take_whole(axes[cut]);
      if (split < rank) take_whole(axes[split]);
      continue;
    }

    if (cut >= 0) {
      // As many columns as fit at full depth, but no fewer than make a good run.
      int64_t step = limits.alignment / std::gcd<int64_t>(inner_elements_, limits.alignment);
      while (step > 1 && step * inner_elements_ > 2 * limits.min_run &&
             step * inner_elements_ % (limits.alignment / 2) == 0)
        step /= 2;
      int64_t least = RoundUp(CeilDiv<int64_t>(limits.min_run, inner_elements_), step);
      if (width < 2 * least) least = width;
      least = std::min(least, limits.capacity / (inner_elements_ + cells_cost));
      const int64_t most = std::max(limits.capacity / column_cost, split < rank ? least : 1);
      cut_ = {cut, Extent(width, most, inner_elements_, limits.alignment), width};
    }
    if (split < rank) {
      const int64_t run = int64_t{inner_elements_} * cut_.extent;
      const int64_t most = splits_channels ? limits.capacity / (run + cells_cost)
                                           : (limits.capacity - cells_cost * cut_.extent) / run;
      strided_ = cut_.extent < cut_.size || split != next;
      split_ = {split, Extent(depth, most, run, strided_ ? 1 : limits.alignment), depth};
      splits_channels_ = splits_channels;
      pitch_ = strided_ ? axes[split].stride : 0;
    }
    return;
  }
}

void Tiling::NumberPieces(const SliceLayout& layout) {
  int64_t slices = inner_slices_;
  for (int index = whole_axes_; index < static_cast<int>(layout.axes.size()); ++index) {
    const auto [size, stride, role] = layout.axes[index];
    const bool partial = index == cut_.axis || index == split_.axis;
    const int64_t extent = !partial ? 1 : role == Role::kKept ? cut_.extent : split_.extent;
    const int64_t count = CeilDiv(size, extent);
    const int64_t position = partial ? extent : 0;
    if (role == Role::kKept) {
      tiles_.Push(count, {stride * extent, slices * extent, position});
      slices *= size;
    } else if (role == Role::kChannel) {
      chunks_.Push(count, {stride * extent, position, extent, 0});
    } else {
      chunks_.Push(count, {stride * extent, position, 0, layers_});
      layers_ *= count;
    }
  }
}

SmallVector<Tiling::BoxAxis, 6> Tiling::Box(const SliceLayout& layout, const Piece& piece,
                                            int64_t pitch) const {
  SmallVector<BoxAxis, 6> box;
  for (int index = 0; index < whole_axes_; ++index) {
    const auto [size, stride, role] = layout.axes[index];
    box.push_back({size, stride, role, false});
  }
  if (cut_.axis >= 0) box.push_back({piece.slices / inner_slices_, inner_elements_, Role::kKept, false});
  if (split_.axis >= 0) {
    const SliceLayout::Axis& axis = layout.axes[split_.axis];
    box.push_back({piece.depth, strided_ ? pitch : axis.stride, axis.role, true});
  }
  return box;
}

}  // namespace doppio::math
