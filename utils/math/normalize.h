// The arithmetic of every norm, forward and backward. Data has one of kFloats. With half-type data, each
// vector of parameters or statistics is of that type or float32, and beta is like gamma. A null vector is
// left out: it is not written, and it is read as the value that changes nothing.
#pragma once

#include "doppio/utils/math/slice_layout.h"

namespace doppio::math {

// Averages over batches: out = momentum * in + (1 - momentum) * this batch's. The variance is the unbiased
// one.
struct RunningStatistics {
  double momentum = 0;
  ConstData mean_in;
  ConstData variance_in;
  Data mean_out;
  Data variance_out;
};

// What a norm saves for its gradient.
struct SavedStatistics {
  Data mean;
  Data spread;                 // 1 / sqrt(variance + epsilon),
  bool spread_is_std = false;  // or its reciprocal
  RunningStatistics running;
};

// y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, then ReLU if asked.
struct NormalizeArgs {
  NormShape shape;
  double epsilon;
  ConstData x;
  ConstData gamma;
  ConstData beta;
  Data y;
  SavedStatistics saved;
  bool relu = false;
};

template <class Context>
void Normalize(Context& context, const NormalizeArgs& args);

// Saves the statistics of `count` values per slice from their sums and sums of squares.
template <class Context>
void SaveStatisticsOfSums(Context& context, int64_t slices, int64_t count, double epsilon, ConstData sum,
                          ConstData sum_of_squares, const SavedStatistics& saved);

// y = exp(x) / sum(exp(x)), along each row.
template <class Context>
void Softmax(Context& context, int64_t rows, int64_t columns, ConstData x, Data y);

struct NormalizeGradientArgs {
  NormShape shape;
  ConstData dy;
  ConstData x;
  ConstData mean;
  ConstData spread;
  bool spread_is_std = false;
  ConstData gamma;
  Data dx;
  Data dgamma;
  Data dbeta;
};

// Uses the first NormalizeGradientScratch bytes of the context's scratch, a multiple of 16.
template <class Context>
void NormalizeGradient(Context& context, const NormalizeGradientArgs& args);

template <class Context>
int64_t NormalizeGradientScratch(Context& context, const NormShape& shape, ScalarType dtype);

// Per channel: y = (x + offset - mean) * inv_std * scale + bias, then ReLU if asked.
struct ChannelAffine {
  NormShape shape;  // with a group for each channel, and one batch
  ConstData offset;
  ConstData mean;
  ConstData inv_std;
  ConstData scale;
  ConstData bias;
  bool relu = false;
};

// Its gradients, in one pass, with mean and inv_std held fixed.
struct ChannelAffineGradients {
  Data dx;
  Data doffset;
  Data dscale;
  Data dbias;
};

template <class Context>
void ChannelAffineGradient(Context& context, const ChannelAffine& affine, ConstData dy, ConstData x,
                           const ChannelAffineGradients& gradients);

}  // namespace doppio::math
