#include "doppio/core/facts.h"
#include "doppio/core/operator.h"
#include "doppio/operators/channel_layout.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/elementary.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

struct Response {
  int64_t reach;  // channels on either side
  float weight;   // of each square
  float beta;
  float bias;
};

// A row is one channel of an image or, with the channels last, all channels of a pixel.
template <class T>
struct NormalizeResponse {
  using Value = Wide<T>;

  Response response;
  bool channels_last;
  FixedDivisor<int64_t> channels;
  int64_t columns;
  const T* x;
  T *y, *scale;

  DOPPIO_INLINE void operator()(int64_t row, math::Strip strip) const {
    const T* from = x + row * columns;
    Value sums[math::Strip::kWidth];
    strip.Each([&](int slot, int64_t /*column*/) { sums[slot] = 0; });
    const int64_t count = channels.divisor(), own = channels.DivMod(row).remainder;
    const int64_t reach = std::min(response.reach, count - 1);
    for (int64_t shift = -reach; shift <= reach; ++shift) {
      const auto add = [&, near = from + shift * (channels_last ? 1 : columns)](int slot, int64_t column) {
        const Value value = near[column];
        sums[slot] += value * value;
      };
      if (channels_last) {
        strip.Each(-shift, count - shift, add);
      } else if (own + shift >= 0 && own + shift < count) {
        strip.Each(add);
      }
    }
    strip.Each(
        [&](int slot, int64_t /*column*/) { sums[slot] = response.bias + response.weight * sums[slot]; });
    if (scale != nullptr)
      strip.Each([&](int slot, int64_t column) { scale[row * columns + column] = sums[slot]; });
    const auto write = [&](const auto& power) {
      strip.Each([&](int slot, int64_t column) {
        y[row * columns + column] = static_cast<Value>(from[column]) * power(sums[slot]);
      });
    };
    // Nearly every net has this exponent.
    if (response.beta == 0.75F) return write([](Value base) { return math::Rsqrt(base * std::sqrt(base)); });
    write([&](Value base) { return std::pow(base, static_cast<Value>(-response.beta)); });
  }
};

template <class Context>
class LRNOp final : public Operator<Context> {
 public:
  explicit LRNOp(const Arguments& args) : channels_last_(args.ChannelsLast()) {
    const int64_t size = args.Positive("size", 0);
    Enforce(size % 2 == 1, "size is {}, but must be odd", size);
    Enforce(args.Float("alpha", 0) > 0 && args.Float("beta", 0) > 0, "it needs a positive alpha and beta");
    response_ = {size / 2, args.Float32("alpha", 0) / static_cast<float>(size), args.Float32("beta", 0),
                 args.Float32("bias", 1)};
  }

  TensorTypes Infer(Inputs in) const override {
    in[0].ExpectType(kFloats);
    in[0].ExpectRank(2);
    return {in[0], in[0]};
  }

  void State(Inputs /*in*/, Facts& facts) const override {
    StateEitherOrder(channels_last_, facts);
    facts.has_optional_outputs = true;
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& x = in[0];
    if (x.count() == 0) return;
    const ChannelLayout layout(x, channels_last_);
    const int64_t columns = channels_last_ ? layout.channels : layout.area;
    Dispatch(kFloats, x.dtype, [&]<class T>() {
      math::ForEachStrip(
          context, x.count() / columns, columns, 8,
          NormalizeResponse<T>{response_, channels_last_, FixedDivisor<int64_t>(layout.channels), columns,
                               x.data<T>(), out[0].data<T>(), out[1].data<T>()});
    });
  }

 private:
  bool channels_last_;
  Response response_{};
};

DOPPIO_OPERATOR(LRN, LRNOp<Context>)
    .Doc(
        "Local response normalisation. Y = X / scale^beta, where scale = bias + alpha * mean(X * X) over "
        "neighbouring channels.")
    .Inputs({"X"})
    .Outputs({"Y", "[scale]"})
    .Order()
    .Arg("size", "The odd number of channels. Those beyond the ends count as 0.")
    .Arg("alpha", "Required.")
    .Arg("beta", "Required.")
    .Arg("bias", "Default 1.");

}  // namespace
}  // namespace doppio
