#include "doppio/core/operator.h"
#include "doppio/utils/math/elementary.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

struct FindPeak {
  int64_t keypoints, side, box_size;
  bool gives_probability;
  const float *heatmaps, *boxes;
  float* y;

  DOPPIO_INLINE void operator()(int64_t item, math::Team team) const {
    const float* heat = heatmaps + item * side * side;
    const math::Champion<float> peak = team.Best(side * side, [&](int64_t i) { return heat[i]; });
    const float probability =
        gives_probability
            ? 1 / team.Sum(side * side, [&](int64_t i) { return math::Exp(heat[i] - peak.score); })
            : 0;
    team.Once([&] {
      const int64_t row = peak.index / side, column = peak.index % side;
      const auto [dx, dy, score] = Refined(heat, row, column);
      const float* box = boxes + item / keypoints * box_size;
      const auto place = [&](int axis, float pixel) {
        return box[axis] +
               (pixel + 0.5F) * math::Max(box[2 + axis] - box[axis], 1.0F) / static_cast<float>(side);
      };
      float* to = y + item / keypoints * 4 * keypoints + item % keypoints;
      to[0] = place(0, static_cast<float>(column) + dx);
      to[keypoints] = place(1, static_cast<float>(row) + dy);
      to[2 * keypoints] = score;
      to[3 * keypoints] = probability;
    });
  }

  // The offset and height of the top of the quadric through a pixel's neighbours, which mirror at the edges.
  DOPPIO_INLINE std::array<float, 3> Refined(const float* heat, int64_t row, int64_t column) const {
    constexpr float kFlat = 1e-4F, kFurthest = 1.5F;
    const auto at = [&](int down, int right) {
      const auto mirrored = [&](int64_t from, int step) {
        return from + step < 0 || from + step >= side ? from - step : from + step;
      };
      return heat[mirrored(row, down) * side + mirrored(column, right)];
    };
    const float slope_x = (at(0, 1) - at(0, -1)) / 2, slope_y = (at(1, 0) - at(-1, 0)) / 2;
    const float xx = at(0, -1) - 2 * at(0, 0) + at(0, 1), yy = at(-1, 0) - 2 * at(0, 0) + at(1, 0);
    const float xy = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4;
    const float determinant = xx * yy - xy * xy;
    if (std::abs(determinant) < kFlat) return {0, 0, at(0, 0)};
    float dx = (xy * slope_y - yy * slope_x) / determinant, dy = (xy * slope_x - xx * slope_y) / determinant;
    if (const float far = math::Max(std::abs(dx), std::abs(dy)); far > kFurthest)
      dx *= kFurthest / far, dy *= kFurthest / far;
    return {dx, dy,
            at(0, 0) + slope_x * dx + slope_y * dy + (xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy) / 2};
  }
};

template <class Context>
class HeatmapMaxKeypointOp final : public Operator<Context> {
 public:
  explicit HeatmapMaxKeypointOp(const Arguments& args)
      : gives_probability_(args.Flag("should_output_softmax")) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &heatmaps = in[0], &boxes = in[1];
    for (const Input& floats : in) floats.ExpectType(kFloat32);
    heatmaps.ExpectRank(4, 4);
    if (heatmaps.dims[2] < 2 || heatmaps.dims[2] != heatmaps.dims[3])
      heatmaps.Refuse("be squares of at least 2 by 2");
    boxes.ExpectRank(2, 2);
    boxes.ExpectDims({heatmaps.dims[0], std::max<int64_t>(boxes.dims[1], 4)});
    return {{ScalarType::Float, {heatmaps.dims[0], 4, heatmaps.dims[1]}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const Input& heatmaps = in[0];
    math::ForEachTeam(context, heatmaps.count(0, 2), heatmaps.count(2, 4),
                      FindPeak{heatmaps.dims[1], heatmaps.dims[2], in[1].dims[1], gives_probability_,
                               heatmaps.data<float>(), in[1].data<float>(), out[0].data<float>()});
  }

 private:
  bool gives_probability_;
};

DOPPIO_OPERATOR(HeatmapMaxKeypoint, HeatmapMaxKeypointOp<Context>)
    .Doc(
        "The peak of each heatmap, refined between pixels and placed in its box. The output is [boxes, 4, "
        "keypoints]: x, y, score and probability.")
    .Inputs({"heatmaps", "boxes"})
    .Outputs({"keypoints"})
    .Arg("should_output_softmax", "Whether the probability is the peak's softmax, rather than 0. Default 0.");

}  // namespace
}  // namespace doppio
