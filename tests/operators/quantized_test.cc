#include <cmath>

#include "doppio/core/net.h"
#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

Tensor Quantized(const Array& levels, Quantization quantization, ScalarType dtype = ScalarType::QUInt8) {
  return levels.ToTensor(c10::toUnderlying(dtype)).View({dtype, levels.dims, quantization});
}

Array Levels(const Tensor& tensor) { return Array(tensor.View({ScalarType::Byte, tensor.dims()})); }

std::string Op(const std::string& type, const char* inputs, const std::string& arguments,
               const char* output = "y") {
  return fmt::format("op {{ type: '{}' input: [{}] output: '{}' {} }}", type, inputs, output, arguments);
}

std::string Int(const char* name, int64_t value) {
  return fmt::format("arg {{ name: '{}' i: {} }}", name, value);
}

constexpr const char* kChannelsLast = "arg { name: 'order' s: 'NHWC' }";

// The same operator on the levels' distances from their zero points, in float64, gives the exact sums.
void ExpectExactProduct(Workspace& workspace, Device device, const std::string& type, const Dims& x_dims,
                        const Dims& w_dims, int64_t outputs, const std::string& arguments,
                        bool rectifies = false) {
  SCOPED_TRACE(fmt::format("{} of {} and {}", type, x_dims, w_dims));
  const Array x = Integers(x_dims, 0, 255), w = Integers(w_dims, 0, 255),
              b = Integers({outputs}, -9999, 9999);
  const auto x_zero = static_cast<int32_t>(RandomInt(100, 160)),
             w_zero = static_cast<int32_t>(RandomInt(100, 160));
  workspace.Feed("x", Quantized(x, {0.5, x_zero}));
  workspace.Feed("w", Quantized(w, {0.25, w_zero}));
  workspace.Feed("b", Quantized(b, {0.125, 0}, ScalarType::QInt32));
  workspace.Feed("X", (x - x_zero).ToTensor(c10::kDouble));
  workspace.Feed("W", (w - w_zero).ToTensor(c10::kDouble));
  workspace.Feed("B", b.ToTensor(c10::kDouble));
  const std::string quantized = Op("Int8" + type + (rectifies ? "Relu" : ""), "'x', 'w', 'b'",
                                   arguments + Int("Y_scale", 128) + Int("Y_zero_point", 120));
  workspace.RunNetOnce(ParseNetText(quantized + Op(type, "'X', 'W', 'B'", arguments, "sums")), device);
  const Array expected = Map(Array(workspace.Fetch("sums")), [&](double sum) {
    return std::clamp(std::nearbyint(sum / 1024) + 120, rectifies ? 120.0 : 0, 255.0);
  });
  EXPECT_EQ(workspace.Get("y").type(), (TensorType{ScalarType::QUInt8, expected.dims, {128, 120}}));
  EXPECT_EQ(Levels(workspace.Fetch("y")).values, expected.values);
}

TEST_P(OnDevice, Int8ProductsAreExact) {
  const auto check = [&](const auto&... arguments) {
    ExpectExactProduct(workspace(), device(), arguments...);
  };
  const std::string strided = kChannelsLast + Int("pad", 1) + Int("stride", 2);
  for (const int64_t filters : {3, 16, 37, 85}) {
    check("Conv", Dims{2, 9, 11, 3}, Dims{filters, 3, 3, 3}, filters, strided, true);
    check("Conv", Dims{1, 10, 13, 40}, Dims{filters, 1, 1, 40}, filters, kChannelsLast);
    check("Conv", Dims{1, 8, 8, 10}, Dims{2 * filters, 2, 3, 5}, 2 * filters,
          strided + Int("group", 2) + Int("dilation", 2));
    check("Conv", Dims{2, 7, 9, filters}, Dims{filters, 3, 3, 1}, filters, strided + Int("group", filters));
    check("Conv", Dims{1, 7, 9, filters}, Dims{filters, 5, 2, 1}, filters, strided + Int("group", filters),
          true);
    check("ConvTranspose", Dims{2, 4, 5, 6}, Dims{6, 4, 3, filters}, filters, strided + Int("adj", 1));
    check("FC", Dims{13, 7, 9}, Dims{filters, 63}, filters, "");
  }
  check("ConvTranspose", Dims{1, 3, 3, 4}, Dims{4, 1, 2, 5}, 10,
        kChannelsLast + Int("stride", 3) + Int("group", 2));
  check("Conv", Dims{1, 4, 5, 6, 3}, Dims{7, 2, 3, 3, 3}, 7, strided);
  check("Conv", Dims{0, 4, 4, 8}, Dims{8, 1, 1, 8}, 8, kChannelsLast);
}

