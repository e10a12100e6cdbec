#include <cmath>

#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/slice_shapes.h"

namespace doppio::testing {
namespace {

std::vector<ReductionShape> ChosenAndRandomShapes() {
  std::vector<ReductionShape> shapes = kReductionShapes;
  for (int draw = 0; draw < 24; ++draw) {
    const int rank = draw % 8 + 1;
    Dims axes = RandomPermutation(rank);
    axes.resize(RandomInt(1, rank));
    shapes.push_back({RandomDims(rank, 200000), axes});
  }
  return shapes;
}

double Larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double Smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }

const std::vector<std::pair<std::string, std::function<Array(const Array&, const Dims&)>>> kReductions = {
    {"ReduceSum", Sum},
    {"ReduceMean", Mean},
    {"ReduceMax", [](const Array& x, const Dims& kept) { return Fold(x, kept, -INFINITY, Larger); }},
    {"ReduceMin", [](const Array& x, const Dims& kept) { return Fold(x, kept, INFINITY, Smaller); }},
    {"ReduceL1", [](const Array& x, const Dims& kept) { return Sum(Sqrt(x * x), kept); }},
    {"ReduceL2", [](const Array& x, const Dims& kept) { return Sqrt(Sum(x * x, kept)); }},
};

TEST_P(OnDevice, Reductions) {
  for (const ReductionShape& shape : ChosenAndRandomShapes()) {
    const Array x = Normal(shape.dims);
    // The reductions differ only in their arithmetic, so beside the sum each shape gets one of the others.
    for (const auto& reduction : {kReductions[0], kReductions[RandomInt(1, 5)]}) {
      Check(reduction.first).Arg("axes", shape.axes).Input(x).Equals([&](const Arrays& in) {
        return Arrays{reduction.second(in[0], shape.kept())};
      });
    }
  }
}

TEST_P(OnDevice, ReductionsOfIntegers) {
  for (const ReductionShape& shape : {kReductionShapes[1], kReductionShapes[8], kReductionShapes.back()}) {
    for (const auto& reduction : {kReductions[0], kReductions[2], kReductions[3]}) {
      Check(reduction.first)
          .Arg("axes", shape.axes)
          .Input(Normal(shape.dims, 0, 1000))
          .Types({c10::kInt, c10::kLong})
          .Equals([&](const Arrays& in) { return Arrays{reduction.second(in[0], shape.kept())}; });
    }
  }
}

TEST_P(OnDevice, ReductionGradients) {
  for (const ReductionShape& shape :
       {ReductionShape{{5, 37}, {1}}, {{40, 3, 67}, {0, 2}}, {{4, 1100, 3}, {1}}}) {
    for (const auto& [type, reference] : kReductions) {
      Check(type)
          .Arg("axes", shape.axes)
          .Arg("keepdims", RandomInt(0, 1))
          .Input(Normal(shape.dims))
          .GradientIsRight();
    }
    Check("Moments").Arg("axes", shape.axes).Input(Normal(shape.dims)).Outputs(2).GradientIsRight(2);
  }
}

TEST_P(OnDevice, Moments) {
  for (const ReductionShape& shape : ChosenAndRandomShapes()) {
    Check("Moments")
        .Arg("axes", shape.axes)
        .Input(Normal(shape.dims))
        .Outputs(2)
        .Equals([&](const Arrays& in) {
          return Arrays{Mean(in[0], shape.kept()), Variance(in[0], shape.kept())};
        });
  }
}

TEST_P(OnDevice, VarianceSurvivesALargeMeanAndAnOutlierInFront) {
  for (const ReductionShape& shape : kReductionShapes) {
    Array outlier = Normal(shape.dims) * 0;
    outlier.values[0] = 12345.678;
    // At 1e4 a float32 is good to 1e-3, and the means that get merged are no better.
    for (const auto& [x, tolerance] : {std::pair(Normal(shape.dims, 1e4), 100), {outlier, 5}}) {
      Check("Moments")
          .Arg("axes", shape.axes)
          .Input(x)
          .Outputs(2)
          .Types({c10::kFloat})
          .Tolerance(tolerance)
          .Equals([&](const Arrays& in) {
            return Arrays{Mean(in[0], shape.kept()), Variance(in[0], shape.kept())};
          });
    }
  }
}

TEST_P(OnDevice, AnInfinityMakesTheMeanInfinite) {
  for (const ReductionShape& shape : kReductionShapes) {
    Array x = Normal(shape.dims);
    x.values.front() = x.values[x.values.size() / 3] = -INFINITY;
    Check("Moments")
        .Arg("axes", shape.axes)
        .Input(x)
        .Outputs(2)
        .Types({c10::kFloat})
        .Equals([&](const Arrays& in) {
          return Arrays{Mean(in[0], shape.kept()), Variance(in[0], shape.kept())};
        });
  }
}

TEST_P(OnDevice, LongSumsStayAccurate) {
  for (const int64_t columns : {1, 3}) {
    const Array x({9'000'000 / columns, columns}, std::vector(9'000'000, 0.1));
    Check("ReduceMean")
        .Arg("axes", Dims{0})
        .Input(x)
        .Types({c10::kFloat})
        .Tolerance(0.2)
        .Equals([&](const Arrays& in) {
          return Arrays{Array({1, columns}, std::vector(columns, in[0].values[0]))};
        });
  }
}

TEST_P(OnDevice, NanReachesEveryExtremum) {
  for (const ReductionShape& shape : kReductionShapes) {
    Array x = Normal(shape.dims);
    x.values[RandomInt(0, Product(x.dims) - 1)] = x.values.back() = NAN;
    for (const auto& reduction : {kReductions[2], kReductions[3]}) {
      Check(reduction.first)
          .Arg("axes", shape.axes)
          .Input(x)
          .Types({c10::kFloat})
          .Equals([&](const Arrays& in) { return Arrays{reduction.second(in[0], shape.kept())}; });
    }
  }
}

TEST_P(OnDevice, ReductionsOfNothing) {
  const auto expect = [&](const char* type, int64_t axis, const Array& result) {
    Check(type)
        .Arg("axes", Dims{axis})
        .Arg("keepdims", 0)
        .Input(Normal({0, 2}))
        .Types({c10::kFloat})
        .Equals([&](const Arrays&) { return Arrays{result}; });
  };
  expect("ReduceSum", 0, {{2}, {0, 0}});
  expect("ReduceMean", -2, {{2}, {0, 0}});
  expect("ReduceMax", 0, {{2}, std::vector<double>(2, std::numeric_limits<float>::lowest())});
  expect("ReduceSum", 1, {{0}, {}});
}

TEST_P(OnDevice, ReductionsRefuseBadInput) {
  Check("ReduceSum")
      .Arg("axes", Dims{2})
      .Input(Normal({2, 3}))
      .IsRefused("'in0' is float32 [2, 3], but must have an axis 2");
  Check("ReduceMean")
      .Input(Normal({2}), c10::kInt)
      .IsRefused("must be float32, float16, bfloat16 or float64");
}

}  // namespace
}  // namespace doppio::testing
