// Indices and lengths as a kernel reads them. An operator that checks them says so in its schema
// (ChecksIndices); the executor then waits for it, and throws the first fault that it reported.
#pragma once

#include "doppio/core/operand.h"
#include "doppio/utils/context.h"
#include "doppio/utils/math/prefetch.h"

namespace doppio {

// Reports a bad value in one of the operator's inputs.
class InputCheck {
 public:
  InputCheck() = default;
  InputCheck(DeviceContext& context, int input) : fault_(context.index_fault()), input_(input) {}

  // Whether 0 <= value < limit. If not, the kernel must make no access through that value.
  DOPPIO_INLINE bool Admits(int64_t value, int64_t limit) const {
    if (value >= 0 && value < limit) [[likely]]
      return true;
    Report(IndexFault::kOutOfRange, value, limit);
    return false;
  }

  DOPPIO_INLINE void ExpectSum(int64_t sum, int64_t expected) const {
    if (sum != expected) Report(IndexFault::kWrongSum, sum, expected);
  }

 private:
  DOPPIO_INLINE void Report(IndexFault::Kind kind, int64_t value, int64_t limit) const {
    int32_t before = IndexFault::kNone;
#ifdef __CUDA_ARCH__
    before = atomicCAS(&fault_->kind, before, kind);
#else
    __atomic_compare_exchange_n(&fault_->kind, &before, kind, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
#endif
    if (before != IndexFault::kNone) return;
    fault_->input = input_;
    fault_->value = value;
    fault_->limit = limit;
  }

  IndexFault* fault_ = nullptr;
  int input_ = 0;
};

// An int32 or int64 input, so that kernels are not compiled for each. False if the net leaves it out.
class Indices : public InputCheck {
 public:
  Indices() = default;
  Indices(DeviceContext& context, Inputs in, int input)
      : InputCheck(context, input), data_(in[input].pointer), wide_(in[input].dtype == ScalarType::Long) {}

  // Values that the operator has worked out from an input.
  Indices(InputCheck check, const int64_t* values) : InputCheck(check), data_(values), wide_(true) {}

  DOPPIO_INLINE explicit operator bool() const { return data_ != nullptr; }

  DOPPIO_INLINE int64_t operator[](int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }

  DOPPIO_INLINE void Prefetch(int64_t i) const {
    math::Prefetch(static_cast<const int32_t*>(data_) + (wide_ ? 2 * i : i));
  }

  // Element i if it is from 0 to limit - 1, and else -1.
  DOPPIO_INLINE int64_t Below(int64_t i, int64_t limit) const {
    const int64_t value = (*this)[i];
    return Admits(value, limit) ? value : -1;
  }

  // Element i if it is from 0 to `most`, and else 0. Without the input, `most`.
  DOPPIO_INLINE int64_t Length(int64_t i, int64_t most) const {
    return *this ? std::max<int64_t>(Below(i, most + 1), 0) : most;
  }

 private:
  const void* data_ = nullptr;
  bool wide_ = false;
};

}  // namespace doppio
