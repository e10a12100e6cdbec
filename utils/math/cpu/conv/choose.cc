#include "doppio/utils/math/cpu/conv/algorithms.h"
#include "doppio/utils/math/cpu/conv/tuning.h"

namespace doppio::math {
namespace conv {
namespace {

bool SuitsWinograd(const ConvProblem& problem) {
  constexpr int64_t kLeastChannels = 8;
  constexpr int64_t kMostChannels = 4096;  // which bounds a thread's buffer
  constexpr Window::Sizes kOnes = {1, 1, 1};
  const Window& window = problem.window;
  return problem.groups == 1 && window.kernel == Window::Sizes{1, 3, 3} && window.stride == kOnes &&
         window.dilation == kOnes && window.input[0] == 1 && window.output[0] == 1 &&
         window.channels >= kLeastChannels && window.channels <= kMostChannels;
}

// For a 3 by 3 window; a tile of 1 is the direct way. Larger tiles multiply less, but have more weights to
// read.
double Cycles(const ConvProblem& problem, int64_t tile) {
  const Window& window = problem.window;
  const auto places = static_cast<double>((tile + 2) * (tile + 2));
  const auto tiles =
      static_cast<double>(window.batch * CeilDiv(window.output[1], tile) * CeilDiv(window.output[2], tile));
  const int64_t filters = RoundUp(problem.filters, kLanes);
  const double weights = places * static_cast<double>(window.channels * filters);
  const int64_t moved = CeilDiv(window.channels + (tile > 1 ? filters : 0), kLanes);
  return std::max(tiles * weights / kProductsPerCycle, weights / kWeightsPerCycle) +
         tiles * places * static_cast<double>(moved) * kCyclesPerTransformed;
}

}  // namespace
}  // namespace conv

std::unique_ptr<PackedConv> PackedConv::Plan(const ConvProblem& problem) {
  if (problem.is_depthwise()) return conv::PlanDepthwise(problem);
  if (!conv::SuitsWinograd(problem)) return conv::PlanDirect(problem);
  const int tile = std::ranges::min({1, 2, 4}, {}, [&](int size) { return conv::Cycles(problem, size); });
  return tile > 1 ? conv::PlanWinograd(problem, tile) : conv::PlanDirect(problem);
}

}  // namespace doppio::math
