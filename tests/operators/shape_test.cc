#include "doppio/core/net.h"
#include "doppio/core/serialization.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

OperatorCheck::Reference Gives(Arrays arrays) {
  return [arrays = std::move(arrays)](const Arrays&) { return arrays; };
}

Array Part(const Array& whole, int axis, int64_t begin, int64_t size) {
  Dims dims = whole.dims;
  dims[axis] = size;
  return Array::Generate(dims, [&](Dims index) {
    index[axis] += begin;
    return whole.at(index);
  });
}

TEST_P(OnDevice, Views) {
  const Array x = Normal({2, 3, 4});
  const Array old({3}, {2, 3, 4});
  Check("Reshape").Arg("shape", Dims{0, -1, 2}).Input(x).Outputs(2).Equals([&](const Arrays& in) {
    return Arrays{in[0].As({2, 6, 2}), old};
  });
  Check("Reshape").Input(x).Input({{1}, {-1}}, c10::kInt).Equals([](const Arrays& in) {
    return Arrays{in[0].As({24})};
  });
  Check("Reshape").Arg("shape", Dims{0, 5}).Input(Normal({2, 0})).Equals(Gives({Normal({0, 5})}));
  Check("Flatten").Arg("axis", 2).Input(x).Equals([](const Arrays& in) { return Arrays{in[0].As({6, 4})}; });
  Check("Dropout").Arg("is_test", 1).Input(x).Outputs(2).Equals([&](const Arrays& in) {
    return Arrays{in[0], x * 0 + 1};
  });
  for (const char* type : {"Copy", "StopGradient"})
    Check(type).Input(x).Equals([](const Arrays& in) { return in; });
  Check("Reshape").Arg("shape", Dims{5, -1}).Input(x).IsRefused("must fit the shape [5, -1]");
  Check("Reshape").Arg("shape", Dims{-1, -1}).Input(x).IsRefused("more than one -1");
  Check("Dropout").Input(x).IsRefused("is_test");
}

TEST_P(OnDevice, ConcatAndSplit) {
  for (const int axis : {0, 1, 2}) {
    const Array whole = Uniform({8, 8, 8}, 0, 100);
    const Array rounded(whole.ToTensor(c10::kChar));
    const Arrays parts = {Part(rounded, axis, 0, 3), Part(rounded, axis, 3, 0), Part(rounded, axis, 3, 5)};
    const Array sizes({3}, {3, 0, 5});
    Check("Concat")
        .Arg("axis", axis - 3)
        .Input(parts[0])
        .Input(parts[1])
        .Input(parts[2])
        .Outputs(2)
        .Equals(Gives({rounded, sizes}));
    Check("Split")
        .Arg("axis", axis)
        .Arg("split", Dims{3, 0, 5})
        .Input(rounded)
        .Outputs(3)
        .Equals(Gives(parts));
    Check("Split").Arg("axis", axis).Input(rounded).Input(sizes, c10::kInt).Outputs(3).Equals(Gives(parts));
  }
  const Array a({2}, {1, 2});
  const Array b({2}, {3, 4});
  const Array stacked({2, 2}, {1, 3, 2, 4});
  Check("Concat").Arg("axis", 1).Arg("add_axis", 1).Input(a).Input(b).Equals(Gives({stacked}));
  Check("Split").Arg("axis", 1).Arg("add_axis", 1).Input(stacked).Outputs(2).Equals(Gives({a, b}));
  Check("Concat")
      .Arg("axis", 1)
      .Input(Normal({0}))
      .Input(stacked)
      .Outputs(2)
      .Equals(Gives({stacked, Array({2}, {0, 2})}));
  const Array vast = Normal({0, int64_t{1} << 62});
  Check("Concat").Input(vast).Input(vast).IsRefused("too large");
  Check("Concat")
      .Input(Normal({2, 3}))
      .Input(Normal({3, 3}))
      .IsRefused("'in1' is float32 [3, 3], but must have the shape [2, 3]");
  Check("Split").Input(Normal({2, 5})).Outputs(2).IsRefused("must split into [2, 2] along axis 1");
}

