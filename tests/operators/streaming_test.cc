// Tensors that are large enough for the CPU to prefetch them, or to write around its caches. Odd sizes
// misalign the rows.
#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/slice_shapes.h"
#include "doppio/utils/math/cpu/simd.h"

namespace doppio::testing {
namespace {

// The first axis grows until the tensor has that many bytes.
Dims Enlarged(Dims dims, int64_t bytes, ScalarType dtype) {
  dims[0] = CeilDiv(bytes / SizeOf(dtype), Product(dims) / dims[0]);
  return dims;
}

Array Prefetched(const Dims& dims, ScalarType dtype = c10::kFloat) {
  return Normal(Enlarged(dims, math::kPrefetchedBytes, dtype));
}

Array Streamed(const Dims& dims, ScalarType dtype = c10::kFloat) {
  return Normal(Enlarged(dims, math::kStreamedBytes, dtype));
}

#define SKIP_ON_GPU() \
  if (GetParam().cuda) GTEST_SKIP() << "these paths are the CPU's"

TEST_P(OnDevice, StreamedMaps) {
  SKIP_ON_GPU();
  Check("Add")
      .Types({c10::kFloat})
      .Input(Streamed({1, 4099}))
      .Input(Normal({4099}))
      .Equals([](const Arrays& in) { return Arrays{in[0] + in[1]}; });
  Check("AffineChannel")
      .Types({c10::kBFloat16})
      .Input(Streamed({1, 67, 49}, c10::kBFloat16))
      .Input(Normal({67}))
      .Input(Normal({67}))
      .Equals([](const Arrays& in) { return Arrays{in[0] * in[1].As({67, 1}) + in[2].As({67, 1})}; });
}

TEST_P(OnDevice, StreamedLayerNorm) {
  SKIP_ON_GPU();
  for (const auto& [width, dtype] : {std::pair(1031, c10::kFloat), {37, c10::kHalf}}) {
    const Array x = Streamed({1, width}, dtype);
    const Dims kept = {x.dims[0], 1};
    OperatorCheck check = Check("LayerNorm");
    check.Types({dtype})
        .Arg("epsilon", 0.25)
        .Arg("elementwise_affine", true)
        .Input(x)
        .Parameter(Normal({width}))
        .Parameter(Normal({width}))
        .Outputs(3)
        .Equals([&](const Arrays& in) {
          const Array mean = Mean(in[0], kept);
          const Array std = Sqrt(Variance(in[0], kept) + 0.25);
          return Arrays{(in[0] - mean) / std * in[1] + in[2], mean, std};
        });
    if (dtype == c10::kFloat) check.GradientIsRight();  // with several rows of column sums to a thread
  }
}

TEST_P(OnDevice, StreamedChannelGradients) {
  SKIP_ON_GPU();
  // Strips of columns, folded columns, and strips of runs.
  for (const Dims& dims : {Dims{1, 601, 7}, {1, 3, 1}, {1, 5, 2111}}) {
    const Array x = Streamed(dims);
    const Dims kept = {1, dims[1], 1};
    Check("AffineChannelGradient")
        .Types({c10::kFloat})
        .Arg("is_learnable", true)
        .Input(x)
        .Input(x)
        .Input(Normal({dims[1]}))
        .Outputs(3)
        .Equals([&](const Arrays& in) {
          return Arrays{in[0] * in[2].As(kept), Sum(in[0] * in[1], kept).As({dims[1]}),
                        Sum(in[0], kept).As({dims[1]})};
        });
  }
}

TEST_P(OnDevice, ReductionsInSeveralStreams) {
  SKIP_ON_GPU();
  // The streams share a run, rows, and the runs of a cell, and leave a rest.
  for (const ReductionShape& shape :
       {ReductionShape{{1, 1000003}, {1}}, {{1, 1031}, {1}}, {{1, 3, 5003}, {0, 2}}}) {
    const Array x = Prefetched(shape.dims);
    const Dims kept = ReductionShape{x.dims, shape.axes}.kept();
    Check("Moments")
        .Types({c10::kFloat})
        .Arg("axes", shape.axes)
        .Input(x)
        .Outputs(2)
        .Equals([&](const Arrays& in) { return Arrays{Mean(in[0], kept), Variance(in[0], kept)}; });
  }
}

TEST_P(OnDevice, StreamedResultsOfAReduction) {
  SKIP_ON_GPU();
  const int64_t rows = math::kStreamedBytes / 8 + 3;
  Check("ReduceSum")
      .Types({c10::kDouble})
      .Arg("axes", Dims{1})
      .Input(Normal({rows, 2}))
      .Equals([](const Arrays& in) { return Arrays{Sum(in[0], {rows, 1})}; });
}

TEST_P(OnDevice, TransposesByBoxesAndRows) {
  SKIP_ON_GPU();
  const auto check = [&](const Array& x, const Dims& axes, ScalarType dtype) {
    Check("Transpose").Types({dtype}).Arg("axes", axes).Input(x).Tolerance(0).Equals([&](const Arrays& in) {
      return Arrays{Permute(in[0], axes)};
    });
  };
  check(Streamed({1, 2003}, c10::kDouble), {1, 0}, c10::kDouble);        // unaligned runs
  check(Streamed({1, 3, 1031}, c10::kDouble), {1, 0, 2}, c10::kDouble);  // whole rows
  check(Prefetched({1, 37, 75}), {1, 0, 2}, c10::kFloat);                // wide elements
  check(Prefetched({1, 197, 523}, c10::kHalf), {0, 2, 1}, c10::kHalf);   // boxes that are one run of y
  check(Prefetched({1, 2, 3}), {0, 2, 1}, c10::kFloat);                  // tiny tiles
  check(Prefetched({1, 2, 2, 31, 33}), {0, 3, 1, 4, 2}, c10::kFloat);    // weaving
  for (int rank = 2; rank <= 8; ++rank)
    check(Prefetched(RandomDims(rank, 300000)), RandomPermutation(rank), c10::kFloat);
}

TEST_P(OnDevice, ReversePackedSegsByStrips) {
  SKIP_ON_GPU();
  for (const Array& x : {Prefetched({1, 3001, 3}), Streamed({1, 1009, 37})}) {
    const Array lengths = Array::Generate({x.dims[1]}, [&](const Dims&) { return RandomInt(0, x.dims[0]); });
    Check("ReversePackedSegs")
        .Types({c10::kFloat})
        .Input(x)
        .Input(lengths, c10::kInt)
        .Tolerance(0)
        .Equals([&](const Arrays& in) {
          return Arrays{Array::Generate(x.dims, [&](Dims index) {
            const auto length = static_cast<int64_t>(lengths.values[index[1]]);
            if (index[0] < length) index[0] = length - 1 - index[0];
            return in[0].at(index);
          })};
        });
  }
}

TEST_P(OnDevice, HalfTypesRoundToNearestEven) {
  SKIP_ON_GPU();
  // Whole numbers in these ranges add exactly in float32, and the sums are ties or next to them.
  for (const auto& [dtype, limit] : {std::pair(c10::kBFloat16, 256), {c10::kHalf, 2048}}) {
    const auto draw = [most = limit](const Dims&) { return RandomInt(-most, most); };
    Array a = Array::Generate({5003}, draw) * 2;
    a.values[7] = NAN;
    a.values[8] = INFINITY;
    Check("Add")
        .Types({dtype})
        .Input(a)
        .Input(Array::Generate({5003}, draw))
        .Tolerance(0)
        .Equals([type = dtype](const Arrays& in) { return Arrays{Array((in[0] + in[1]).ToTensor(type))}; });
  }
}

}  // namespace
}  // namespace doppio::testing
