#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

const std::vector<ScalarType> kOneOfEachSize = {c10::kChar, c10::kHalf, c10::kFloat, c10::kDouble};

TEST_P(OnDevice, Transpose) {
  std::vector<std::pair<Dims, Dims>> cases = {
      {{256, 320}, {1, 0}},                       // aligned tiles
      {{301, 203}, {1, 0}},                       // unaligned tiles that overlap
      {{3, 517, 403}, {0, 2, 1}},                 // skewed tiles
      {{23, 14, 3, 17, 30}, {2, 4, 3, 1, 0}},     // skewed, with sides of several axes
      {{2, 3, 5000}, {0, 2, 1}},                  // weaving
      {{2, 5001, 3}, {0, 2, 1}},                  // unweaving
      {{500, 2, 116}, {0, 2, 1}},                 // packets that span two axes
      {{3000, 2, 2}, {0, 2, 1}},                  // tiny tiles
      {{3, 20, 70, 300}, {0, 2, 1, 3}},           // whole rows
      {{9, 31, 17, 3}, {2, 1, 0, 3}},             // short rows
      {{4, 3, 80, 49}, {0, 2, 1, 3}},             // unaligned rows
      {{6, 4, 5, 8, 3, 12}, {5, 4, 3, 2, 1, 0}},  // sides of several axes
      {{5, 1, 7}, {1, 0, 2}},                     // a copy
      {{0, 3}, {1, 0}},
  };
  for (int draw = 0; draw < 64; ++draw)
    cases.emplace_back(RandomDims(draw % 8 + 1, 100000), RandomPermutation(draw % 8 + 1));
  for (const auto& entry : cases) {
    Check("Transpose")
        .Arg("axes", entry.second)
        .Input(Normal(entry.first, 0, 30))
        .Types(kOneOfEachSize)
        .Tolerance(0)
        .Equals([&](const Arrays& in) { return Arrays{Permute(in[0], entry.second)}; });
  }
}

TEST_P(OnDevice, TransposeDefaultsAndGradients) {
  const Array x = Normal({2, 3, 4, 5});
  const auto permuted = [](const Dims& axes) {
    return [axes](const Arrays& in) { return Arrays{Permute(in[0], axes)}; };
  };
  Check("Transpose").Input(x).Equals(permuted({3, 2, 1, 0})).GradientIsRight();
  Check("Transpose").Arg("axes", Dims{1, -1, 0, 2}).Input(x).Equals(permuted({1, 3, 0, 2})).GradientIsRight();
  Check("NCHW2NHWC").Input(x).Equals(permuted({0, 2, 3, 1})).GradientIsRight();
  Check("NHWC2NCHW").Input(x).Equals(permuted({0, 3, 1, 2})).GradientIsRight();
  Check("Transpose").Arg("axes", Dims{0, 1, 1, 2}).Input(x).IsRefused("each axis once");
  Check("Transpose").Arg("axes", Dims{1, 0}).Input(x).IsRefused("must have 2 axes");
}

// Channel c of x goes to channel target(c).
Array MoveChannels(const Array& x, int axis, const std::function<int64_t(int64_t)>& target) {
  Dims sources(x.dims[axis]);
  for (int64_t channel = 0; channel < x.dims[axis]; ++channel) sources[target(channel)] = channel;
  return Array::Generate(x.dims, [&](Dims index) {
    index[axis] = sources[index[axis]];
    return x.at(index);
  });
}

TEST_P(OnDevice, ChannelShuffles) {
  constexpr int64_t kChannels = 72;
  for (const bool last : {false, true}) {
    for (const int64_t groups : {1, 2, 3, 4}) {
      const Array x = Normal(last ? Dims{3, 5, 7, kChannels} : Dims{3, kChannels, 5, 7});
      const int64_t width = kChannels / groups;
      Check("ChannelShuffle")
          .Arg("order", last ? "NHWC" : "NCHW")
          .Arg("group", groups)
          .Input(x)
          .Equals([&](const Arrays& in) {
            return Arrays{
                MoveChannels(in[0], last ? 3 : 1, [&](int64_t c) { return c % width * groups + c / width; })};
          })
          .GradientIsRight();
      Check("BlockChannelShuffle")
          .Arg("order", last ? "NHWC" : "NCHW")
          .Arg("group", groups)
          .Arg("block", 3)
          .Input(x)
          .Equals([&](const Arrays& in) {
            return Arrays{MoveChannels(in[0], last ? 3 : 1, [&](int64_t c) {
              return c / 3 % groups * width + c / 3 / groups * 3 + c % 3;
            })};
          })
          .GradientIsRight();
    }
  }
  Check("ChannelInterleave")
      .Input(Normal({2, 5, 3, 4}))
      .Equals([](const Arrays& in) { return Arrays{Permute(in[0], {0, 2, 3, 1}).As(in[0].dims)}; })
      .GradientIsRight();
  Check("ChannelShuffle").Arg("group", 4).Input(Normal({1, 6, 2})).IsRefused("split into 4 groups");
  Check("ChannelShuffle").Arg("group", 0).Input(Normal({1, 6, 2})).IsRefused("must be positive");
}

TEST_P(OnDevice, ReversePackedSegs) {
  for (const Dims& dims :
       {Dims{9, 5, 1}, {17, 33, 3}, {6, 7, 40}, {30, 4, 131}, {5, 6007, 3}, {4, 3, 0}, {0, 2, 3}}) {
    for (const ScalarType length_type : {c10::kInt, c10::kLong}) {
      const Array lengths = Array::Generate({dims[1]}, [&](const Dims&) { return RandomInt(0, dims[0]); });
      Check("ReversePackedSegs")
          .Input(Normal(dims, 0, 30))
          .Input(lengths, length_type)
          .Types(kOneOfEachSize)
          .Equals([&](const Arrays& in) {
            return Arrays{Array::Generate(dims, [&](Dims index) {
              const auto length = static_cast<int64_t>(lengths.values[index[1]]);
              if (index[0] < length) index[0] = length - 1 - index[0];
              return in[0].at(index);
            })};
          })
          .Types({c10::kFloat})
          .GradientIsRight();
    }
  }
  for (const int64_t features : {0, 3}) {
    for (const double length : {5.0, -1.0}) {
      Check("ReversePackedSegs")
          .Input(Normal({4, 2, features}))
          .Input({{2}, {1, length}}, c10::kInt)
          .IsRefused(fmt::format("'in1' holds {:.0f}, but its values must be from 0 to 4", length));
    }
  }
}

}  // namespace
}  // namespace doppio::testing
