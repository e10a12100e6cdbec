#include <cmath>
#include <numeric>

#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {
namespace {

// All in float32, with a box's width as x2 - x1.
OperatorCheck OnBoxes(OperatorCheck check, const Arrays& inputs, int outputs = 1) {
  for (const Array& input : inputs) check.Input(input);
  return check.Types({c10::kFloat}).Arg("legacy_plus_one", 0).Outputs(outputs);
}

TEST_P(OnDevice, BBoxTransform) {
  const Array info({2, 3}, {100, 200, 2, 40, 40, 1}), regions({2, 5}, {0, 20, 20, 60, 40, 1, 10, 10, 30, 30});
  const Array deltas({2, 8}, {0, 0, 0, 0, 1, -1, 2 * M_LN2, 0, 0, 0, 0, 0, 2, 0, 0, 999});
  OnBoxes(Check("BBoxTransform"), {regions, deltas, info}, 2)
      .Floats("weights", {2, 2, 2, 2})
      .Arg("apply_scale", 0)
      .Gives({{{2, 8}, {10, 10, 30, 20, 10, 5, 50, 15, 10, 10, 30, 30, 30, 0, 40, 40}}, Vector({1, 1})});
  // The first turns past the bound. The second is upright, and is cut at the image's edge.
  OnBoxes(Check("BBoxTransform"), {{{2, 5}, {9, 9, 40, 4, 80, 2, 20, 8, 4, 0}},
                                   {{2, 5}, {0, 0, 0, 0, M_PI / 6, 0, 0, 0, 0, 0}},
                                   {{1, 3}, {40, 40, 1}}})
      .Arg("rotated", 1)
      .Gives({{{2, 5}, {9, 9, 40, 4, -70, 3, 20, 6, 4, 0}}});
  OnBoxes(Check("BBoxTransform"), {Normal({0, 5}), Normal({0, 8}), info}, 2)
      .Gives({Normal({0, 8}), Vector({0, 0})});
  OnBoxes(Check("BBoxTransform"), {regions, deltas, {{1, 3}, {9, 9, 1}}}).IsRefused("'in0' holds 1");
}

using Box = std::array<double, 4>;

double Overlap(const Box& a, const Box& b) {
  const auto shared = [&](int axis) {
    return std::max(std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]), 0.0);
  };
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return shared(0) * shared(1) / (area(a) + area(b) - shared(0) * shared(1));
}

// Scores that are all different, and exact in float32.
Array DistinctScores(const Dims& dims) {
  const Dims order = RandomPermutation(Product(dims));
  return Array(dims, {order.begin(), order.end()}) / 8192;
}

TEST_P(OnDevice, GenerateProposals) {
  constexpr int kSide = 24, kArea = kSide * kSide;
  const Array anchors({3, 4}, {-7, -7, 7, 7, -12, -3, 12, 3, -1, -1, 1, 1}),
      scores = DistinctScores({2, 3, kSide, kSide});
  const auto check = [&]() -> OperatorCheck {
    return OnBoxes(Check("GenerateProposals"),
                   {scores, Normal({2, 12, kSide, kSide}) * 0, {{2, 3}, {96, 96, 1, 96, 96, 1}}, anchors}, 2)
        .Arg("spatial_scale", 0.25);
  };
  for (const int64_t most : {20, 0}) {
    std::vector<double> regions, kept_scores;
    for (int image = 0; image < 2; ++image) {
      std::vector<int> order(3 * kArea);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](int i) { return -scores.values[image * 3 * kArea + i]; });
      std::vector<Box> kept;
      for (const int i : ArrayRef(order).slice(0, 1500)) {
        Box box;
        for (int k = 0; k < 4; ++k)
          box[k] = std::clamp(anchors(i / kArea, k) + 4.0 * (k % 2 == 0 ? i % kSide : i % kArea / kSide), 0.0,
                              96.0);
        if (box[2] - box[0] < 4 || box[3] - box[1] < 4 || (most > 0 && kept.size() == most)) continue;
        if (std::ranges::any_of(kept, [&](const Box& better) { return Overlap(box, better) > 0.3001; }))
          continue;
        kept.push_back(box);
        regions.insert(regions.end(), {1.0 * image, box[0], box[1], box[2], box[3]});
        kept_scores.push_back(scores.values[image * 3 * kArea + i]);
      }
    }
    check()
        .Arg("pre_nms_topN", 1500)
        .Arg("post_nms_topN", most)
        .Arg("min_size", 4.0)
        .Arg("nms_thresh", 0.3001)
        .Gives({{{static_cast<int64_t>(kept_scores.size()), 5}, regions}, Vector(kept_scores)});
  }
  check().Arg("min_size", 99.0).Gives({Normal({0, 5}), Vector({})});
}

