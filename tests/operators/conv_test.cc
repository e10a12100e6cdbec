#include <cmath>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

// Random windows over one to three spatial axes. The references work in NCHW.
struct Geometry {
  Dims input, output, kernel, strides, dilations, pads;
  bool channels_last = RandomInt(0, 1) == 1;

  Geometry(int rank, int64_t most_dilation) : pads(2 * rank) {
    for (int axis = 0; axis < rank; ++axis) {
      kernel.push_back(RandomInt(1, 3));
      strides.push_back(RandomInt(1, 2));
      dilations.push_back(RandomInt(1, most_dilation));
      pads[axis] = RandomInt(0, kernel[axis] - 1);
      pads[axis + rank] = RandomInt(0, 2) > 0 ? pads[axis] : RandomInt(0, kernel[axis] - 1);
      const int64_t span = (kernel[axis] - 1) * dilations[axis] + 1;
      input.push_back(span + RandomInt(0, 12 / rank));
      output.push_back((input[axis] + pads[axis] + pads[axis + rank] - span) / strides[axis] + 1);
    }
  }

  static Dims With(Dims leading, const Dims& spatial) {
    leading.append(spatial);
    return leading;
  }

  OperatorCheck& Describe(OperatorCheck&& check) const {
    return check.Arg("order", channels_last ? "NHWC" : "NCHW")
        .Arg("kernels", kernel)
        .Arg("strides", strides)
        .Arg("dilations", dilations)
        .Arg("pads", pads);
  }

  Array Reorder(const Array& x, bool to_nchw) const {
    Dims axes;
    for (size_t axis = 0; axis < x.dims.size(); ++axis) axes.push_back(static_cast<int64_t>(axis));
    if (channels_last) std::rotate(axes.begin() + 1, to_nchw ? axes.end() - 1 : axes.begin() + 2, axes.end());
    return Permute(x, axes);
  }

  // Calls body(place in the kernel, place in the input) for the taps of one output that are not padding.
  void ForEachTap(const Dims& index, const std::function<void(const Dims&, const Dims&)>& body) const {
    Array::Generate(kernel, [&](const Dims& tap) {
      Dims place;
      for (size_t axis = 0; axis < tap.size(); ++axis) {
        place.push_back(index[2 + axis] * strides[axis] + tap[axis] * dilations[axis] - pads[axis]);
        if (place[axis] < 0 || place[axis] >= input[axis]) return 0;
      }
      body(tap, place);
      return 0;
    });
  }
};

TEST_P(OnDevice, Conv) {
  for (int draw = 0; draw < 24; ++draw) {
    const Geometry g(std::array{2, 1, 2, 3}[draw % 4], 2);
    const int64_t batch = draw == 0 ? 0 : RandomInt(1, 3);
    const int64_t groups = RandomInt(1, 3);
    const int64_t width = std::array{1, 3, 8}[RandomInt(0, 2)];
    const int64_t filters = std::array{1, 5, 8}[RandomInt(0, 2)];
    const bool has_bias = draw % 3 != 0;
    for (const char* engine : {"NNPACK", "MOBILE,GEMM"}) {
      OperatorCheck check = g.Describe(Check("Conv"));
      check.Engine(engine).Arg("group", groups).Tolerance(2);
      check.Input(g.Reorder(Normal(Geometry::With({batch, groups * width}, g.input)), false));
      check.Input(g.Reorder(Normal(Geometry::With({groups * filters, width}, g.kernel)), false));
      if (has_bias) check.Input(Normal({groups * filters}));
      check.Equals([&](const Arrays& in) {
        const Array x = g.Reorder(in[0], true);
        const Array weights = g.Reorder(in[1], true);
        const Array y =
            Array::Generate(Geometry::With({batch, groups * filters}, g.output), [&](const Dims& index) {
              double sum = has_bias ? in[2].values[index[1]] : 0;
              g.ForEachTap(index, [&](const Dims& tap, const Dims& place) {
                for (int64_t c = 0; c < width; ++c) {
                  sum += weights.at(Geometry::With({index[1], c}, tap)) *
                         x.at(Geometry::With({index[0], index[1] / filters * width + c}, place));
                }
              });
              return sum;
            });
        return Arrays{g.Reorder(y, false)};
      });
    }
  }
}

