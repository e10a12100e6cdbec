#pragma once
#include <cstdint>
#include <cstdlib>
namespace doppio::math {
template <class T>
T Tune(const char* name, T value) {
  const char* s = std::getenv(name);
  return s ? static_cast<T>(std::atoll(s)) : value;
}
}  // namespace doppio::math
