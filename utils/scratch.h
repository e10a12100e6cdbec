#pragma once

#include "doppio/utils/context.h"

namespace doppio {

// Deals out arrays from a context's scratch. Without a context it only measures, and its pointers are null.
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(DeviceContext& context) : context_(&context) {}

  bool measures() const { return context_ == nullptr; }
  int64_t bytes() const { return bytes_; }

  template <class T>
  T* Take(int64_t count) {
    constexpr int64_t kAlignment = 256;
    const int64_t offset = bytes_;
    const int64_t lines = Product({count, sizeof(T)}) / kAlignment + 1;  // Product refuses an overflow
    bytes_ = Product({offset / kAlignment + lines, kAlignment});
    return measures() ? nullptr : reinterpret_cast<T*>(context_->scratch<char>(bytes_) + offset);
  }

 private:
  DeviceContext* context_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace doppio