TEST_P(OnDevice, Pooling) {
  for (int draw = 0; draw < 24; ++draw) {
    const Geometry g(draw % 3 + 1, 1);
    const bool largest = draw % 2 == 0;
    const bool counts_padding = RandomInt(0, 1) == 1;
    Array input = Normal(Geometry::With({2, 5}, g.input), -3);
    input.values[3] = NAN;
    g.Describe(Check(largest ? "MaxPool" : "AveragePool"))
        .Arg("count_include_pad", counts_padding)
        .Input(g.Reorder(input, false))
        .Equals([&](const Arrays& in) {
          const Array x = g.Reorder(in[0], true);
          const Array y = Array::Generate(Geometry::With({2, 5}, g.output), [&](const Dims& index) {
            double sum = 0, count = 0, most = -INFINITY;
            g.ForEachTap(index, [&](const Dims&, const Dims& place) {
              const double value = x.at(Geometry::With({index[0], index[1]}, place));
              sum += value;
              most = std::max(most, value);
              ++count;
            });
            return largest && !std::isnan(sum)
                       ? most
                       : sum / (counts_padding ? static_cast<double>(Product(g.kernel)) : count);
          });
          return Arrays{g.Reorder(y, false)};
        });
  }
  Check("AveragePool")
      .Arg("global_pooling", 1)
      .Arg("kernel", 0)
      .Arg("order", "NHWC")
      .Input(Normal({2, 7, 5, 3}))
      .Equals([](const Arrays& in) { return Arrays{Mean(in[0], {2, 1, 1, 3})}; });
}

TEST_P(OnDevice, ALargeAverageStaysAccurate) {
  const Array tenths({1, 1, 1000, 1001}, std::vector(1001000, 0.1));
  Check("AveragePool").Arg("kernel", 1000).Input(tenths).Types({c10::kFloat}).Equals([](const Arrays&) {
    return Arrays{Array({1, 1, 1, 2}, {0.1, 0.1})};
  });
}

TEST_P(OnDevice, LegacyPadding) {
  const Array row({1, 1, 1, 6}, {1, 2, 3, 4, 5, 6});
  const auto expect = [&](const char* type, int mode, int64_t kernel, int64_t stride,
                          const std::vector<double>& values) {
    OperatorCheck check = Check(type);
    check.Arg("legacy_pad", mode)
        .Arg("kernel_h", 1)
        .Arg("kernel_w", kernel)
        .Arg("stride_h", 1)
        .Arg("stride_w", stride)
        .Input(row);
    if (type == std::string("Conv")) check.Input(Array({1, 1, 1, kernel}, std::vector<double>(kernel, 1)));
    check.Equals(
        [&](const Arrays&) { return Arrays{Array({1, 1, 1, static_cast<int64_t>(values.size())}, values)}; });
  };
  expect("Conv", 1, 3, 2, {6, 12});
  expect("Conv", 2, 3, 2, {6, 12, 11});
  expect("Conv", 2, 1, 3, {2, 5});  // negative padding
  expect("MaxPool", 3, 3, 2, {3, 5, 6});
  expect("AveragePool", 3, 3, 2, {2, 4, 5.5});
}

TEST_P(OnDevice, WindowsRefuseBadInput) {
  const Array weights = Normal({4, 3, 3, 3});
  Check("Conv")
      .Arg("kernel", 3)
      .Input(Normal({3, 8, 8}))
      .Input(weights)
      .IsRefused("'in0' is float32 [3, 8, 8], but must have 4 axes");
  Check("Conv")
      .Arg("kernel", 3)
      .Input(Normal({1, 8, 8, 3}))
      .Input(weights)
      .IsRefused("must have the 3 channels that 'in1' takes");
  Check("Conv")
      .Arg("kernel", 5)
      .Input(Normal({1, 3, 8, 8}))
      .Input(weights)
      .IsRefused("must match the kernel [5, 5]");
  Check("Conv").Input(Normal({1, 3, 2, 8})).Input(weights).IsRefused("at least as large as the kernel");
  Check("MaxPool")
      .Arg("kernel", 2)
      .Arg("pads", Dims{0, 0, 3, 3})
      .Input(weights)
      .IsRefused("smaller than the kernel");
  Check("MaxPool").Arg("kernel", 2).Arg("stride", 0).Input(weights).IsRefused("a stride must be from 1");
  Check("MaxPool")
      .Arg("kernel", 2)
      .Arg("pad_t", 1)
      .Input(weights)
      .IsRefused("only some of the pad_ arguments");
}

}  // namespace
}  // namespace doppio::testing
