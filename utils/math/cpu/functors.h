// The CPU's half of math/functors.h. Only the innermost loop is a template; what surrounds it is compiled
// once.
#pragma once

#include <cstring>
#include <utility>

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/cpu/map.h"
#include "doppio/utils/span.h"

namespace doppio::math {

template <class Functor>
void ForEach(CPUContext& context, int64_t count, const Functor& functor) {
  constexpr int64_t kTypicalCost = 8;
  context.ParallelFor(count, kTypicalCost, [&functor](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) functor(i);
  });
}

template <class Functor>
void GatherRows(CPUContext& context, int64_t rows, int64_t row_bytes, const Functor& source_row,
                const void* x, void* y) {
  if (row_bytes == 0) return;
  context.ParallelFor(rows, CeilDiv(row_bytes, 4), [&](int64_t begin, int64_t end) {
    constexpr int64_t kBatch = 256;
    int64_t sources[kBatch];
    for (int64_t first = begin; first < end; first += kBatch) {
      const int64_t count = std::min(kBatch, end - first);
      for (int64_t i = 0; i < count; ++i) sources[i] = source_row(first + i);
      CopyListedRows({sources, sources + count}, row_bytes, x, static_cast<char*>(y) + first * row_bytes,
                     rows * row_bytes);
    }
  });
}

// A functor's loop, once for each instruction set. `flatten` inlines the functor into each.
template <class Functor, class Out, class... Ins>
struct MapLoops {
  template <size_t... kIndex>
  static void Loop(const MapBlock& block, std::index_sequence<kIndex...> /*inputs*/) {
    const Functor functor = *static_cast<const Functor*>(block.functor);
    const int64_t count = block.count;
    Out* y = static_cast<Out*>(block.y);
    const void* const x[] = {block.x[kIndex]...};
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) y[i] = functor(static_cast<const Ins*>(x[kIndex])[i]...);
  }

  [[gnu::flatten]] static void Baseline(const MapBlock& block) {
    Loop(block, std::index_sequence_for<Ins...>());
  }

#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2,fma")]] static void Avx2(const MapBlock& block) { Baseline(block); }
  [[gnu::flatten, gnu::target("avx512f,avx512vl,avx512bw,avx512dq,fma")]] static void Avx512(
      const MapBlock& block) {
    Baseline(block);
  }
  static constexpr MapLoopSet kAll = {Baseline, Avx2, Avx512};
#else
  static constexpr MapLoopSet kAll = {Baseline};
#endif
};

template <class Functor, class Out, class... Ins>
void Map(CPUContext& context, const Functor& functor, Span<Out> y, Span<const Ins>... x) {
  RunMap(context, BroadcastLayout(y.dims, {x.dims...}), MapLoops<Functor, Wide<Out>, Wide<Ins>...>::kAll,
         &functor, {y.data, kTypeOf<Out>}, {ConstData{x.data, kTypeOf<Ins>}...});
}

}  // namespace doppio::math
