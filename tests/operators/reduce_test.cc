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

TEST_P(OnDevice, ReductionsOfEnds) {
  const Array x = Normal({5, 3, 290});
  const auto largest = [](double a, double b) { return std::max(a, b); };
  Check("ReduceFrontSum").Arg("num_reduce_dim", 2).Input(x).Equals([](const Arrays& in) {
    return Arrays{Sum(in[0], {1, 1, 290}).As({290})};
  });
  Check("ReduceBackMean").Input(x).Equals([](const Arrays& in) {
    return Arrays{Mean(in[0], {5, 3, 1}).As({5, 3})};
  });
  Check("RowwiseMax").Input(x).Equals([&](const Arrays& in) {
    return Arrays{Fold(in[0], {5, 3, 1}, -99, largest).As({5, 3})};
  });
  Check("ColwiseMax").Input(x).Equals([&](const Arrays& in) {
    return Arrays{Fold(in[0], {5, 1, 290}, -99, largest).As({5, 290})};
  });
  Check("SumElements").Arg("average", 1).Input(x).Equals([](const Arrays& in) {
    return Arrays{Mean(in[0], {1, 1, 1}).As({})};
  });
  Check("LpNorm").Input(x).Equals(
      [](const Arrays& in) { return Arrays{Sum(in[0] * in[0], {1, 1, 1}).As({1})}; });
  Check("LpNorm").Arg("p", 1).Arg("average", 1).Input(Vector({-3, 1})).Gives({Vector({2})});

  const Array matrix({3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  const auto check = [&](const char* name, double last = 0) -> OperatorCheck {
    return Check(name).Input(matrix).Input(Vector({2, 3, last}), c10::kInt);
  };
  check("ReduceFrontSum").Gives({Vector({5, 15, 0})});
  check("ReduceFrontMean", 1).Gives({Vector({2.5, 5, 3})});
  check("ReduceFrontMax").Gives({Vector({4, 8, 3})});
  check("ReduceBackSum").Gives({Vector({3, 15, 0})});
  check("ReduceBackMean", 1).Gives({Vector({1.5, 5, 7})});
  check("ReduceBackMax").Gives({Vector({2, 6, 7})});
  check("ReduceBackSum", 4).IsRefused("holds 4");
}

TEST_P(OnDevice, VectorNorms) {
  for (const int64_t size : {7, 3000}) {
    const Array x = Normal({4, size}), other = Normal({4, size});
    Check("Normalize").Input(x).Equals([](const Arrays& in) {
      return Arrays{in[0] / Sqrt(Sum(in[0] * in[0], {4, 1}))};
    });
    Check("NormalizeL1").Arg("axis", 0).Input(x).Equals([&](const Arrays& in) {
      return Arrays{in[0] / Sum(Sqrt(in[0] * in[0]), {1, size})};
    });
    Check("RMSNorm")
        .Arg("eps", 0.5)
        .Input(x)
        .Input(Normal({size}))
        .Input(Normal({size}))
        .Outputs(2)
        .Equals([](const Arrays& in) {
          const Array scale = 1 / Sqrt(Mean(in[0] * in[0], {4, 1}) + 0.5);
          return Arrays{in[0] * scale * in[1] + in[2], scale.As({4})};
        });
    const auto dot = [](const Array& a, const Array& b) { return Sum(a * b, {4, 1}).As({4}); };
    Check("DotProduct").Input(x).Input(other).Equals([&](const Arrays& in) {
      return Arrays{dot(in[0], in[1])};
    });
    Check("CosineSimilarity").Input(x).Input(other).Equals([&](const Arrays& in) {
      return Arrays{dot(in[0], in[1]) / Sqrt(dot(in[0], in[0]) * dot(in[1], in[1]))};
    });
  }
  Check("Normalize").Input(Vector({0, 0})).Gives({Vector({0, 0})});
}

}  // namespace
}  // namespace doppio::testing
