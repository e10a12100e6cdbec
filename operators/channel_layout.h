#pragma once

#include "doppio/core/operand.h"
#include "doppio/utils/math/slice_layout.h"

namespace doppio {

// A batch of images of any rank, in either order: [N, C, ...] or [N, ..., C].
struct ChannelLayout {
  bool channels_last;
  int64_t batch;
  int64_t channels;
  int64_t area;

  ChannelLayout(const Input& x, bool channels_last) : channels_last(channels_last) {
    x.ExpectRank(2);
    batch = x.dims[0];
    channels = channels_last ? x.dims.back() : x.dims[1];
    area = channels_last ? x.count(1, x.rank() - 1) : x.count(2, x.rank());
  }

  // The data as [outer, channels, inner].
  int64_t outer() const { return channels_last ? batch * area : batch; }
  int64_t inner() const { return channels_last ? 1 : area; }
  Dims dims() const { return {outer(), channels, inner()}; }
  Dims per_channel() const { return {1, channels, 1}; }

  // For statistics of each channel over the whole batch, and of each group of channels in each image.
  math::NormShape OverBatch() const { return {.rows = outer(), .groups = channels, .inner = inner()}; }
  math::NormShape OverGroups(int64_t groups) const {
    return {batch, channels_last ? area : 1, groups, groups == 0 ? 1 : channels / groups, inner()};
  }
};

inline int ChannelAxis(const TensorType& x, bool channels_last) { return channels_last ? x.rank() - 1 : 1; }

// Whether a kernel that is vectorised along the channels does well with that many.
inline bool FillsVectors(int64_t channels) { return channels >= 8; }

// Parameters and statistics have the data's type or, with half-type data, float32.
inline void ExpectParameters(const Input& data, const Input& parameters, int64_t count) {
  if (parameters.dtype != WideType(data.dtype)) parameters.ExpectTypeOf(data);
  parameters.ExpectCount(count);
}

}  // namespace doppio
