#include "doppio/core/blob.h"

namespace doppio {

void Blob::Set(Tensor tensor) {
  auto* held = GetMutable<Tensor>();
  if (held == nullptr) return Set<Tensor>(std::move(tensor));
  if (next_alias_ != this) {
    const bool fits = tensor.defined() && tensor.dtype() == held->dtype() && tensor.count() == held->count();
    if (!fits || tensor.dtype() == kString) Leave();
    for (Blob* alias = next_alias_; alias != this; alias = alias->next_alias_) {
      Tensor& theirs = *alias->GetMutable<Tensor>();
      theirs = tensor.View({tensor.dtype(), theirs.dims(), tensor.type().quantization});
    }
  }
  *held = std::move(tensor);
}

void Blob::Join(Blob& other) {
  if (&other == this) return;
  Leave();
  value_ = other.value_;
  next_alias_ = std::exchange(other.next_alias_, this);
}

void Blob::Leave() {
  Blob* previous = this;
  while (previous->next_alias_ != this) previous = previous->next_alias_;
  Blob* next = std::exchange(next_alias_, this);
  if (previous != this) previous->next_alias_ = next;
}

}  // namespace doppio
