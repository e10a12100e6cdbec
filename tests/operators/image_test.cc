#include <cmath>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

// Checks an operator on images in both orders, against a reference for NCHW. Other inputs stay as they are.
void InBothOrders(const OperatorCheck& check, const Arrays& inputs, int images,
                  const std::function<Array(const Arrays&)>& reference) {
  for (const bool last : {false, true}) {
    OperatorCheck ordered = check;
    ordered.Arg("order", last ? "NHWC" : "NCHW");
    for (int i = 0; i < inputs.size(); ++i)
      ordered.Input(last && i < images ? Permute(inputs[i], {0, 2, 3, 1}) : inputs[i]);
    ordered.Equals([&](Arrays in) {
      for (int i = 0; last && i < images; ++i) in[i] = Permute(in[i], {0, 3, 1, 2});
      return Arrays{last ? Permute(reference(in), {0, 2, 3, 1}) : reference(in)};
    });
  }
}

TEST_P(OnDevice, PadImage) {
  const auto source = [](std::string_view mode, int64_t place, int64_t size) {
    while (mode == "reflect" && (place < 0 || place >= size))
      place = place < 0 ? -place : 2 * size - 2 - place;
    return mode == "edge" ? std::clamp<int64_t>(place, 0, size - 1) : place < size ? place : -1;
  };
  for (const char* mode : {"constant", "reflect", "edge"}) {
    InBothOrders(Check("PadImage").Arg("mode", mode).Arg("value", 7.0).Arg("pads", Dims{5, -2, 1, 3}),
                 {Normal({2, 3, 3, 280})}, 1, [&](const Arrays& in) {
                   return Array::Generate({2, 3, 9, 281}, [&](const Dims& i) {
                     const int64_t h = source(mode, i[2] - 5, 3), w = source(mode, i[3] + 2, 280);
                     return h < 0 || w < 0 ? 7 : in[0](i[0], i[1], h, w);
                   });
                 });
  }
  Check("PadImage").Arg("pad", -2).Input(Normal({1, 1, 3, 3})).IsRefused("large enough");
}

TEST_P(OnDevice, SpaceToBatchAndBack) {
  for (const int64_t pad : {0, 1}) {
    const Array x = Integers({2, 3, 4, 6}, 1, 99);
    const Array batch = Array::Generate({8, 3, 2 + pad, 3 + pad}, [&](const Dims& i) {
      const int64_t h = 2 * i[2] + i[0] / 4 - pad, w = 2 * i[3] + i[0] / 2 % 2 - pad;
      return h >= 0 && h < 4 && w >= 0 && w < 6 ? x(i[0] % 2, i[1], h, w) : 0;
    });
    Check("SpaceToBatch").Arg("pad", pad).Input(x).Gives({batch});
    Check("BatchToSpace").Arg("pad", pad).Input(batch).Gives({x});
  }
}

TEST_P(OnDevice, Resizing) {
  for (const double scale : {2.0, 0.75}) {
    const Dims dims = {2, 3, 6, static_cast<int64_t>(200 * scale)};
    const auto check = [&](const char* name) -> OperatorCheck {
      return Check(name).Arg("height_scale", 1.5).Arg("width_scale", scale);
    };
    InBothOrders(check("ResizeNearest"), {Normal({2, 3, 4, 200})}, 1, [&](const Arrays& in) {
      return Array::Generate(dims,
                             [&](const Dims& i) { return in[0](i[0], i[1], i[2] / 1.5, i[3] / scale); });
    });
    // Interpolation keeps a bilinear function.
    const auto surface = [](const Dims& i, double h, double w) { return i[0] - i[1] + (h - 1) * w; };
    const Array x = Array::Generate({2, 3, 4, 200}, [&](const Dims& i) { return surface(i, i[2], i[3]); });
    InBothOrders(
        check("UpsampleBilinear").Types({c10::kFloat, c10::kHalf}), {x}, 1, [&](const Arrays& /*in*/) {
          return Array::Generate(
              dims, [&](const Dims& i) { return surface(i, i[2] * 3.0 / 5, i[3] * 199.0 / (dims[3] - 1)); });
        });
  }
  Check("ResizeNearest")
      .Input(Array({1, 1, 1, 2}, {1, 2}))
      .Input(Vector({1, 2}), c10::kFloat)
      .Gives({{{1, 1, 1, 4}, {1, 1, 2, 2}}});
}

TEST_P(OnDevice, LocalResponseNorm) {
  for (const double beta : {0.75, 0.5}) {
    InBothOrders(Check("LRN").Arg("size", 5).Arg("alpha", 2.5).Arg("beta", beta).Arg("bias", 2.0),
                 {Normal({2, 7, 3, 90})}, 1, [&](const Arrays& in) {
                   return Array::Generate(in[0].dims, [&](const Dims& i) {
                     double sum = 0;
                     for (int64_t c = std::max<int64_t>(i[1] - 2, 0); c < std::min<int64_t>(i[1] + 3, 7); ++c)
                       sum += std::pow(in[0](i[0], c, i[2], i[3]), 2);
                     return in[0].at(i) / std::pow(2 + sum / 2, beta);
                   });
                 });
  }
}

