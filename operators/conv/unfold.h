// Between images and matrices of their windows. An image's matrix is [channel, kernel, output] in NCHW, and
// [output, group, kernel, channel] in NHWC.
#pragma once

#include "doppio/operators/conv/window.h"

namespace doppio {

// Both work on window.batch images; padding reads as 0.
template <class Context>
void Unfold(Context& context, const Window& window, int64_t groups, ConstData images, Data matrices);

// Each pixel gets the sum of all that unfolding would have copied from it, and its channel's bias, if any.
template <class Context>
void Fold(Context& context, const Window& window, int64_t groups, ConstData matrices, const void* bias,
          Data images);

}  // namespace doppio
