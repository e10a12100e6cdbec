#pragma once

#include <any>
#include <utility>

#include "doppio/core/tensor.h"

namespace doppio {

// Stands in a blob that a compiled net had no need to write, so that no stale value does.
struct OptimisedAway {};

// What a name in a Workspace stands for: nearly always a Tensor, but any copyable value will do.
class Blob {
 public:
  Blob() = default;
  Blob(const Blob&) = delete;
  Blob& operator=(const Blob&) = delete;
  ~Blob() { Leave(); }

  bool empty() const { return !value_.has_value(); }

  // Null if the blob holds something else.
  template <class T>
  const T* Get() const {
    return std::any_cast<T>(&value_);
  }

  // Null unless it holds a defined one.
  const Tensor* tensor() const {
    const auto* held = Get<Tensor>();
    return held != nullptr && held->defined() ? held : nullptr;
  }

  template <class T>
  T* GetMutable() {
    return std::any_cast<T>(&value_);
  }

  template <class T>
  void Set(T value) {
    Leave();
    value_ = std::move(value);
  }
  void Set(Tensor tensor);
  void Clear() { Set(std::any()); }

  // Takes the other's value, but not its aliases.
  void CopyFrom(const Blob& other) { Set(other.value_); }

  // Takes the other's tensor, and becomes its alias: a tensor that is set in one then shows in the other, in
  // that one's shape. A tensor of another type or size ends that.
  void Join(Blob& other);
  bool is_aliased() const { return next_alias_ != this; }

 private:
  void Leave();

  std::any value_;
  Blob* next_alias_ = this;  // they form a ring
};

}  // namespace doppio
