#pragma once

#include "doppio/utils/dims.h"

namespace doppio {

// Dense elements and the shape to see them in. It owns neither.
template <class T>
struct Span {
  T* data;
  IntArrayRef dims;
};

}  // namespace doppio
