#include <cmath>
#include <numeric>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

TEST_P(OnDevice, Gather) {
  for (const ScalarType index_type : {c10::kInt, c10::kLong}) {
    Check("Gather")
        .Input(Normal({50, 33}))
        .Input(Integers({4, 7}, -50, 49), index_type)
        .Equals([](const Arrays& in) {
          return Arrays{Array::Generate(
              {4, 7, 33}, [&](const Dims& i) { return in[0](std::fmod(in[1](i[0], i[1]) + 50, 50), i[2]); })};
        });
    Check("BatchGather")
        .Input(Normal({3, 9, 2}))
        .Input(Integers({500}, 0, 8), index_type)
        .Equals([](const Arrays& in) {
          return Arrays{
              Array::Generate({3, 500, 2}, [&](const Dims& i) { return in[0](i[0], in[1](i[1]), i[2]); })};
        });
  }
  Check("BatchGather")
      .Input(Normal({19, 9}))
      .Input(Integers({300}, 0, 8), c10::kInt)
      .Equals([](const Arrays& in) {
        return Arrays{Array::Generate({19, 300}, [&](const Dims& i) { return in[0](i[0], in[1](i[1])); })};
      });
  const Array matrix({2, 3}, {1, 2, 3, 4, 5, 6});
  Check("Gather")
      .Arg("axis", -1)
      .Arg("match_outer", 1)
      .Input(matrix)
      .Input(Array({2, 1}, {2, 0}), c10::kInt)
      .Gives({{{2, 1}, {3, 4}}});
  Check("BatchPermutation")
      .Input(matrix)
      .Input(Vector({1, 0}), c10::kInt)
      .Gives({{{2, 3}, {4, 5, 6, 1, 2, 3}}});
  Check("Gather").Input(Normal({0, 3})).Input(Vector({}), c10::kInt).Gives({Normal({0, 3})});
  Check("Gather")
      .Input(matrix)
      .Input(Vector({0, 2}), c10::kInt)
      .IsRefused("'in1' holds 2, but its values must be from 0 to 1");
  Check("BatchGather").Input(matrix).Input(Vector({-1}), c10::kInt).IsRefused("holds -1");
}

TEST_P(OnDevice, ScatterLetsTheLastOfEqualIndicesWin) {
  Check("Scatter")
      .Input(Normal({4, 6, 5}))
      .Input(Integers({3, 20, 4}, 0, 5), c10::kLong)
      .Input(Normal({3, 20, 4}))
      .Equals([](const Arrays& in) {
        return Arrays{Array::Generate(in[0].dims, [&](const Dims& i) {
          double value = in[0].at(i);
          for (int j = 0; j < 20 && i[0] < 3 && i[2] < 4; ++j)
            value = in[1](i[0], j, i[2]) == i[1] ? in[2](i[0], j, i[2]) : value;
          return value;
        })};
      });
  Check("ScatterAssign")
      .Input(Normal({90, 7}))
      .Input(Integers({300}, 0, 80), c10::kInt)
      .Input(Normal({300, 7}))
      .Equals([](const Arrays& in) {
        Array result = in[0];
        for (int i = 0; i < 300 * 7; ++i)
          result.values[static_cast<int>(in[1](i / 7)) * 7 + i % 7] = in[2].values[i];
        return Arrays{result};
      });
  Check("Scatter")
      .Input(Normal({1, 2}))
      .Input(Array({1, 1}, {2}), c10::kInt)
      .Input(Normal({1, 1}))
      .IsRefused("holds 2");
}

TEST_P(OnDevice, ScatterAssignChangesNothingAfterABadIndex) {
  RunNet(R"(op { type: 'ConstantFill' output: 'table' arg { name: 'shape' ints: 3 } })");
  workspace().Feed("rows", Tensor::Of<int32_t>({2}, {0, 3}));
  workspace().Feed("values", Tensor::Of<float>({2}, {1, 2}));
  EXPECT_REFUSED(RunNet("op { type: 'ScatterAssign' input: ['table', 'rows', 'values'] output: 'table' }"),
                 "'rows' holds 3");
  EXPECT_EQ(Fetched("table"), std::vector<double>(3, 0));
}

