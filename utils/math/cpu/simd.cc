#include "doppio/utils/math/cpu/simd.h"

#include "doppio/utils/math/cpu/run_writer.h"

namespace doppio::math {
namespace {

template <class From, class To>
void Convert(const From* from, int64_t count, To* to) {
  constexpr int kStep = kLanes<float>;
  if (count < kStep) return static_cast<void>(std::copy_n(from, count, to));
  for (int64_t i = 0; i < count - kStep; i += kStep) StorePack(to + i, LoadPack(from + i));
  StorePack(to + count - kStep, LoadPack(from + count - kStep));
}

}  // namespace

std::pmr::memory_resource* ThreadHeap() {
  thread_local std::pmr::unsynchronized_pool_resource heap({.largest_required_pool_block = 1 << 20});
  return &heap;
}

void Widen(ConstData from, int64_t count, float* to) {
  Dispatch(TypeList<Half, BFloat16>(), from.dtype,
           [&]<class T>() { Convert(static_cast<const T*>(from.pointer), count, to); });
}

void Narrow(const float* from, int64_t count, Data to) {
  Dispatch(TypeList<Half, BFloat16>(), to.dtype,
           [&]<class T>() { Convert(from, count, static_cast<T*>(to.pointer)); });
}

void WriteWide(const void* from, int64_t count, Data to, bool bypasses_caches) {
  DispatchWritten(to.dtype, [&]<class T>() {
    const int64_t span = count * SizeOf(to.dtype) / sizeof(T);
    RunWriter<T> writer(span, bypasses_caches);
    writer.Copy(static_cast<T*>(to.pointer), span, static_cast<const Wide<T>*>(from));
    writer.Expect(static_cast<T*>(to.pointer) + span);
  });
}

}  // namespace doppio::math
