#pragma once

#include <any>
#include <utility>

namespace doppio {

// What a name in a Workspace stands for: nearly always a Tensor, but any copyable value will do.
class Blob {
 public:
  bool empty() const { return !value_.has_value(); }

  // Null if the blob holds something else.
  template <class T>
  const T* Get() const {
    return std::any_cast<T>(&value_);
  }

  template <class T>
  T* GetMutable() {
    return std::any_cast<T>(&value_);
  }

  template <class T>
  void Set(T value) {
    if (T* held = GetMutable<T>()) {
      *held = std::move(value);
    } else {
      value_ = std::move(value);
    }
  }

 private:
  std::any value_;
};

}  // namespace doppio
