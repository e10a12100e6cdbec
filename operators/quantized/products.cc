// Quantized convolutions and fully connected layers.
#include <fmt/ranges.h>

#include "doppio/core/constant.h"
#include "doppio/operators/conv/conv_shape.h"
#include "doppio/operators/quantized/quantized.h"
#include "doppio/utils/math/quantized_product.h"

namespace doppio {
namespace {

using Sizes = Window::Sizes;

// Pixels of the output that all use the same part of the kernel. A convolution has one such phase, and a
// transposed one has one for each place within its stride.
struct Phase {
  Sizes first{};  // pixel of the output
  Sizes counts{1, 1, 1};
  std::vector<int64_t> kernel_places;
  std::vector<Sizes> shifts;  // for each of those: the input pixel that the phase's first pixel reads
};

// Pixel i of a phase is at first + i * output_step in the output, and reads at shift + i * input_step.
struct Plan {
  int64_t batch;
  int64_t groups = 1;
  int64_t input_channels, output_channels;
  Sizes input{1, 1, 1}, output{1, 1, 1}, input_step{1, 1, 1}, output_step{1, 1, 1};
  int64_t kernel_area = 1;
  bool transposed = false;
  std::vector<Phase> phases;

  // All that the packing of the weights depends on, beside the channels.
  std::string PhasesText() const {
    std::string text = transposed ? "transposed" : "forward";
    for (const Phase& phase : phases) text += fmt::format(" [{}]", fmt::join(phase.kernel_places, " "));
    return text;
  }

  // Where a weight is stored.
  int64_t WeightIndex(int64_t output_channel, int64_t kernel_place, int64_t channel) const {
    const int64_t depth = input_channels / groups, filters = output_channels / groups;
    if (!transposed) return (output_channel * kernel_area + kernel_place) * depth + channel;
    return ((output_channel / filters * depth + channel) * kernel_area + kernel_place) * filters +
           output_channel % filters;
  }

  void Locate(const Phase& phase, const uint8_t* x, uint8_t* y, int64_t first, int count,
              const uint8_t** taps, uint8_t** outputs) const {
    const Sizes& counts = phase.counts;
    for (int64_t pixel = first; pixel < first + count;) {
      const int64_t line = pixel / counts[2], w = pixel % counts[2], h = line % counts[1],
                    d = line / counts[1] % counts[0];
      const int64_t image = line / counts[1] / counts[0],
                    run = std::min(counts[2] - w, first + count - pixel);
      const auto row_of = [image](const Sizes& sizes, int64_t depth, int64_t height) {
        return ((image * sizes[0] + depth) * sizes[1] + height) * sizes[2];
      };
      const int64_t y_row =
          row_of(output, phase.first[0] + d * output_step[0], phase.first[1] + h * output_step[1]);
      for (int64_t i = 0; i < run; ++i)
        *outputs++ = y + (y_row + phase.first[2] + (w + i) * output_step[2]) * output_channels;
      const auto tap_count = static_cast<int64_t>(phase.shifts.size());
      for (int64_t tap = 0; tap < tap_count; ++tap) {
        const Sizes& shift = phase.shifts[tap];
        const int64_t depth = shift[0] + d * input_step[0], height = shift[1] + h * input_step[1];
        const bool inside = depth >= 0 && depth < input[0] && height >= 0 && height < input[1];
        const int64_t x_row = row_of(input, depth, height), width = inside ? input[2] : 0;
        for (int64_t i = 0, at = shift[2] + w * input_step[2]; i < run; ++i, at += input_step[2])
          taps[i * tap_count + tap] = at >= 0 && at < width ? x + (x_row + at) * input_channels : nullptr;
      }
      taps += run * tap_count;
      pixel += run;
    }
  }
};

// Calls body(place) for each place of a box, in row-major order.
template <class Body>
void ForEachPlace(const Sizes& sizes, const Body& body) {
  for (int64_t i = 0; i < Product(sizes); ++i)
    body(i, Sizes{i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]});
}

Plan PlanOf(const ConvShape& shape, bool transposed) {
  constexpr int64_t kMostPhases = 4096;
  const Window& window = shape.window;
  Plan plan{window.batch, shape.groups,  window.channels, shape.filters,
            window.input, window.output, window.stride};
  plan.kernel_area = window.kernel_area();
  plan.transposed = transposed;
  if (transposed) {
    std::swap(plan.input_channels, plan.output_channels);
    std::swap(plan.input, plan.output);
    std::swap(plan.input_step, plan.output_step);
    Enforce(Product(window.stride) <= kMostPhases, "the product of the strides must be at most {}",
            kMostPhases);
  }
  ForEachPlace(plan.output_step, [&](int64_t /*index*/, const Sizes& first) {
    Phase& phase = plan.phases.emplace_back(Phase{first});
    for (int axis = 0; axis < Window::kAxes; ++axis)
      phase.counts[axis] = CeilDiv(plan.output[axis] - first[axis], plan.output_step[axis]);
    ForEachPlace(window.kernel, [&](int64_t index, const Sizes& place) {
      Sizes shift;
      for (int axis = 0; axis < Window::kAxes; ++axis) {
        const int64_t reach = place[axis] * window.dilation[axis] - window.pad_before[axis];
        if ((first[axis] - reach) % plan.output_step[axis] != 0) return;
        shift[axis] = transposed ? (first[axis] - reach) / plan.output_step[axis] : reach;
      }
      phase.kernel_places.push_back(index);
      phase.shifts.push_back(shift);
    });
  });
  return plan;
}

class QuantizedProductOp : public Operator<CPUContext> {
 public:
  explicit QuantizedProductOp(const Arguments& args) : to_(args) {}

