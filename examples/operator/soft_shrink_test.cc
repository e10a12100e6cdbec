#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {

TEST_P(OnDevice, SoftShrink) {
  const auto shrink = [](double x) { return x > 0.25 ? x - 0.25 : x < -0.25 ? x + 0.25 : 0; };
  Check("SoftShrink")
      .Arg("threshold", 0.25)
      .Input(Normal(RandomDims(3, 100000)))
      .Equals([&](const Arrays& in) { return Arrays{Map(in[0], shrink)}; })
      .GradientIsRight();
  Check("SoftShrink").Arg("threshold", -1.0).Input(Normal({2})).IsRefused("must not be negative");
}

}  // namespace doppio::testing
