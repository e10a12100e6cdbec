// The operators that the compiler makes, and convolutions large enough for every path of the CPU's kernels.
#include <cmath>

#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

struct Layer {
  int64_t batch, height, width, channels, filters;
  int64_t kernel = 1, stride = 1, groups = 1;

  int64_t pad() const { return kernel / 2; }
  Dims x() const { return {batch, height, width, channels}; }
  Dims weights() const { return {filters, kernel, kernel, channels / groups}; }
  Dims y() const { return {batch, (height - 1) / stride + 1, (width - 1) / stride + 1, filters}; }

  OperatorCheck& Describe(OperatorCheck&& check) const {
    return check.Arg("order", "NHWC")
        .Arg("kernel", kernel)
        .Arg("stride", stride)
        .Arg("pad", pad())
        .Arg("group", groups)
        .Types({c10::kFloat, c10::kHalf, c10::kBFloat16});
  }

  template <class Sum = double>
  Array Convolve(const Array& images, const Array& w) const {
    const int64_t depth = channels / groups;
    return Array::Generate(y(), [&](const Dims& at) {
      Sum sum = 0;
      for (int64_t tap = 0; tap < kernel * kernel; ++tap) {
        const int64_t row = at[1] * stride + tap / kernel - pad(),
                      column = at[2] * stride + tap % kernel - pad();
        if (row < 0 || row >= height || column < 0 || column >= width) continue;
        const double* pixel = &images.values[((at[0] * height + row) * width + column) * channels +
                                             at[3] / (filters / groups) * depth];
        const double* filter = &w.values[(at[3] * kernel * kernel + tap) * depth];
        for (int64_t c = 0; c < depth; ++c) sum += pixel[c] * filter[c];
      }
      return sum;
    });
  }
};

Array Limited(const Array& x, double low, double high) {
  return Map(x, [=](double value) { return value < low ? low : value > high ? high : value; });
}

TEST_P(OnDevice, FusedConv) {
  for (const Layer& layer : std::vector<Layer>{{2, 9, 7, 1100, 70},  // in several turns
                                               {1, 1, 5, 40, 600},
                                               {3, 30, 31, 64, 200},
                                               {1, 9, 9, 58, 58},
                                               // threads share the filters
                                               {1, 37, 70, 3, 24, 7, 2},  // whole lines of a window
                                               {2, 9, 9, 130, 34, 3, 2},  // turns end within a tap
                                               {1, 11, 9, 68, 136, 1, 2, 4},
                                               {2, 18, 21, 19, 83, 3},  // Winograd, 4 by 4
                                               {1, 4, 6, 200, 48, 3},   // and 2 by 2
                                               {2, 9, 12, 37, 37, 3, 1, 37},
                                               {1, 9, 12, 37, 37, 3, 2, 37},
                                               {1, 6, 19, 21, 21, 5, 1, 21}}) {
    Array x = Normal(layer.x());
    for (int draw = 0; draw < 2; ++draw) {
      layer.Describe(Check("FusedConv"))
          .Arg("min", -3.0)
          .Arg("max", 40.0)
          .Input(x)
          .Input(Normal(layer.weights(), 0))
          .Input(Normal({layer.filters}))
          .Input(Normal(layer.y()))
          .Tolerance(2)
          .Equals([&](const Arrays& in) {
            return Arrays{Limited(layer.Convolve(in[0], in[1]) + in[2] + in[3], -3, 40)};
          });
      x.values[x.values.size() / 2] = NAN;
      x.values[1] = INFINITY;
    }
  }
}

TEST_P(OnDevice, LargeDepthwiseConv) {
  for (const Layer& layer : {Layer{3, 23, 20, 40, 40, 3, 1, 40}, Layer{5, 29, 31, 58, 58, 3, 2, 58}}) {
    layer.Describe(Check("ConvRelu"))
        .Input(Normal(layer.x()))
        .Input(Normal(layer.weights(), 0))
        .Input(Normal({layer.filters}))
        .Tolerance(2)
        .Equals([&](const Arrays& in) {
          return Arrays{Limited(layer.Convolve(in[0], in[1]) + in[2], 0, INFINITY)};
        });
  }
}

