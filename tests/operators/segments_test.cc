#include <cmath>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

// Sums over the members whose id is each of `count`.
Array SumById(const Array& data, const Array& rows, const Array& weights, const Array& ids, int64_t count) {
  const int64_t width = data.dims[1];
  Array sums({count, width}, std::vector<double>(count * width));
  for (size_t member = 0; member < ids.values.size(); ++member) {
    for (int64_t column = 0; column < width; ++column) {
      sums.values[static_cast<int64_t>(ids.values[member]) * width + column] +=
          weights.values[member] * data.values[static_cast<int64_t>(rows.values[member]) * width + column];
    }
  }
  return sums;
}

TEST_P(OnDevice, SegmentSums) {
  const Array lengths = Vector({3, 0, 700, 1});
  std::vector<double> sorted;
  for (int segment = 0; segment < 4; ++segment)
    sorted.insert(sorted.end(), static_cast<size_t>(lengths(segment)), segment);
  const int64_t members = 704;
  const Array in_turn = Array::Generate({members}, [](const Dims& i) { return i[0]; });
  for (const std::string form : {"Lengths", "SortedSegment", "UnsortedSegment"}) {
    for (const std::string fold : {"Sum", "Mean", "WeightedSum"}) {
      for (const bool sparse : {false, true}) {
        const Array ids = form == "UnsortedSegment" ? Integers({members}, 0, 3) : Vector(sorted);
        const Array rows = sparse ? Integers({members}, 0, 19) : in_turn;
        Array weights = fold == "WeightedSum" ? Integers({members}, -4, 4) / 4 : in_turn * 0 + 1;
        OperatorCheck check = Check(fmt::format("{}{}{}", sparse ? "Sparse" : "", form, fold));
        check.Input(Normal({sparse ? 20 : members, sparse ? 300 : 5}));
        if (fold == "WeightedSum") check.Types({c10::kFloat, c10::kHalf}).Input(weights, c10::kFloat);
        if (fold == "Mean")
          weights = Map(ids, [&](double id) { return 1.0 / std::ranges::count(ids.values, id); });
        if (sparse) check.Input(rows, c10::kLong);
        check.Input(form == "Lengths" ? lengths : ids, c10::kInt).Equals([&](const Arrays& in) {
          return Arrays{SumById(in[0], rows, weights, ids, 4)};
        });
      }
    }
  }
}

TEST_P(OnDevice, OtherSegmentReductions) {
  const Array data({3, 2}, {1, 800, 3, NAN, -5, -6}), ids = Vector({0, 0, 2});
  const auto check = [&](const char* name, const Array& segments) -> OperatorCheck {
    return Check(name).Types({c10::kFloat, c10::kDouble}).Input(data).Input(segments, c10::kInt);
  };
  check("LengthsMax", Vector({2, 0, 1})).Gives({{{3, 2}, {3, NAN, 0, 0, -5, -6}}});
  check("SortedSegmentRangeMax", ids).Gives({{{3, 2}, {3, NAN, 0, 0, -5, -6}}});
  check("SortedSegmentRangeMean", ids).Gives({{{3, 2}, {2, NAN, 0, 0, -5, -6}}});
  check("SortedSegmentRangeSum", Vector({0, 1, 1})).Gives({{{2, 2}, {1, 800, -2, NAN}}});
  check("SortedSegmentRangeLogSumExp", Vector({0, 1, 1}))
      .Gives({{{2, 2}, {1, 800, std::log(std::exp(3) + std::exp(-5)), NAN}}});
  check("SortedSegmentRangeLogMeanExp", ids)
      .Gives({{{3, 2}, {std::log((M_E + std::exp(3)) / 2), NAN, 0, 0, -5, -6}}});
  Check("SparseLengthsPositionalWeightedSum")
      .Types({c10::kFloat})
      .Input(Array({2, 1}, {1, 10}))
      .Input(Vector({2, 3}))
      .Input(Vector({1, 0, 1}), c10::kInt)
      .Input(Vector({1, 2}), c10::kInt)
      .Gives({{{2, 1}, {20, 32}}});

  check("LengthsSum", Vector({2, 2})).IsRefused("'in1' sums to 4, but must sum to 3");
  check("LengthsSum", Vector({3, -1, 1})).IsRefused("'in1' holds -1");
  check("SortedSegmentSum", Vector({1, 0, 1})).IsRefused("must be sorted");
  check("UnsortedSegmentSum", Vector({0, 4, 1})).Arg("num_segments", 4).IsRefused("holds 4");
  check("SparseLengthsSum", Vector({3})).Input(Vector({1}), c10::kInt).IsRefused("'in1' holds 3");
}

TEST_P(OnDevice, ALongSegmentSumsAccurately) {
  Check("LengthsMean")
      .Types({c10::kFloat})
      .Input(Vector(std::vector(3000000, 0.1)))
      .Input(Vector({3000000}), c10::kInt)
      .Gives({Vector({0.1})});
}