TEST_P(OnDevice, BoxWithNMSLimit) {
  // The first two boxes overlap by a third. The last is on another image.
  const Array boxes({4, 4}, {0, 0, 10, 10, 5, 0, 15, 10, 50, 50, 60, 60, 0, 0, 10, 10});
  const Array scores({4, 3}, {9, 0.75, 0, 9, 0.875, 0.25, 9, 0.5, 0.625, 9, 0, 0.125});
  const auto check = [&](int outputs) -> OperatorCheck {
    return OnBoxes(Check("BoxWithNMSLimit"), {scores, boxes, Vector({3, 1})}, outputs)
        .Arg("cls_agnostic_bbox_reg", 1);
  };
  const auto picked = [&](const Dims& rows) {
    return Array::Generate({static_cast<int64_t>(rows.size()), 4},
                           [&](const Dims& i) { return boxes(rows[i[0]], i[1]); });
  };
  check(6).Gives({Vector({0.875, 0.5, 0.625, 0.25, 0.125}),
                  picked({1, 2, 2, 1, 3}),
                  Vector({1, 1, 2, 2, 2}),
                  Vector({4, 1}),
                  Vector({1, 2, 2, 1, 0}),
                  {{2, 3}, {0, 2, 2, 0, 0, 1}}});
  check(3)
      .Arg("detections_per_im", 2)
      .Arg("output_classes_include_bg_cls", 0)
      .Gives({Vector({0.875, 0.625, 0.125}), picked({1, 2, 3}), Vector({0, 1, 1})});
  check(3)
      .Arg("soft_nms_enabled", 1)
      .Arg("score_thresh", 0.7)
      .Gives({Vector({0.875, 0.5}), picked({1, 0}), Vector({1, 1})});
  check(3)
      .Arg("soft_nms_enabled", 1)
      .Arg("soft_nms_method", "gaussian")
      .Arg("score_thresh", 0.7)
      .Gives({Vector({0.875, 0.75 * std::exp(-2.0 / 9)}), picked({1, 0}), Vector({1, 1})});
  check(4).Arg("score_thresh", 2.0).Gives({Vector({}), picked({}), Vector({}), Vector({0, 0})});
  OnBoxes(Check("BoxWithNMSLimit"), {Normal({0, 2}), Normal({0, 8})}, 3)
      .Gives({Vector({}), picked({}), Vector({})});
  OnBoxes(Check("BoxWithNMSLimit"), {scores, Normal({4, 12}), Vector({3, 2})}, 3)
      .IsRefused("'in2' sums to 5");
}

TEST_P(OnDevice, RotatedBoxesOverlapByTheirAreas) {
  // A square, and the same turned by 45 degrees: they share a regular octagon.
  const Array boxes({2, 5}, {7, 9, 4, 4, 10, 7, 9, 4, 4, 55});
  OnBoxes(Check("BoxWithNMSLimit"), {{{2, 2}, {0, 1, 0, 0.5}}, boxes}, 3)
      .Arg("rotated", 1)
      .Arg("cls_agnostic_bbox_reg", 1)
      .Arg("soft_nms_enabled", 1)
      .Gives({Vector({1, (1 - M_SQRT1_2) / 2}), boxes, Vector({1, 1})});
}

TEST_P(OnDevice, FeaturePyramid) {
  const Array low({2, 5}, {0, 0, 0, 10, 10, 1, 0, 0, 500, 500}),
      high({2, 5}, {0, 0, 0, 9, 9, 0, 0, 0, 230, 230});
  const Array best({3, 5}, {0, 0, 0, 230, 230, 0, 0, 0, 10, 10, 1, 0, 0, 500, 500});
  const Arrays levels = {{{1, 5}, {0, 0, 0, 10, 10}},
                         Normal({0, 5}),
                         {{1, 5}, {0, 0, 0, 230, 230}},
                         {{1, 5}, {1, 0, 0, 500, 500}},
                         Vector({1, 0, 2})};
  const auto collect = [&](const char* name) -> OperatorCheck {
    return Check(name)
        .Types({c10::kFloat})
        .Arg("rpn_max_level", 3)
        .Arg("rpn_post_nms_topN", 3)
        .Input(low)
        .Input(high)
        .Input(Vector({0.5, 0.5}))
        .Input(Vector({0.25, 0.75}));
  };
  collect("CollectRpnProposals").Gives({best});
  OnBoxes(Check("DistributeFpnProposals"), {best}, 5).Gives(levels);
  Arrays both = levels;
  both.insert(both.begin(), best);
  collect("CollectAndDistributeFpnRpnProposals").Outputs(6).Gives(both);
  OnBoxes(Check("DistributeFpnProposals"), {Normal({0, 5})}, 5)
      .Gives({levels[1], levels[1], levels[1], levels[1], Vector({})});
}

