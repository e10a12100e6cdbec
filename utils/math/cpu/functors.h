// The CPU's half of math/functors.h. Only the innermost loop is a template; what surrounds it is compiled
// once.
#pragma once

#include <cstring>
#include <tuple>
#include <utility>

#include "doppio/utils/cpu_context.h"
#include "doppio/utils/math/cpu/copy_rows.h"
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
  const auto list = [&source_row](int64_t first, int64_t count, int64_t* sources) {
    const Functor functor = source_row;
    for (int64_t i = 0; i < count; ++i) sources[i] = functor(first + i);
  };
  int64_t period = 0;
  if constexpr (requires { source_row.period(); }) period = source_row.period();
  CopyRows(context, {rows, row_bytes, period, list, static_cast<const char*>(x), static_cast<char*>(y)});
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
    if constexpr (sizeof...(Ins) > 1) {
      if (const int64_t run = block.run; run > 1) {
        for (int64_t start = 0, index = 0; start < count; start += run, ++index) {
          const std::tuple shared{static_cast<const Ins*>(x[kIndex])[index]...};
#pragma omp simd
          for (int64_t i = start; i < start + run; ++i)
            y[i] = functor((kIndex == 0 ? static_cast<const Ins*>(x[0])[i] : std::get<kIndex>(shared))...);
        }
        return;
      }
    }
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
  const MapLoopSet& loops = MapLoops<Functor, Wide<Out>, Wide<Ins>...>::kAll;
  if constexpr (!kIsHalf<Out> && !(kIsHalf<Ins> || ...)) {
    const void* const inputs[] = {x.data...};
    if (MapAtOnce(y.dims, {x.dims...}, loops, {&functor, y.data, inputs})) return;
  }
  RunMap(context, BroadcastLayout(y.dims, {x.dims...}), loops, &functor, {y.data, kTypeOf<Out>},
         {ConstData{x.data, kTypeOf<Ins>}...});
}

}  // namespace doppio::math
