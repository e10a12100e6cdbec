#include <cmath>

#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/slice_shapes.h"

namespace doppio::testing {
namespace {

constexpr double kEpsilon = 0.0078125;  // exact in float32

// A batch of images in one of the two orders.
struct Images {
  std::string order;
  Dims dims;
  int64_t batch, channels, area, groups;

  Images(const ImageShape& shape, bool last)
      : order(last ? "NHWC" : "NCHW"),
        dims(shape.dims),
        batch(dims[0]),
        channels(dims[1]),
        area(dims[2] * dims[3]),
        groups(shape.groups) {
    if (last) std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  }

  Dims per_channel() const { return order == "NHWC" ? Dims{1, 1, 1, channels} : Dims{1, channels, 1, 1}; }
  Array Spread(const Array& vector) const { return vector.As(per_channel()); }
  Array PerChannel(double mean = 0.5) const { return Normal({channels}, mean, 0.25); }
};

std::vector<Images> AllImages(size_t chosen = kImageShapes.size(), int drawn = 6) {
  std::vector<ImageShape> shapes(kImageShapes.begin(), kImageShapes.begin() + static_cast<ptrdiff_t>(chosen));
  for (int draw = 0; draw < drawn; ++draw) {
    const Dims dims = RandomDims(4, 60000);
    shapes.push_back({{dims[0], dims[1] * dims[2], 3, dims[3]}, dims[1]});
  }
  std::vector<Images> images;
  for (const ImageShape& shape : shapes) images.insert(images.end(), {{shape, false}, {shape, true}});
  return images;
}

Arrays GroupNorm(const Images& images, int64_t groups, const Arrays& in) {
  const bool last = images.order == "NHWC";
  const int64_t width = images.channels / groups;
  const Array x = in[0].As(last ? Dims{images.batch, images.area, groups, width}
                                : Dims{images.batch, groups, width, images.area});
  const Dims kept = last ? Dims{images.batch, 1, groups, 1} : Dims{images.batch, groups, 1, 1};
  const Array mean = Mean(x, kept);
  const Array inv_std = 1 / Sqrt(Variance(x, kept) + kEpsilon);
  return {((x - mean) * inv_std).As(images.dims) * images.Spread(in[1]) + images.Spread(in[2]),
          mean.As({images.batch, groups}), inv_std.As({images.batch, groups})};
}

TEST_P(OnDevice, GroupNorm) {
  for (const Images& images : AllImages()) {
    Check("GroupNorm")
        .Arg("order", images.order)
        .Arg("group", images.groups)
        .Arg("epsilon", kEpsilon)
        .Input(Normal(images.dims))
        .Parameter(images.PerChannel())
        .Parameter(images.PerChannel())
        .Outputs(3)
        .Equals([&](const Arrays& in) { return GroupNorm(images, images.groups, in); })
        .GradientIsRight();
  }
}

TEST_P(OnDevice, GroupNormKeepsALargeMeanOverManyChannels) {
  for (const Images& images : {Images({{2, 512, 14, 14}, 1}, true), Images({{2, 4096, 7, 7}, 1}, false)}) {
    Check("GroupNorm")
        .Arg("order", images.order)
        .Arg("group", 1)
        .Arg("epsilon", kEpsilon)
        .Input(Normal(images.dims, 1000))
        .Parameter(images.PerChannel(1))
        .Parameter(images.PerChannel())
        .Outputs(3)
        .Types({c10::kFloat})
        .Tolerance(10)  // at 1000 a float32 is good to 6e-5
        .Equals([&](const Arrays& in) { return GroupNorm(images, 1, in); });
  }
}

TEST_P(OnDevice, InstanceNorm) {
  for (const Images& images : AllImages(5, 2)) {
    for (const int outputs : {1, 3}) {
      Check("InstanceNorm")
          .Arg("order", images.order)
          .Arg("epsilon", kEpsilon)
          .Input(Normal(images.dims))
          .Parameter(images.PerChannel())
          .Parameter(images.PerChannel())
          .Outputs(outputs)
          .Equals([&](const Arrays& in) {
            const Arrays all = GroupNorm(images, images.channels, in);
            return Arrays(all.begin(), all.begin() + outputs);
          })
          .GradientIsRight();
    }
  }
}

TEST_P(OnDevice, LayerNorm) {
  std::vector<Dims> shapes = kRowShapes;
  for (int draw = 0; draw < 8; ++draw) shapes.push_back(RandomDims(2, 200000));
  for (const Dims& dims : shapes) {
    for (const bool affine : {true, false}) {
      if (!affine && Product(dims) > 200000) continue;
      OperatorCheck check = Check("LayerNorm");
      check.Arg("axis", -1)
          .Arg("epsilon", kEpsilon)
          .Arg("elementwise_affine", affine)
          .Input(Normal(dims))
          .Outputs(3);
      if (affine) check.Parameter(Normal({dims[1]})).Parameter(Normal({dims[1]}));
      check
          .Equals([&](const Arrays& in) {
            const Array mean = Mean(in[0], {dims[0], 1});
            const Array std = Sqrt(Variance(in[0], {dims[0], 1}) + kEpsilon);
            const Array unit = (in[0] - mean) / std;
            return Arrays{affine ? unit * in[1] + in[2] : unit, mean, std};
          })
          .GradientIsRight();
    }
  }
}

Arrays TrainedBatchNorm(const Images& images, const Arrays& in, const Array& mean, const Array& variance,
                        int64_t count) {
  constexpr double kMomentum = 0.75;
  const Array inv_std = 1 / Sqrt(variance + kEpsilon);
  const Dims flat = {images.channels};
  const double unbias = count > 1 ? static_cast<double>(count) / static_cast<double>(count - 1) : 1;
  return {(in[0] - mean) * inv_std * images.Spread(in[1]) + images.Spread(in[2]),
          in[3] * kMomentum + mean.As(flat) * (1 - kMomentum),
          in[4] * kMomentum + variance.As(flat) * (unbias * (1 - kMomentum)), mean.As(flat),
          inv_std.As(flat)};
}

OperatorCheck& AddBatchNormInputs(OperatorCheck&& check, const Images& images) {
  return check.Arg("order", images.order)
      .Arg("epsilon", kEpsilon)
      .Arg("momentum", 0.75)
      .Input(Normal(images.dims))
      .Parameter(images.PerChannel())
      .Parameter(images.PerChannel())
      .Parameter(images.PerChannel())
      .Parameter(images.PerChannel(2));
}

TEST_P(OnDevice, SpatialBNInTraining) {
  for (const Images& images : AllImages()) {
    AddBatchNormInputs(Check("SpatialBN"), images)
        .Outputs(5)
        .Equals([&](const Arrays& in) {
          return TrainedBatchNorm(images, in, Mean(in[0], images.per_channel()),
                                  Variance(in[0], images.per_channel()), images.batch * images.area);
        })
        .GradientIsRight();
  }
}

TEST_P(OnDevice, SpatialBNInTest) {
  for (const Images& images : AllImages(5, 2)) {
    AddBatchNormInputs(Check("SpatialBN"), images)
        .Arg("is_test", 1)
        .Equals([&](const Arrays& in) {
          return Arrays{(in[0] - images.Spread(in[3])) / Sqrt(images.Spread(in[4]) + kEpsilon) *
                            images.Spread(in[1]) +
                        images.Spread(in[2])};
        })
        .GradientIsRight();
  }
}

TEST_P(OnDevice, SpatialBNOverSeveralBatches) {
  for (const Images& images : AllImages(3, 0)) {
    const int64_t count = 3 * images.batch * images.area;
    const auto scale = static_cast<double>(count);
    AddBatchNormInputs(Check("SpatialBN"), images)
        .Arg("num_batches", 3)
        .Outputs(5)
        .Types({c10::kFloat, c10::kDouble})
        .Parameter(images.PerChannel() * scale)
        .Parameter(images.PerChannel(4) * scale)
        .Equals([&](const Arrays& in) {
          const Array mean = images.Spread(in[5]) / scale;
          return TrainedBatchNorm(images, in, mean, images.Spread(in[6]) / scale - mean * mean, count);
        });
    Check("SpatialBNGradient")
        .Arg("order", images.order)
        .Arg("num_batches", 3)
        .Outputs(3)
        .Input(Normal(images.dims))
        .Parameter(images.PerChannel())
        .Input(Normal(images.dims))
        .Parameter(images.PerChannel())
        .Parameter(images.PerChannel(2))
        .Parameter(images.PerChannel())
        .Parameter(images.PerChannel())
        .Equals([&](const Arrays& in) {
          const Array unit = (in[0] - images.Spread(in[3])) * images.Spread(in[4]);
          const Array dx = (in[2] - (images.Spread(in[6]) + unit * images.Spread(in[5])) / scale) *
                           images.Spread(in[1] * in[4]);
          return Arrays{dx, in[5] / 3, in[6] / 3};
        });
  }
}

TEST_P(OnDevice, SpatialBNOverSeveralBatchesDoesNotRoundItsMean) {
  const auto one = [](double value) { return Array({1}, {value}); };
  Check("SpatialBN")
      .Arg("num_batches", 2)
      .Arg("epsilon", 0.0)
      .Types({c10::kHalf})
      .Outputs(5)
      .Input({{2, 1}, {1000, 1000.5}})
      .Input(one(1))
      .Input(one(0))
      .Input(one(0))
      .Input(one(0))
      .Input(one(4001), c10::kFloat)
      .Input(one(4002000.5), c10::kFloat)
      .Equals([&](const Arrays&) {
        return Arrays{Array({2, 1}, {-1, 1}), one(100.025), one(0.0625 * 0.4 / 3), one(1000.25), one(4)};
      });
}

TEST_P(OnDevice, RunningStatisticsOfTheWrongSizeStartFromZero) {
  const Images images({{4, 3, 2, 2}, 1}, false);
  Check("SpatialBN")
      .Arg("epsilon", kEpsilon)
      .Arg("momentum", 0.75)
      .Input(Normal(images.dims))
      .Outputs(5)
      .Parameter(images.PerChannel())
      .Parameter(images.PerChannel())
      .Parameter(Normal({1}))
      .Parameter(Normal({0}))
      .Equals([&](Arrays in) {
        in[3] = in[4] = 0;
        return TrainedBatchNorm(images, in, Mean(in[0], images.per_channel()),
                                Variance(in[0], images.per_channel()), 16);
      });
}

TEST_P(OnDevice, ChannelSums) {
  for (const Images& images : AllImages(5, 2)) {
    const auto sum = [&](const Array& x) { return Sum(x, images.per_channel()).As({images.channels}); };
    const auto count = static_cast<double>(images.batch * images.area);
    Check("ChannelStats")
        .Arg("order", images.order)
        .Input(Normal(images.dims))
        .Outputs(2)
        .Equals([&](const Arrays& in) { return Arrays{sum(in[0]), sum(in[0] * in[0])}; });
    Check("BatchMoments")
        .Arg("order", images.order)
        .Input(Normal(images.dims))
        .Outputs(2)
        .Equals([&](const Arrays& in) { return Arrays{sum(in[0]) / count, sum(in[0] * in[0]) / count}; })
        .GradientIsRight(2);
    Check("ChannelBackpropStats")
        .Arg("order", images.order)
        .Outputs(2)
        .Input(Normal(images.dims))
        .Parameter(images.PerChannel())
        .Parameter(images.PerChannel(2))
        .Input(Normal(images.dims))
        .Equals([&](const Arrays& in) {
          return Arrays{sum(in[3] * (in[0] - images.Spread(in[1]))) * in[2], sum(in[3])};
        });
  }
}

TEST_P(OnDevice, AffineChannel) {
  for (const Images& images : AllImages(7, 2)) {
    Check("AffineChannel")
        .Arg("order", images.order)
        .Arg("is_learnable", images.groups % 2 == 0)
        .Input(Normal(images.dims))
        .Parameter(images.PerChannel())
        .Parameter(images.PerChannel())
        .Equals([&](const Arrays& in) { return Arrays{in[0] * images.Spread(in[1]) + images.Spread(in[2])}; })
        .GradientIsRight();
  }
}

TEST_P(OnDevice, CWiseLinear) {
  for (const Images& images : AllImages(3, 0)) {
    for (int options = 0; options < 16; ++options) {
      const bool scale = (options & 1) != 0, bias = (options & 2) != 0, first = (options & 4) != 0,
                 relu = (options & 8) != 0;
      OperatorCheck check = Check("CWiseLinear");
      check.Arg("order", images.order)
          .Arg("has_scale", scale)
          .Arg("has_bias", bias)
          .Arg("bias_first", first)
          .Arg("relu", relu);
      check.Input(Normal(images.dims));
      if (scale) check.Parameter(Normal({images.channels}));
      if (bias) check.Parameter(Normal({images.channels}));
      check
          .Equals([&](const Arrays& in) {
            const Array a = scale ? images.Spread(in[1]) : 1;
            const Array b = bias ? images.Spread(in.back()) : 0;
            return Arrays{Map(first ? a * (in[0] + b) : a * in[0] + b,
                              [&](double y) { return relu ? std::max(y, 0.0) : y; })};
          })
          .GradientIsRight();
    }
  }
}

TEST_P(OnDevice, Softmax) {
  for (const Dims& dims : kRowShapes) {
    Array x = Normal(dims, 100, 3);
    std::fill_n(x.values.begin(), dims[1] / 2, -INFINITY);  // as a mask leaves them
    Check("Softmax").Input(x).Equals([&](const Arrays& in) {
      const Array powers = Map(in[0], [](double value) { return std::exp(value - 100); });
      return Arrays{powers / Sum(powers, {dims[0], 1})};
    });
  }
}

TEST_P(OnDevice, NormsOfAnEmptyBatch) {
  const Array none = Normal({0, 4, 3});
  const Array zeros({4}, {0, 0, 0, 0});
  Check("GroupNormGradient")
      .Arg("group", 2)
      .Input(none)
      .Input(none)
      .Input(Normal({4}))
      .Input(Normal({4}))
      .Input(Normal({0, 2}))
      .Input(Normal({0, 2}))
      .Outputs(3)
      .Equals([&](const Arrays&) { return Arrays{none, zeros, zeros}; });
  Check("SpatialBN")
      .Input(none)
      .Input(Normal({4}))
      .Input(Normal({4}))
      .Input(Normal({4}))
      .Input(Normal({4}))
      .Outputs(5)
      .Equals([&](const Arrays& in) { return Arrays{none, in[3], in[4], zeros, zeros}; });
}

TEST_P(OnDevice, NormsRefuseBadInput) {
  Check("LayerNorm")
      .Arg("elementwise_affine", 1)
      .Input(Normal({2, 8}), c10::kHalf)
      .Input(Normal({8}), c10::kHalf)
      .Input(Normal({8}), c10::kFloat)
      .Outputs(3)
      .IsRefused("float16");
  const Array x = Normal({2, 6, 2});
  Check("GroupNorm")
      .Arg("group", 4)
      .Input(x)
      .Input(Normal({6}))
      .Input(Normal({6}))
      .IsRefused("split into 4 groups");
  Check("InstanceNorm")
      .Input(x)
      .Input(Normal({6}))
      .Input(Normal({5}))
      .IsRefused("'in2' is float32 [5], but must have 6 elements");
  Check("AffineChannel")
      .Input(x)
      .Input(Normal({6}), c10::kDouble)
      .Input(Normal({6}))
      .IsRefused("must have the type of 'in0'");
  Check("LayerNorm").Input(x).Input(Normal({12})).Input(Normal({12})).IsRefused("elementwise_affine");
}

}  // namespace
}  // namespace doppio::testing