  TensorTypes Infer(Inputs in) const final {
    ExpectQuantized(in[0]);
    ExpectQuantized(in[1]);
    if (in.has(2)) in[2].ExpectTypeIn({ScalarType::QInt32});
    Enforce(in[2].quantization.zero_point == 0, "the zero point of {} must be 0", Quoted{in[2].name});
    PlanFor(in);
    return {to_.Type(OutputDims(in))};
  }

  double MultiplyAdds(Inputs in) const final {
    const Plan plan = PlanFor(in);
    return static_cast<double>(plan.batch * Product(plan.transposed ? plan.input : plan.output)) *
           static_cast<double>(in[1].count());
  }

  int64_t Prepare(CPUContext& context, Inputs in, Outputs /*out*/) final {
    plan_ = PlanFor(in);
    const std::string format = fmt::format(
        "int8 for the zero point {}, bias {}, groups {}, filters {}, {}", in[0].quantization.zero_point,
        in[2].source != nullptr ? Constant::NamesOf(in[2].source->constant) : "none", plan_.groups,
        plan_.output_channels, plan_.PhasesText());
    products_ = Packed<Products>(in[1], format, [&](const void* weights) { return Pack(in, weights); });
    int64_t bytes = 0;
    for (const math::QuantizedProduct& product : *products_)
      bytes = std::max(bytes, product.ScratchBytes(context));
    return bytes;
  }

  void Run(CPUContext& context, Inputs in, Outputs out) const final {
    if (out[0].count() == 0) return;
    const math::QuantizedProduct::Rounding rounding{
        in[0].quantization.scale * in[1].quantization.scale / to_.quantization.scale,
        to_.quantization.zero_point, to_.lowest()};
    for (size_t index = 0; index < products_->size(); ++index) {
      const Phase& phase = plan_.phases[index];
      const auto locate = [&](int64_t first, int count, const uint8_t** taps, uint8_t** outputs) {
        plan_.Locate(phase, in[0].data<uint8_t>(), out[0].data<uint8_t>(), first, count, taps, outputs);
      };
      (*products_)[index].Run(context, plan_.batch * Product(phase.counts), locate, rounding);
    }
  }

 protected:
  virtual Plan PlanFor(Inputs in) const = 0;
  virtual Dims OutputDims(Inputs in) const = 0;

 private:
  using Products = std::vector<math::QuantizedProduct>;