TEST_P(OnDevice, FusedTables) {
  const Array x = Normal({6, 300});
  workspace().Feed("x", x.ToTensor(c10::kFloat));
  RunNet(R"(op { type: 'FloatToFused8BitRowwiseQuantized' input: 'x' output: 'table' }
            op { type: 'Fused8BitRowwiseQuantizedToFloat' input: 'table' output: 'back' })");
  const Array table(workspace().Fetch("table")), back(workspace().Fetch("back"));
  const Array steps = (Fold(x, {6, 1}, -99, [](double a, double b) { return std::max(a, b); }) -
                       Fold(x, {6, 1}, 99, [](double a, double b) { return std::min(a, b); })) /
                      255;
  for (const double error : ((back - x) / steps).values) ASSERT_LE(std::abs(error), 0.501);
  const Array rows = Integers({9}, 0, 5), weights = Normal({9});
  Check("SparseLengthsWeightedSumFused8BitRowwise")
      .Types({c10::kFloat})
      .Input(table, c10::kByte)
      .Input(weights)
      .Input(rows, c10::kInt)
      .Input(Vector({9}), c10::kInt)
      .Gives({SumById(back, rows, weights, rows * 0, 1)});

  // One byte of levels, a float16 scale of 2, and a bias of -1.
  const Array narrow({1, 5}, {0b01110010, 0, 0x40, 0, 0xbc});
  Check("Fused4BitRowwiseQuantizedToFloat").Input(narrow, c10::kByte).Gives({{{1, 2}, {3, 13}}});
  Check("Fused2BitRowwiseQuantizedToFloat").Input(narrow, c10::kByte).Gives({{{1, 4}, {3, -1, 5, 1}}});
  const auto twice = [&](const char* name) -> OperatorCheck {
    return Check(name)
        .Input(narrow, c10::kByte)
        .Input(Vector({0, 0}), c10::kInt)
        .Input(Vector({2}), c10::kInt);
  };
  twice("SparseLengthsSumFused4BitRowwise").Gives({{{1, 2}, {6, 26}}});
  twice("SparseLengthsMeanFused2BitRowwise").Gives({{{1, 4}, {3, -1, 5, 1}}});
  twice("SparseLengthsSumFused8BitRowwise").IsRefused("8 bytes of scale and bias");
}

TEST_P(OnDevice, RaggedData) {
  const Array lengths = Vector({2, 0, 3}), data = Vector({1, 2, 3, 4, 5});
  const auto with_lengths = [&](const char* name) -> OperatorCheck {
    return Check(name).Input(lengths, c10::kInt);
  };
  with_lengths("LengthsToRanges").Gives({{{3, 2}, {0, 2, 2, 0, 2, 3}}});
  with_lengths("LengthsToSegmentIds").Gives({Vector({0, 0, 2, 2, 2})});
  with_lengths("LengthsRangeFill").Gives({Vector({0, 1, 0, 1, 2})});
  const Array packed({3, 3}, {1, 2, 0, 0, 0, 0, 3, 4, 5});
  with_lengths("PackSegments").Input(data).Gives({packed});
  with_lengths("UnpackSegments").Input(packed).Gives({data});
  const Array cut({3, 2}, {1, 2, -INFINITY, -INFINITY, 3, 4});
  with_lengths("PackSegments")
      .Arg("max_length", 2)
      .Arg("pad_minf", 1)
      .Arg("return_presence_mask", 1)
      .Input(data)
      .Outputs(2)
      .Gives({cut, {{3, 2}, {1, 1, 0, 0, 1, 1}}});
  with_lengths("UnpackSegments").Arg("max_length", 2).Input(cut).Gives({Vector({1, 2, 3, 4})});
  with_lengths("UnpackSegments").Input(cut).IsRefused("as every segment");
  with_lengths("PackSegments").Input(Normal({4})).IsRefused("the 5 rows");
  Check("GatherRanges")
      .Input(data)
      .Input(Array({2, 2, 2}, {3, 2, 0, 1, 1, 0, 0, 2}), c10::kInt)
      .Outputs(2)
      .Gives({Vector({4, 5, 1, 1, 2}), Vector({3, 2})});
  Check("GatherRanges")
      .Input(data)
      .Input(Array({1, 1, 2}, {4, 2}), c10::kInt)
      .Outputs(2)
      .IsRefused("a range of 2 from 4");
  Check("SparseToDenseMask")
      .Arg("mask", Dims{70, 3})
      .Arg("return_presence_mask", 1)
      .Input(Vector({3, 9, 70, 3, 3}), c10::kLong)
      .Input(data)
      .Input(-1)
      .Input(lengths, c10::kInt)
      .Outputs(2)
      .Gives({{{3, 2}, {-1, 1, -1, -1, 3, 5}}, {{3, 2}, {0, 1, 0, 0, 1, 1}}});
}

}  // namespace
}  // namespace doppio::testing