TEST_P(OnDevice, ConvTranspose) {
  for (const int64_t groups : {1, 2}) {
    const OperatorCheck check = Check("ConvTranspose")
                                    .Arg("group", groups)
                                    .Arg("strides", Dims{3, 2})
                                    .Arg("pads", Dims{1, 2, 0, 1})
                                    .Arg("adjs", Dims{2, 1})
                                    .Tolerance(2);
    InBothOrders(check, {Normal({3, 4, 3, 140}), Normal({4, 3, 2, 5}), Normal({3 * groups})}, 2,
                 [&](const Arrays& in) {
                   return Array::Generate({3, 3 * groups, 9, 281}, [&](const Dims& i) {
                     double sum = in[2](i[1]);
                     for (int64_t tap = 0; tap < 10 * 4 / groups; ++tap) {
                       const int64_t kh = tap % 2, kw = tap / 2 % 5,
                                     channel = i[1] / 3 * (4 / groups) + tap / 10;
                       const int64_t h = i[2] + 1 - kh, w = i[3] + 2 - kw;
                       if (h >= 0 && w >= 0 && h % 3 == 0 && w % 2 == 0 && h / 3 < 3 && w / 2 < 140)
                         sum += in[0](i[0], channel, h / 3, w / 2) * in[1](channel, i[1] % 3, kh, kw);
                     }
                     return sum;
                   });
                 });
  }
}

TEST_P(OnDevice, ColumnsAndLpPool) {
  const Array x({1, 2, 1, 3}, {1, 2, 3, 4, 5, 6});
  const auto check = [&](const char* name) -> OperatorCheck {
    return Check(name).Arg("kernels", Dims{1, 2});
  };
  const Array columns({1, 4, 1, 2}, {1, 2, 2, 3, 4, 5, 5, 6});
  check("Im2Col").Input(x).Gives({columns});
  check("Col2Im").Input(columns).Input(x).Gives({{x.dims, {1, 4, 3, 4, 10, 6}}});
  const Array last = Permute(x, {0, 2, 3, 1}), last_columns({1, 1, 2, 4}, {1, 4, 2, 5, 2, 5, 3, 6});
  check("Im2Col").Arg("order", "NHWC").Input(last).Gives({last_columns});
  check("Col2Im")
      .Arg("order", "NHWC")
      .Input(last_columns)
      .Input(last)
      .Gives({{last.dims, {1, 4, 4, 10, 3, 6}}});
  InBothOrders(check("LpPool"), {x}, 1,
               [](const Arrays& /*in*/) { return Sqrt({{1, 2, 1, 2}, {5, 13, 41, 61}}); });
}

TEST_P(OnDevice, OtherNamesOfConvAndPooling) {
  const Array line({1, 1, 3}, {1, -2, 4}), weights({1, 1, 2}, {1, 1});
  Check("Conv1D").Input(line).Input(weights).Gives({{{1, 1, 2}, {-1, 2}}});
  Check("ConvRelu").Input(line).Input(weights).Gives({{{1, 1, 2}, {0, 2}}});
  Check("ConvRelu").Input(line).Input(weights).Input(Vector({0.5})).Gives({{{1, 1, 2}, {0, 2.5}}});
  Check("MaxPool3D")
      .Arg("kernels", Dims{2, 1, 1})
      .Input(line.As({1, 1, 3, 1, 1}))
      .Gives({{{1, 1, 2, 1, 1}, {1, 4}}});
  Check("MaxPool1D")
      .Arg("kernels", Dims{2000000001})
      .Arg("pads", Dims{999999999, 999999999})
      .Input(line)
      .Gives({{{1, 1, 1}, {4}}});
  Check("AveragePool1D").Arg("kernels", Dims{2}).Input(line).Gives({{{1, 1, 2}, {-0.5, 1}}});
}

TEST_P(OnDevice, Stylizer) {
  const auto unpack = [&]() -> OperatorCheck {
    return Check("PackedInt8BGRANHWCToNCHWCStylizerPreprocess").Types({c10::kFloat});
  };
  const Array mean = Vector({1, 2, 3});
  unpack()
      .Arg("noise_std", 0.0)
      .Input(Array({1, 1, 2, 4}, {10, 20, 30, 9, 40, 50, 60, 9}), c10::kByte)
      .Input(mean)
      .Gives({{{1, 3, 1, 2}, {9, 39, 18, 48, 27, 57}}});
  Check("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
      .Types({c10::kFloat})
      .Input(Array({1, 3, 1, 2}, {9.75, -5, 18, 300, 27, NAN}))
      .Input(mean)
      .Gives({{{1, 1, 2, 4}, {10, 20, 30, 255, 0, 255, 0, 255}}});
  workspace().Feed("x", (Normal({1, 40, 40, 4}) * 0).ToTensor(c10::kByte));
  workspace().Feed("mean", (mean * 0).ToTensor(c10::kFloat));
  RunNet("op { type: 'PackedInt8BGRANHWCToNCHWCStylizerPreprocess' input: ['x', 'mean'] output: 'noise' }");
  EXPECT_NEAR(std::sqrt(Variance(Vector(Fetched("noise")), {1})(0)), 10, 1);
}

}  // namespace
}  // namespace doppio::testing