TEST_P(OnDevice, FusedConvWithAPrologueAndSources) {
  const Layer wide{3, 20, 17, 72, 128};
  OperatorCheck plain = wide.Describe(Check("FusedConv"));
  plain.Arg("prologue_max", 1.0)
      .Input(Normal(wide.x()))
      .Input(Normal(wide.weights(), 0))
      .Input(Normal({wide.filters}));
  for (int vector = 0; vector < 3; ++vector) plain.Input(Normal({wide.channels}), c10::kFloat);
  if (device().is_cpu()) plain.Types({c10::kFloat});
  plain.Tolerance(2).Equals([&](const Arrays& in) {
    return Arrays{wide.Convolve(Limited((in[0] - in[3]) * in[4] + in[5], -INFINITY, 1), in[1]) + in[2]};
  });

  const Layer layer{2, 5, 9, 600, 20, 1, 2, 2};
  const Dims sources = RandomPermutation(layer.channels);
  OperatorCheck check = layer.Describe(Check("FusedConv"));
  check.Arg("prologue_min", 0.0)
      .Arg("sources", sources)
      .Input(Normal(layer.x()))
      .Input(Normal(layer.weights(), 0))
      .Input(Normal({layer.filters}));
  for (int vector = 0; vector < 3; ++vector) check.Input(Normal({layer.channels}), c10::kFloat);
  if (device().is_cpu()) check.Types({c10::kFloat});
  check.Equals([&](const Arrays& in) {
    const Array scaled = Limited((in[0] - in[3]) * in[4] + in[5], 0, INFINITY);
    const Array gathered = Array::Generate(
        layer.x(), [&](const Dims& at) { return scaled(at[0], at[1], at[2], sources[at[3]]); });
    return Arrays{layer.Convolve(gathered, in[1]) + in[2]};
  });
  Layer{1, 2, 2, 2, 2}
      .Describe(Check("FusedConv"))
      .Arg("sources", Dims{0, 2})
      .Input(Normal({1, 2, 2, 2}))
      .Input(Normal({2, 1, 1, 2}))
      .Input(Normal({2}))
      .IsRefused("sources must list 2 channels");
}

TEST_P(OnDevice, FusedFCAndScaleChannels) {
  Check("FusedFC")
      .Arg("min", 0.0)
      .Input(Normal({6, 9}))
      .Input(Normal({4, 9}))
      .Input(Normal({4}))
      .Input(Normal({6, 4}))
      .Tolerance(2)
      .Equals([](const Arrays& in) {
        const Array sums = Sum(in[0].As({6, 1, 9}) * in[1], {6, 4, 1}).As({6, 4});
        return Arrays{Limited(sums + in[2] + in[3], 0, INFINITY)};
      });
  Check("ScaleChannels")
      .Arg("order", "NHWC")
      .Arg("max", 1.0)
      .Types({c10::kFloat})
      .Input(Normal({2, 3, 5}))
      .Input(Normal({5}))
      .Input(Normal({5}))
      .Input(Normal({5}))
      .Equals(
          [](const Arrays& in) { return Arrays{Limited((in[0] - in[1]) * in[2] + in[3], -INFINITY, 1)}; });
}

// Against float64, beside a plain loop in float32. The values span six orders of magnitude.
void ExpectFloat32Accuracy(Workspace& workspace, Device device, const Layer& layer) {
  const Array x =
      Map(Normal(layer.x(), 0) * Map(Uniform({layer.channels}, -7, 7), [](double e) { return std::exp(e); }),
          [](double v) { return std::abs(v); });
  workspace.Feed("x", x.ToTensor(c10::kFloat));
  workspace.Feed("w", Normal(layer.weights(), 0).ToTensor(c10::kFloat));
  const Array exact = layer.Convolve(Array(workspace.Get("x")), Array(workspace.Get("w")));
  const auto error_of = [&](const Array& y) {
    return std::sqrt(Sum((y - exact) * (y - exact), {1, 1, 1, 1}).values[0] /
                     Sum(exact * exact, {1, 1, 1, 1}).values[0]);
  };
  workspace.RunNetOnce(
      ParseNetText(fmt::format("op {{ type: 'Conv' input: ['x', 'w'] output: 'y' "
                               "arg {{ name: 'order' s: 'NHWC' }} arg {{ name: 'pad' i: {} }} }}",
                               layer.pad())),
      device);
  const double error = error_of(Array(workspace.Fetch("y")));
  EXPECT_LT(error, 2 * error_of(layer.Convolve<float>(Array(workspace.Get("x")), Array(workspace.Get("w")))));
  EXPECT_LT(error, 1e-6);
}

// Winograd on the CPU, and split products on a GPU.
TEST_P(OnDevice, FastConvolutionsAreAsAccurateAsPlainOnes) {
  for (const Layer& layer :
       {Layer{1, 28, 28, 128, 64, 3}, Layer{1, 20, 20, 32, 64}, Layer{1, 9, 9, 4000, 40}})
    ExpectFloat32Accuracy(workspace(), device(), layer);
}

}  // namespace
}  // namespace doppio::testing
