#pragma once

#include <string>

#include "doppio/core/tensor.h"

namespace doppio {

// The first elements of a host tensor, for people to read: "1 2 3 ...".
std::string ElementsText(const Tensor& tensor, int64_t most);

template <class T>
std::string ElementText(T value) {
  if constexpr (std::is_integral_v<T>) {
    return fmt::format("{}", +value);
  } else {
    return fmt::format("{:.6g}", static_cast<double>(value));
  }
}

}  // namespace doppio