TEST_P(OnDevice, Int8WeightsArePackedAnewWhenTheyChange) {
  Net net(ParseNetText(Op("Int8FC", "'x', 'w', 'b'", "")), workspace(), {device()});
  const auto run = [&](const Array& x, int32_t zero_point) {
    workspace().Feed("x", Quantized(x, {1, zero_point}));
    net.Run();
    return Levels(workspace().Fetch("y")).values;
  };
  workspace().Feed("w", Quantized({{1, 1}, {2}}, {}));
  workspace().Feed("b", Quantized(Vector({1}), {}, ScalarType::QInt32));
  EXPECT_EQ(run({{1, 1}, {5}}, 0), std::vector<double>{11});
  EXPECT_EQ(run({{2, 1}, {5, 6}}, 4), (std::vector<double>{3, 5}));
  workspace().Feed("w", Quantized({{1, 1}, {3}}, {}));
  EXPECT_EQ(run({{1, 1}, {5}}, 4), std::vector<double>{4});
  workspace().Feed("b", Quantized(Vector({9}), {}, ScalarType::QInt32));
  EXPECT_EQ(run({{1, 1}, {5}}, 4), std::vector<double>{12});
}

TEST_P(OnDevice, Int8PointwiseAndWrappedOperators) {
  const auto levels = [&](const std::string& net) {
    return RunNet(net), Levels(workspace().Fetch("y")).values;
  };
  using Numbers = std::vector<double>;
  const std::string halves = "arg { name: 'Y_scale' f: 0.5 }" + Int("Y_zero_point", 10);
  workspace().Feed("floats", Vector({-99, -1.25, 0.8, 999, NAN}).ToTensor(c10::kFloat));
  EXPECT_EQ(levels(Op("Int8Quantize", "'floats'", halves)), (Numbers{0, 8, 12, 255, 0}));
  RunNet(Op("Int8Dequantize", "'y'", "", "back"));
  EXPECT_EQ(Fetched("back"), (Numbers{-5, -1, 1, 122.5, -5}));
  EXPECT_REFUSED(RunNet(Op("Transpose", "'y'", "")), "must not be quantized");

  // These stand for -2, 0, 1 and 5, and for 1 four times.
  RunNet(R"(op { type: 'Int8GivenTensorFill' output: 'x' arg { name: 'shape' ints: [1, 1, 2, 2] }
                 arg { name: 'values' s: '\x06\x0a\x0c\x14' } )" +
         halves + "}");
  RunNet(
      "op { type: 'Int8GivenIntTensorFill' output: 'ones' arg { name: 'shape' ints: 2 } arg { name: 'values' "
      "ints: [2, 2] } arg { name: 'Y_scale' f: 0.5 } }");
  workspace().Feed("other", Quantized({{1, 1, 2, 2}, {4, 4, 4, 4}}, {1, 3}));
  EXPECT_EQ(levels(Op("Int8Sum", "'x', 'other'", halves)), (Numbers{8, 12, 14, 22}));
  EXPECT_EQ(levels(Op("Int8AddRelu", "'x', 'other'", halves)), (Numbers{10, 12, 14, 22}));
  EXPECT_EQ(levels(Op("Int8Relu", "'x'", halves)), (Numbers{10, 10, 12, 20}));
  EXPECT_EQ(levels(Op("Int8LeakyRelu", "'x'", halves + "arg { name: 'alpha' f: 0.5 }")),
            (Numbers{8, 10, 12, 20}));
  EXPECT_EQ(levels(Op("Int8MaxPool", "'x'", Int("global_pooling", 1))), (Numbers{12, 20}));
  EXPECT_EQ(levels(Op("Int8AveragePool", "'x'", halves + Int("global_pooling", 1))), (Numbers{9, 15}));
  EXPECT_EQ(levels(Op("Int8Transpose", "'x'", halves + "arg { name: 'axes' ints: [0, 1, 3, 2] }")),
            (Numbers{6, 12, 10, 20}));
  EXPECT_EQ(levels(Op("Int8Concat", "'x', 'other'", halves + kChannelsLast)),
            (Numbers{6, 10, 12, 12, 12, 20, 12, 12}));
  EXPECT_EQ(levels(Op("Int8Concat", "'x', 'other'", halves)), (Numbers{6, 10, 12, 20, 12, 12, 12, 12}));
  EXPECT_EQ(levels(Op("Int8Softmax", "'x'", "arg { name: 'Y_scale' f: 0.00390625 }")),
            (Numbers{0, 2, 5, 250}));
  EXPECT_EQ(levels(Op("Int8GroupNorm", "'x', 'ones', 'ones'", halves + kChannelsLast + Int("group", 2))),
            (Numbers{10, 10, 14, 14}));
  EXPECT_EQ(levels(Op("Int8Flatten", "'x'", halves)), (Numbers{6, 10, 12, 20}));
  EXPECT_REFUSED(RunNet(Op("Int8Flatten", "'x'", Int("Y_scale", 2))), "must be those of 'x'");
}

}  // namespace
}  // namespace doppio::testing
