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

struct Relu {
  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x < 0 ? 0 : x;
  }
};

struct Times {
  double factor;

  template <class T>
  DOPPIO_INLINE T operator()(T x) const {
    return x * static_cast<T>(factor);
  }
};

// then(first(x...))
template <class First, class Then>
struct Chain {
  First first;
  Then then;

  template <class... Ts>
  DOPPIO_INLINE auto operator()(Ts... x) const {
    return then(first(x...));
  }
};

}  // namespace doppio