TEST_P(OnDevice, TileAndExpand) {
  for (const Dims& dims : {Dims{5, 3}, {2, 1031}, {300, 16}}) {
    Check("Tile").Arg("tiles", 4).Arg("axis", 1).Input(Normal(dims)).Equals([&](const Arrays& in) {
      return Arrays{Array::Generate({dims[0], 4 * dims[1]}, [&](const Dims& index) {
        return in[0].at({index[0], index[1] % dims[1]});
      })};
    });
    const Array shape({4}, {3, -1, 7, 1});
    Check("Expand")
        .Input(Normal({dims[0], 1, dims[1]}))
        .Input(shape, c10::kLong)
        .Equals([&](const Arrays& in) { return Arrays{in[0] + Normal({3, 1, 7, 1}) * 0}; })
        .GradientIsRight();
  }
  Check("Tile")
      .Input(Array({1}, {7}))
      .Input({{1}, {2}}, c10::kInt)
      .Input({{1}, {0}}, c10::kInt)
      .Equals(Gives({Array({2}, {7, 7})}));
  Check("Expand").Input(Normal({2, 3})).Input({{2}, {2, 4}}, c10::kLong).IsRefused("do not broadcast");
  Check("Tile")
      .Arg("tiles", int64_t{1} << 62)
      .Input(Normal({8}))
      .IsRefused("more elements than can be counted");
}

TEST_P(OnDevice, Fills) {
  const auto filled = [](const Dims& dims, double value) {
    return Gives({Array(dims, std::vector(Product(dims), value))});
  };
  Check("ConstantFill").Arg("shape", Dims{2, 3}).Arg("value", 1.5).Equals(filled({2, 3}, 1.5));
  Check("ConstantFill").Arg("value", (int64_t{1} << 40) + 1).Equals(filled({}, 0x1p40 + 1));
  Check("ConstantFill")
      .Arg("dtype", "float16")
      .Arg("extra_shape", Dims{2})
      .Input(Normal({3}))
      .Equals(filled({3, 2}, 0));
  Check("ConstantFill")
      .Arg("input_as_shape", 1)
      .Input({{2}, {4, 5}}, c10::kLong)
      .Input(Array({1}, {7}), c10::kFloat)
      .Equals(filled({4, 5}, 7));
  Check("GivenTensorIntFill")
      .Arg("shape", Dims{2, 1})
      .Arg("values", Dims{-3, 9})
      .Equals(Gives({Array({2, 1}, {-3, 9})}));
  Check("GivenTensorIntFill")
      .Arg("shape", Dims{3})
      .Arg("values", Dims{1, 2})
      .IsRefused("does not hold its 2 values");
  Check("ConstantFill").Arg("dtype", "int32").Arg("value", int64_t{1} << 32).IsRefused("does not fit int32");
  Check("ConstantFill").Arg("shape", Dims{-1}).IsRefused("negative");
}

TEST_P(OnDevice, MoreViews) {
  const Array x = Integers({6, 1, 2}, 0, 99);
  Check("ExpandDims").Arg("dims", Dims{4, 0}).Input(x).Gives({x.As({1, 6, 1, 2, 1})});
  Check("Squeeze").Arg("dims", Dims{1}).Input(x).Gives({x.As({6, 2})});
  Check("Squeeze").Arg("dims", Dims{2}).Input(x).IsRefused("size 1 along axis 2");
  Check("FlattenToVec").Input(x).Gives({x.As({12})});
  Check("MergeDim").Input(x).Gives({x.As({6, 2})});
  Check("PrependDim").Arg("dim_size", 2).Input(x).Gives({x.As({2, 3, 1, 2})});
  Check("ResizeLike").Input(x).Input(Normal({3, 4})).Gives({x.As({3, 4})});
  Check("EnsureCPUOutput").Input(x).Gives({x});
  Check("DepthConcat").Input(x).Gives({x});
  Check("Shape").Input(x).Gives({Vector({6, 1, 2})});
  Check("Shape").Arg("axes", Dims{2, 0}).Input(x).Gives({Vector({2, 6})});
  Check("Size").Input(x).Gives({12});
  Check("IsEmpty").Input(Normal({3, 0})).Gives({1});
  Check("HasElements").Input(Normal({3, 0})).Input(x).Gives({1});
}

