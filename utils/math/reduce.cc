#include "doppio/utils/math/reduce.h"

#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/reduce_programs.h"
#include "doppio/utils/math/slices.h"

namespace doppio::math {
namespace {

template <class Acc>
struct InvStdFunctor {
  Vector<Acc> variance;
  Vector<Acc> inv_std;
  Acc epsilon;

  DOPPIO_INLINE void operator()(int64_t i) const { inv_std.Set(i, Rsqrt(variance[i] + epsilon)); }
};

template <class T, bool kLargest, class Context>
void ReduceToExtremum(Context& context, const SliceLayout& layout, ConstData x, Data y) {
  if (layout.slice_size > 0) {
    RunSlices<T>(context, layout, ExtremumProgram<Wide<T>, kLargest>{.result = y}, {{x.pointer}});
    return;
  }
  Dispatch(kNumbers, y.dtype, [&]<class Y>() {
    const Y furthest = kLargest ? std::numeric_limits<Y>::lowest() : std::numeric_limits<Y>::max();
    Fill(context, layout.slices, furthest, static_cast<Y*>(y.pointer));
  });
}

}  // namespace

template <class Context>
void Reduce(Context& context, Reduction reduction, IntArrayRef x_dims, IntArrayRef y_dims, ConstData x,
            Data y) {
  const SliceLayout layout = SliceLayout::OfReduction(x_dims, y_dims);
  const auto sum = [&]<class T, int kPower>(double scale) {
    const SumProgram<Wide<T>, kPower> program{.result = y, .scale = static_cast<Wide<T>>(scale)};
    RunSlices<T>(context, layout, program, {{x.pointer}});
  };
  const double share = 1.0 / static_cast<double>(std::max<int64_t>(layout.slice_size, 1));
  switch (reduction) {
    case Reduction::kSum:
      return Dispatch(kNumbers, x.dtype, [&]<class T>() { sum.template operator()<T, 0>(1); });
    case Reduction::kMean:
      return Dispatch(kFloats, x.dtype, [&]<class T>() { sum.template operator()<T, 0>(share); });
    case Reduction::kL1:
      return Dispatch(kFloats, x.dtype, [&]<class T>() { sum.template operator()<T, 1>(1); });
    case Reduction::kL2:
      return Dispatch(kFloats, x.dtype, [&]<class T>() { sum.template operator()<T, 2>(1); });
    case Reduction::kMax:
      return Dispatch(kNumbers, x.dtype,
                      [&]<class T>() { ReduceToExtremum<T, true>(context, layout, x, y); });
    case Reduction::kMin:
      return Dispatch(kNumbers, x.dtype,
                      [&]<class T>() { ReduceToExtremum<T, false>(context, layout, x, y); });
  }
}
DOPPIO_INSTANTIATE(Reduce);

template <class Context>
void Moments(Context& context, IntArrayRef x_dims, IntArrayRef y_dims, ConstData x, Data mean,
             Data variance) {
  Dispatch(kFloats, x.dtype, [&]<class T>() {
    const MomentsProgram<Wide<T>> program{.mean = mean, .variance = variance};
    RunSlices<T>(context, SliceLayout::OfReduction(x_dims, y_dims), program, {{x.pointer}});
  });
}
DOPPIO_INSTANTIATE(Moments);

template <class Context>
void PowerSums(Context& context, IntArrayRef x_dims, IntArrayRef y_dims, double scale, ConstData x, Data sum,
               Data sum_of_squares) {
  Dispatch(kFloats, x.dtype, [&]<class T>() {
    const TwoSumsProgram<Wide<T>, 1> program{
        .first = sum, .second = sum_of_squares, .scale = static_cast<Wide<T>>(scale)};
    RunSlices<T>(context, SliceLayout::OfReduction(x_dims, y_dims), program, {{x.pointer}});
  });
}
DOPPIO_INSTANTIATE(PowerSums);

template <class Context>
void InvStd(Context& context, int64_t count, double epsilon, ConstData variance, Data inv_std) {
  Dispatch(kFloats, variance.dtype, [&]<class T>() {
    ForEach(context, count, InvStdFunctor<Wide<T>>{variance, inv_std, static_cast<Wide<T>>(epsilon)});
  });
}
DOPPIO_INSTANTIATE(InvStd);

}  // namespace doppio::math
