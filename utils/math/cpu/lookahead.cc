#include "doppio/utils/math/cpu/lookahead.h"

#include "doppio/utils/math/cpu/simd.h"

namespace doppio::math {
namespace {

constexpr int64_t kStepBytes = 2 * kCacheLine;

}  // namespace

void Lookahead::Aim(const Rows& rows, int passes) {
  rows_ = rows;
  if (rows.count == 1 && rows.list == nullptr) {
    rows_.count = kStreams;
    // An odd number of steps apart: streams a multiple of 4 KB apart are up to a third slower.
    const int64_t step = kStepBytes / element_bytes_;
    rows_.run = rows_.pitch = (CeilDiv(rows.run, kStreams * step) | 1) * step;
  }
  const bool aligned = (rows_.offset | rows_.pitch) * element_bytes_ % kCacheLine == 0;
  steps_ = CeilDiv(rows_.run * element_bytes_ + (aligned ? 0 : kCacheLine - 1), kStepBytes);
  step_cost_ = rows_.run * passes / steps_;
  next_row_ = 0;
  slack_ = 0;
  StartStreams();
}

void Lookahead::StartStreams() {
  streams_ = std::min<int64_t>(rows_.count - next_row_, kStreams);
  if (streams_ <= 0) slack_ = kIdle;
  for (int64_t stream = 0; stream < kStreams && streams_ > 0; ++stream) {
    const int64_t row = next_row_ + std::min(stream, streams_ - 1);
    starts_[stream] = (rows_.offset + (rows_.list ? rows_.list[row] : row) * rows_.pitch) * element_bytes_;
  }
  next_row_ += streams_;
  step_ = 0;
}

void Lookahead::CatchUp() {
  const int64_t last_byte = rows_.run * element_bytes_ - 1;
  while (slack_ < 0) {
    const int64_t first = std::min(step_ * kStepBytes, last_byte);
    const int64_t second = std::min(first + kCacheLine, last_byte);
    for (const void* input : inputs_) {
      for (const int64_t start : starts_) {
        Prefetch(static_cast<const char*>(input) + start + first);
        Prefetch(static_cast<const char*>(input) + start + second);
      }
    }
    slack_ += streams_ * step_cost_;
    if (++step_ == steps_) StartStreams();
  }
}

}  // namespace doppio::math