  Products Pack(Inputs in, const void* elements) const {
    Products products;
    for (const Phase& phase : plan_.phases) {
      const math::QuantizedProduct::Shape shape{plan_.groups,
                                                plan_.output_channels / plan_.groups,
                                                static_cast<int64_t>(phase.shifts.size()),
                                                plan_.input_channels / plan_.groups,
                                                in[0].quantization.zero_point,
                                                in[1].quantization.zero_point};
      const auto weight = [&, weights = static_cast<const uint8_t*>(elements)](int64_t output, int64_t tap,
                                                                               int64_t channel) {
        return weights[plan_.WeightIndex(output, phase.kernel_places[tap], channel)];
      };
      products.emplace_back(shape, weight, in[2].data<int32_t>());
    }
    return products;
  }

  QuantizedOutput to_;
  Plan plan_{};
  std::shared_ptr<const Products> products_;
};

template <class Geometry>
class QuantizedConvOp final : public QuantizedProductOp {
  static constexpr bool kTransposed = std::is_same_v<Geometry, TransposedConvArguments>;

 public:
  explicit QuantizedConvOp(const Arguments& args) : QuantizedProductOp(args), geometry_(args) {
    Enforce(args.ChannelsLast(), "it takes only the order NHWC");
  }

 private:
  Plan PlanFor(Inputs in) const override { return PlanOf(geometry_.ShapeOf(in), kTransposed); }

  Dims OutputDims(Inputs in) const override {
    const ConvShape shape = geometry_.ShapeOf(in);
    return kTransposed ? shape.window.InputDims() : shape.window.OutputDims(shape.filters);
  }

  Geometry geometry_;
};

// A 1 by 1 convolution over one line, whose pixels are X's rows.
class QuantizedFullyConnectedOp final : public QuantizedProductOp {
 public:
  explicit QuantizedFullyConnectedOp(const Arguments& args)
      : QuantizedProductOp(args), axis_(args.Int("axis", 1)), axis_w_(args.Int("axis_w", 1)) {}

 private:
  Plan PlanFor(Inputs in) const override {
    const Input &x = in[0], &weights = in[1];
    const int64_t rows = x.count(0, x.Axis(axis_)), outputs = weights.count(0, weights.Axis(axis_w_));
    const int64_t features = weights.count(weights.Axis(axis_w_), weights.rank());
    if (x.count(x.Axis(axis_), x.rank()) != features)
      x.Refuse(fmt::format("have the {} features that {} takes", features, Quoted{weights.name}));
    in[2].ExpectCount(outputs);
    const Sizes line = {1, 1, rows};
    Plan plan{1, 1, features, outputs, line, line};
    plan.phases.push_back({{}, line, {0}, {Sizes{}}});
    return plan;
  }

  Dims OutputDims(Inputs in) const override {
    Dims dims(in[0].dims.begin(), in[0].dims.begin() + in[0].Axis(axis_));
    dims.push_back(in[2].count());
    return dims;
  }

  int64_t axis_;
  int64_t axis_w_;
};

void DeclareProduct(OperatorSchema& schema) {
  schema.With(QuantizedOutput::Declare).PackedInput(1).PackedInput(2);
}

DOPPIO_OPERATOR(Int8Conv, QuantizedConvOp<ConvArguments>)
    .Extends("Conv")
    .Doc("Conv on quantized tensors, in NHWC. The bias is int32, in steps of X's scale times W's.")
    .With(DeclareProduct);
DOPPIO_SCHEMA(Int8ConvRelu).RunsAs("Int8Conv").Doc("Int8Conv, and then Relu.");

DOPPIO_OPERATOR(Int8ConvTranspose, QuantizedConvOp<TransposedConvArguments>)
    .Extends("ConvTranspose")
    .Doc("ConvTranspose on quantized tensors, in NHWC. The bias is as for Int8Conv.")
    .With(DeclareProduct);

DOPPIO_OPERATOR(Int8FC, QuantizedFullyConnectedOp)
    .Extends("FC")
    .Doc("FC on quantized tensors. The bias is as for Int8Conv.")
    .With(DeclareProduct);
DOPPIO_SCHEMA(Int8FCRelu).RunsAs("Int8FC").Doc("Int8FC, and then Relu.");

}  // namespace
}  // namespace doppio