TEST_P(OnDevice, OneHot) {
  Check("OneHot")
      .Input(Vector({2, 0}), c10::kLong)
      .Input(3, c10::kLong)
      .Gives({{{2, 3}, {0, 0, 1, 1, 0, 0}}});
  Check("OneHot").Input(Vector({3}), c10::kLong).Input(3, c10::kLong).IsRefused("holds 3");
  Check("BatchOneHot")
      .Types({c10::kInt, c10::kLong})
      .Input(Array({2, 2}, {5, 8, 6, 9}))
      .Input(Vector({2, 1}), c10::kInt)
      .Input(Vector({6, 5, 8}))
      .Gives({{{2, 3}, {0, 1, 1, 1, 0, 0}}});
}

// Of a tensor that is [outer, size, inner]: the places along the middle axis, largest value first.
std::vector<int64_t> Falling(const Array& x, int64_t outer, int64_t inner, double sign = 1) {
  std::vector<int64_t> order(x.dims[1]);
  std::iota(order.begin(), order.end(), 0);
  std::vector<double> line;
  for (const int64_t i : order) line.push_back(sign * x(outer, i, inner));
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return line[a] > line[b]; });
  return order;
}

TEST_P(OnDevice, TopKAndArgExtrema) {
  const std::vector<ScalarType> types = {c10::kFloat, c10::kHalf, c10::kDouble, c10::kInt, c10::kLong};
  for (const Dims& shape : {Dims{3, 5000, 1, 4}, Dims{1, 3000, 1, 700}, Dims{11, 40, 3, 40},
                            Dims{2, 6, 300, 1}, Dims{40, 900, 1, 32}}) {
    const Array x = Integers({shape[0], shape[1], shape[2]}, -900, 900);
    const int64_t k = shape[3];
    Array values = Normal({shape[0], k, shape[2]}), indices = values, flat = values,
          first = Normal({shape[0], shape[2]}), last = first;
    for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
      const int64_t outer = line / shape[2], inner = line % shape[2];
      const std::vector<int64_t> order = Falling(x, outer, inner);
      for (int64_t rank = 0; rank < k; ++rank) {
        const int64_t at = (outer * k + rank) * shape[2] + inner;
        values.values[at] = x(outer, order[rank], inner);
        indices.values[at] = order[rank];
        flat.values[at] = (outer * shape[1] + order[rank]) * shape[2] + inner;
      }
      first.values[line] = order[0];
      last.values[line] = Falling(x, outer, inner, -1)[0];
    }
    Check("TopK").Arg("k", k).Arg("axis", 1).Types(types).Input(x).Outputs(3).Gives(
        {values, indices, Vector(flat.values)});
    Check("ArgMax").Arg("axis", 1).Arg("keepdims", 0).Types(types).Input(x).Gives({first});
    Check("ArgMin").Arg("axis", -2).Arg("keepdims", 0).Types(types).Input(x).Gives({last});
  }
  const Array odd = Vector({-0.0, NAN, 0, NAN});
  Check("TopK")
      .Input(odd)
      .Input(5, c10::kLong)
      .Outputs(2)
      .Gives({Vector({NAN, NAN, 0, 0, 0}), Vector({1, 3, 0, 2, -1})});
  Check("ArgMin").Input(odd).Gives({Vector({1})});
  Check("ArgMax").Arg("axis", 0).Input(Array({3, 2}, {1, 5, NAN, 4, 9, NAN})).Gives({{{1, 2}, {1, 2}}});
}

TEST_P(OnDevice, Unique) {
  for (const int64_t count : {0, 9, 4000}) {
    Check("Unique")
        .Types({c10::kInt, c10::kLong})
        .Input(Integers({count}, -500, 500) * 70001)
        .Outputs(2)
        .Equals([](const Arrays& in) {
          std::vector<double> unique = in[0].values;
          std::ranges::sort(unique);
          unique.erase(std::unique(unique.begin(), unique.end()), unique.end());
          return Arrays{Vector(unique), Map(in[0], [&](double x) {
                          return std::ranges::lower_bound(unique, x) - unique.begin();
                        })};
        });
  }
}

}  // namespace
}  // namespace doppio::testing
