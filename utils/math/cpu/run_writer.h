#pragma once

#include "doppio/utils/math/cpu/odometer.h"
#include "doppio/utils/math/cpu/pack.h"

namespace doppio::math {

// Writes contiguous spans of an output, a run at a time, in aligned packs: one that straddles two runs waits
// in a register for the second. So whole cache lines can go around the caches, wherever the runs end.
template <class T>
class RunWriter {
 public:
  RunWriter(int64_t span, bool bypasses_caches) : span_(span), bypasses_caches_(bypasses_caches) {}

  // Announces a span. Its partial lines go through the cache, and a miss would hold up every later store.
  void Expect(const T* to) const {
    if (Address(to) % kCacheLine != 0) Prefetch(to);
    if (Address(to + span_) % kCacheLine != 0) Prefetch(to + span_);
  }

  // Continues the span, or starts one if that is full. pack_at(i) gives the run's elements from i on. It is
  // asked for packs that overhang the run's ends, and never for elements that have been written.
  template <class PackAt>
  DOPPIO_INLINE void Write(T* to, int64_t count, const PackAt& pack_at) {
    if (end_ == nullptr) StartSpan(to);
    int64_t i = -LaneOf(to);
    if (i < 0) {
      waiting_ = Splice(waiting_, -i, pack_at(i));
      if (i + kLanes<T> <= count) {
        to + i < end_ - span_ ? StoreWithin(end_ - span_, end_, to + i, waiting_) : Store(to + i, waiting_);
      }
      i += kLanes<T>;
    }
    const int64_t last = count - kLanes<T>;
    if (IsStreamed(to + i) && IsStreamed(to + last)) {
      for (; i + kLanes<T> <= last; i += 2 * kLanes<T>) {
        const Pack<T> first = pack_at(i);
        const Pack<T> second = pack_at(i + kLanes<T>);
        StreamBits(to + i, Encode<T>(first));
        StreamBits(to + i + kLanes<T>, Encode<T>(second));
      }
    }
    for (; i <= last; i += kLanes<T>) Store(to + i, pack_at(i));
    if (i < count) waiting_ = pack_at(i);
    if (to + count == end_) EndSpan();
  }

  // The same for a run in memory, with margins.
  DOPPIO_INLINE void Copy(T* to, int64_t count, const Wide<T>* from) {
    Write(to, count, [from](int64_t i) DOPPIO_FLAT { return LoadPack(from + i); });
  }

 private:
  static uintptr_t Address(const T* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
  static int64_t LaneOf(const T* pointer) { return Address(pointer) / sizeof(T) % kLanes<T>; }

  bool IsStreamed(const T* to) const { return Address(to) - first_line_ < streamed_bytes_; }

  DOPPIO_INLINE void StartSpan(T* to) {
    end_ = to + span_;
    if (!bypasses_caches_) return;
    first_line_ = RoundUp(Address(to), kCacheLine);
    streamed_bytes_ = std::max(Address(end_) / kCacheLine * kCacheLine, first_line_) - first_line_;
  }

  DOPPIO_INLINE void EndSpan() {
    if (LaneOf(end_) != 0) StoreWithin(end_ - span_, end_, end_ - LaneOf(end_), waiting_);
    end_ = nullptr;
  }

  DOPPIO_INLINE void Store(T* to, Pack<T> pack) const {
    const PackBits<T> bits = Encode<T>(pack);
    if (IsStreamed(to)) return StreamBits(to, bits);
    std::memcpy(static_cast<void*>(to), &bits, sizeof(bits));
  }

  [[gnu::noinline]] static void StoreWithin(T* begin, T* end, T* to, Pack<T> pack) {
    T lanes[kLanes<T>];
    StorePack(lanes, pack);
    begin = std::max(begin, to);
    std::memcpy(static_cast<void*>(begin), lanes + (begin - to),
                (std::min(end, to + kLanes<T>) - begin) * sizeof(T));
  }

  int64_t span_;
  bool bypasses_caches_;
  T* end_ = nullptr;  // of the span
  uintptr_t first_line_ = 0;
  uintptr_t streamed_bytes_ = 0;
  Pack<T> waiting_{};
};

// Calls `body.template operator()<T>()` with the T to write that type as: a half type, or else bytes.
template <class Body>
void DispatchWritten(ScalarType type, const Body& body) {
  Dispatch(TypeList<Half, BFloat16, uint8_t>(), IsHalf(type) ? type : c10::kByte, body);
}

}  // namespace doppio::math