TEST_P(OnDevice, SliceAndNumpyTile) {
  const Array x({2, 3}, {1, 2, 3, 4, 5, 6});
  Check("Slice").Arg("starts", Dims{0, 1}).Arg("ends", Dims{-1, 99}).Input(x).Gives({{{2, 2}, {2, 3, 5, 6}}});
  Check("Slice")
      .Input(x)
      .Input(Vector({-2}), c10::kInt)
      .Input(Vector({-1}), c10::kInt)
      .Gives({{{1, 3}, {4, 5, 6}}});
  Check("Slice").Arg("starts", Dims{1, 1}).Arg("ends", Dims{2, 2}).Input(x).IsRefused("only one axis");
  Check("NumpyTile")
      .Input(x)
      .Input(Vector({2, 3}), c10::kLong)
      .Gives({Array::Generate({4, 9}, [&](const Dims& i) { return x(i[0] % 2, i[1] % 3); })});
}

TEST_P(OnDevice, Ranges) {
  const auto range = [&]() -> OperatorCheck {
    return Check("Range").Types({c10::kInt, c10::kLong, c10::kFloat, c10::kDouble});
  };
  range().Input(3).Gives({Vector({0, 1, 2})});
  range().Input(1).Input(8).Input(3).Gives({Vector({1, 4, 7})});
  range().Input(4).Input(0).Input(-2).Gives({Vector({4, 2})});
  range().Input(4).Input(0).Gives({Vector({})});
  range().Input(0).Input(1).Input(0).IsRefused("the step is 0");
  Check("RangeFill").Arg("shape", Dims{2, 2}).Gives({{{2, 2}, {0, 1, 2, 3}}});
  Check("GivenTensorByteStringToUInt8Fill")
      .Arg("shape", Dims{2})
      .Arg("values", "A\xff")
      .Gives({Vector({65, 255})});
}

TEST_P(OnDevice, RandomFillsHaveTheirMoments) {
  const auto expect = [&](const char* type, const char* arguments, double mean, double variance) {
    RunNet(fmt::format("op {{ type: '{}' output: 'y' arg {{ name: 'shape' ints: [400, 50, 10] }} {} }}", type,
                       arguments));
    const Array y = Vector(Fetched("y"));
    EXPECT_NEAR(Mean(y, {1})(0), mean, std::sqrt(variance) / 80) << type;
    EXPECT_NEAR(Variance(y, {1})(0), variance, variance / 50) << type;
  };
  expect("UniformFill", "arg { name: 'min' f: -2 } arg { name: 'max' f: 4 }", 1, 3);
  expect("UniformIntFill", "arg { name: 'min' i: -1 } arg { name: 'max' i: 3 }", 1, 2);
  expect("GaussianFill", "arg { name: 'mean' f: 5 } arg { name: 'std' f: 3 }", 5, 9);
  expect("XavierFill", "", 0, 1.0 / 500);
  expect("MSRAFill", "", 0, 2.0 / 4000);
}

TEST_P(OnDevice, RandomFillsFollowTheirSeed) {
  const std::string fill = "op { type: 'UniformFill' output: 'y' arg { name: 'shape' ints: 50000 } }";
  const auto draw = [&](const std::string& options) { return RunNet(options + fill), Fetched("y"); };
  const std::string seeded = "device_option { random_seed: 7 } ";
  EXPECT_EQ(draw(seeded), draw(seeded));
  EXPECT_NE(draw(seeded), draw("device_option { random_seed: 8 } "));
  EXPECT_NE(draw(""), draw(""));

  // On one thread of the host, too. A second run of the same net goes on to other numbers.
  Workspace host(1);
  Net net(ParseNetText(seeded + fill), host);
  net.Run();
  const Array first(host.Fetch("y"));
  for (const double difference : (first - Vector(draw(seeded))).values) ASSERT_NEAR(difference, 0, 1e-6);
  net.Run();
  EXPECT_NE(Array(host.Fetch("y")).values, first.values);
}

}  // namespace
}  // namespace doppio::testing
