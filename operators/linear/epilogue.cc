#include "doppio/operators/linear/fusion.h"
#include "doppio/utils/math/functors.h"

namespace doppio {
namespace {

struct AddAndLimit {
  math::Limits limits;

  template <class... Ts>
  DOPPIO_INLINE auto operator()(Ts... terms) const {
    return limits((... + terms));
  }
};

}  // namespace

template <class Context>
void ApplyEpilogue(Context& context, const Epilogue& epilogue, const void* bias, int channel_axis, Inputs in,
                   const Output& y) {
  Dims per_channel(y.rank(), 1);
  per_channel[channel_axis] = y.dims[channel_axis];
  Dispatch(kFloats, y.dtype, [&]<class T>() {
    const auto add = [&](auto... terms) {
      math::Map(context, AddAndLimit{epilogue.limits}, y.as<T>(), Span<const T>{y.data<T>(), y.dims},
                terms...);
    };
    const Span<const T> biases{static_cast<const T*>(bias), per_channel},
        residual = in[Epilogue::kResidual].as<T>();
    if (bias != nullptr && epilogue.has_residual) return add(biases, residual);
    if (bias != nullptr || epilogue.has_residual) return add(bias != nullptr ? biases : residual);
    if (!epilogue.limits.are_open()) add();
  });
}
DOPPIO_INSTANTIATE(ApplyEpilogue);

}  // namespace doppio
