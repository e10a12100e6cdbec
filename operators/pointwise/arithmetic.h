#pragma once

#include "doppio/utils/types.h"

namespace doppio {

struct Add {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Sub {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    return a - b;
  }
};

struct Mul {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    return a * b;
  }
};

struct Div {
  template <class T>
  DOPPIO_INLINE T operator()(T a, T b) const {
    // The two integer divisions that would kill the process.
    if constexpr (std::is_integral_v<T>) {
      if (b == 0 || b == -1) return a * b;
    }
    return a / b;
  }
};

}  // namespace doppio
