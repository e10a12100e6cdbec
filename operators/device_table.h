#pragma once

#include <vector>

#include "doppio/utils/context.h"
#include "doppio/utils/math/search.h"

namespace doppio {

// Values from an operator's arguments that its kernel reads. Upload them in Prepare.
template <class T>
class DeviceTable {
 public:
  // What a functor holds.
  struct View {
    const T* values;
    int64_t size;

    DOPPIO_INLINE const T& operator[](int64_t index) const { return values[index]; }

    // How many of the values, which must be sorted, are below `value`.
    template <class Value>
    DOPPIO_INLINE int64_t CountBelow(Value value) const {
      return PartitionPoint(size, [&](int64_t index) { return values[index] < value; });
    }
  };

  explicit DeviceTable(std::vector<T> values) : values_(std::move(values)) {}

  const std::vector<T>& values() const { return values_; }
  View view() const {
    return {static_cast<const T*>(on_device_.get()), static_cast<int64_t>(values_.size())};
  }

  void Upload(DeviceContext& context) {
    if (on_device_) return;
    on_device_ = context.Allocate(values_.size() * sizeof(T));
    context.Copy(on_device_.get(), values_.data(), values_.size() * sizeof(T));
  }

 private:
  std::vector<T> values_;
  c10::DataPtr on_device_;
};

}  // namespace doppio