TEST_P(OnDevice, RoIAlignAveragesAPlaneToItsValueAtEachCentre) {
  const auto plane = [](double image, double channel, double y, double x) {
    return image + channel / 64 + y / 2 - x / 4;
  };
  const Array x =
      Array::Generate({2, 260, 12, 16}, [&](const Dims& i) { return plane(i[0], i[1], i[2], i[3]); });
  const Array upright({2, 5}, {1, 4, 6, 22, 18, 0, 3, 3, 5, 5}), rotated({1, 6}, {1, 16, 12, 12, 6, 90});
  const Array expected = Array::Generate({2, 260, 2, 3}, [&](const Dims& i) {
    const auto centre = [&](int axis, double share) {
      return std::lerp(upright(i[0], 1 + axis), upright(i[0], 3 + axis), share) / 2 - 0.5;
    };
    return plane(upright(i[0], 0), i[1], centre(1, (i[2] + 0.5) / 2), centre(0, (i[3] + 0.5) / 3));
  });
  const auto check = [&](const char* name) -> OperatorCheck {
    return Check(name)
        .Types({c10::kFloat, c10::kHalf})
        .Arg("pooled_h", 2)
        .Arg("pooled_w", 3)
        .Arg("spatial_scale", 0.5)
        .Arg("aligned", 1);
  };
  check("RoIAlign").Input(x).Input(upright, c10::kFloat).Gives({expected});
  check("RoIAlign")
      .Arg("order", "NHWC")
      .Arg("sampling_ratio", 2)
      .Input(Permute(x, {0, 2, 3, 1}))
      .Input(upright, c10::kFloat)
      .Gives({Permute(expected, {0, 2, 3, 1})});
  // Turned anticlockwise, the bins' columns go up the image, and their rows to the right.
  check("RoIAlignRotated")
      .Input(x)
      .Input(rotated, c10::kFloat)
      .Gives({Array::Generate({1, 260, 2, 3}, [&](const Dims& i) {
        return plane(1, i[1], 5.5 - 2 * (i[3] - 1), 7.5 + 1.5 * (i[2] - 0.5));
      })});
  check("RoIAlign").Input(x).Input(Normal({0, 5}), c10::kFloat).Gives({Normal({0, 260, 2, 3})});
  check("RoIAlign")
      .Input(x)
      .Input(Array({2, 4}, {-1e8, -1e8, 1e8, 1e8, NAN, 0, 1e30, 0}), c10::kFloat)
      .Equals([](const Arrays& /*in*/) {
        return Arrays{Normal({2, 260, 2, 3}) * Array({2, 1, 1, 1}, {0, NAN})};
      });
  check("RoIAlign").Input(x).Input(Array({1, 5}, {2, 0, 0, 1, 1}), c10::kFloat).IsRefused("'in1' holds 2");
}

TEST_P(OnDevice, RoIPoolAndKeypoints) {
  const Array x({1, 1, 2, 4}, {1, 8, 3, 4, 5, 6, 7, 2});
  Check("RoIPool")
      .Arg("pooled_w", 2)
      .Input(x)
      .Input(Array({2, 5}, {0, 0, 0, 3, 1, 0, 3, 0, 6, 0}), c10::kFloat)
      .Outputs(2)
      .Gives({{{2, 1, 1, 2}, {8, 7, 4, 0}}, {{2, 1, 1, 2}, {1, 6, 3, -1}}});
  const Array hill = Array::Generate({1, 1, 8, 8}, [](const Dims& i) {
    return 3 - std::pow(i[2] - 2.25, 2) - 2 * std::pow(i[3] - 4.75, 2);
  });
  const double share = std::exp(hill(0, 0, 2, 5)) /
                       Sum(Map(hill, [](double v) { return std::exp(v); }), {1, 1, 1, 1}).values[0];
  Check("HeatmapMaxKeypoint")
      .Types({c10::kFloat})
      .Arg("should_output_softmax", 1)
      .Input(hill)
      .Input(Array({1, 4}, {10, 20, 26, 28}))
      .Gives({{{1, 4, 1}, {20.5, 22.75, 3, share}}});
}

}  // namespace
}  // namespace doppio::testing
