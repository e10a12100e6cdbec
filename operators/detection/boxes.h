// The geometry of boxes. An upright one is (x1, y1, x2, y2). A rotated one is (x, y, width, height, angle),
// with its centre first and the angle in degrees, anticlockwise.
#pragma once

#include <numbers>

#include "doppio/core/operator.h"
#include "doppio/utils/math/elementary.h"

namespace doppio {

using Box = std::array<float, 5>;

inline constexpr float kRadiansPerDegree = std::numbers::pi_v<float> / 180;

struct BoxFormat {
  bool rotated;
  float plus_one;  // 1 if a box includes the pixels at x2 and y2

  DOPPIO_INLINE int size() const { return rotated ? 5 : 4; }

  DOPPIO_INLINE Box Load(const float* from, int64_t stride = 1) const {
    return {from[0], from[stride], from[2 * stride], from[3 * stride], rotated ? from[4 * stride] : 0};
  }

  DOPPIO_INLINE void Store(const Box& box, float* to, int64_t stride = 1) const {
    to[0] = box[0];
    to[stride] = box[1];
    to[2 * stride] = box[2];
    to[3 * stride] = box[3];
    if (rotated) to[4 * stride] = box[4];
  }

  // An upright box as (x, y, width, height), the way that regression and the size filter see it.
  DOPPIO_INLINE Box Centred(const Box& box) const {
    if (rotated) return box;
    const float width = box[2] - box[0] + plus_one, height = box[3] - box[1] + plus_one;
    return {box[0] + width / 2, box[1] + height / 2, width, height, 0};
  }

  static float PlusOne(const Arguments& args) { return args.Flag("legacy_plus_one", true) ? 1 : 0; }

  static void Declare(OperatorSchema& schema) {
    schema.Arg("legacy_plus_one", "Whether a box's width is x2 - x1 + 1, rather than x2 - x1. Default 1.");
  }
};

// Moves boxes by what a net predicts for them, and keeps them within the image.
struct BoxRegression {
  BoxFormat format;
  std::array<float, 4> weights{1, 1, 1, 1};
  bool bounds_angle;
  float lowest_angle;
  float highest_angle;
  float upright_angle;

  explicit BoxRegression(const Arguments& args)
      : format{false, BoxFormat::PlusOne(args)},
        bounds_angle(args.Flag("angle_bound_on", true)),
        lowest_angle(static_cast<float>(args.Int("angle_bound_lo", -90))),
        highest_angle(static_cast<float>(args.Int("angle_bound_hi", 90))),
        upright_angle(args.Float32("clip_angle_thresh", 1)) {}

  static void Declare(OperatorSchema& schema) {
    schema.With(BoxFormat::Declare)
        .Arg("angle_bound_on", "Whether a rotated box's angle is turned back between two bounds. Default 1.")
        .Arg("angle_bound_lo", "Default -90.")
        .Arg("angle_bound_hi", "Default 90. They must be a multiple of 180 apart.")
        .Arg("clip_angle_thresh", "Rotated boxes are kept in the image only up to this angle. Default 1.")
        .Ignores({"correct_transform_coords"});
  }

  BoxRegression For(bool rotated) const {
    const float period = highest_angle - lowest_angle;
    Enforce(!rotated || !bounds_angle || (period > 0 && std::fmod(period, 180) == 0),
            "the angle's bounds must be a multiple of 180 apart");
    BoxRegression regression = *this;
    regression.format.rotated = rotated;
    return regression;
  }

  // `from` is Centred.
  DOPPIO_INLINE Box Apply(const Box& from, const Box& deltas, float image_height, float image_width) const {
    const Extent across = Moved(from, deltas, 0);
    const Extent down = Moved(from, deltas, 1);
    float angle = 0;
    if (format.rotated) {
      const float period = bounds_angle ? highest_angle - lowest_angle : 0;
      angle = deltas[4] / kRadiansPerDegree + from[4];
      angle += angle < lowest_angle ? period : angle > highest_angle ? -period : 0;
      if (!(std::abs(angle) <= upright_angle))
        return {across.centre, down.centre, across.size, down.size, angle};
    }
    const auto [left, right] = Inside(across, image_width);
    const auto [top, bottom] = Inside(down, image_height);
    if (!format.rotated) return {left, top, right, bottom, 0};
    return {(left + right) / 2, (top + bottom) / 2, right - left + format.plus_one,
            bottom - top + format.plus_one, angle};
  }

 private:
  struct Extent {
    float centre;
    float size;
  };

  DOPPIO_INLINE Extent Moved(const Box& centred, const Box& deltas, int axis) const {
    constexpr float kMostGrowth = 4.135166556742356F;  // log(1000 / 16)
    const float growth = math::Min(deltas[2 + axis] / weights[2 + axis], kMostGrowth);
    return {deltas[axis] / weights[axis] * centred[2 + axis] + centred[axis],
            math::Exp(growth) * centred[2 + axis]};
  }

  // Its two ends.
  DOPPIO_INLINE std::array<float, 2> Inside(Extent extent, float image_size) const {
    const float last = std::trunc(image_size) - format.plus_one;
    const float low = extent.centre - extent.size / 2 + (format.rotated ? format.plus_one / 2 : 0);
    const float high =
        extent.centre + extent.size / 2 - (format.rotated ? format.plus_one / 2 : format.plus_one);
    return {math::Max(math::Min(low, last), 0.0F), math::Max(math::Min(high, last), 0.0F)};
  }
};

// Intersection over union.
DOPPIO_INLINE float UprightOverlap(const Box& a, const Box& b, float plus_one) {
  const auto area = [plus_one](const Box& box) {
    return (box[2] - box[0] + plus_one) * (box[3] - box[1] + plus_one);
  };
  const auto shared = [&](int axis) {
    const float low = a[axis] > b[axis] ? a[axis] : b[axis],
                high = a[2 + axis] < b[2 + axis] ? a[2 + axis] : b[2 + axis];
    const float size = high - low + plus_one;
    return size > 0 ? size : 0;
  };
  const float both = shared(0) * shared(1);
  return both / (area(a) + area(b) - both);
}

// The same. In a's own frame, b's outline is cut by a's four sides in turn (Sutherland and Hodgman).
DOPPIO_INLINE float RotatedOverlap(const Box& a, const Box& b) {
  using Point = std::array<float, 2>;
  constexpr int kMostCorners = 12;  // eight, unless rounding bends the outline
  const float dx = b[0] - a[0], dy = b[1] - a[1], reach = (a[2] + a[3] + b[2] + b[3]) / 2;
  if (dx * dx + dy * dy > reach * reach) return 0;
  const auto turned = [](float x, float y, float degrees) {
    const float cosine = std::cos(degrees * kRadiansPerDegree), sine = std::sin(degrees * kRadiansPerDegree);
    return Point{x * cosine + y * sine, y * cosine - x * sine};
  };
  const Point centre = turned(dx, dy, -a[4]), direction = turned(1, 0, b[4] - a[4]);
  Point outline[kMostCorners], cut[kMostCorners];
  int count = 4;
  for (int corner = 0; corner < count; ++corner) {
    const float along = corner == 0 || corner == 3 ? b[2] / 2 : -b[2] / 2,
                across = corner < 2 ? b[3] / 2 : -b[3] / 2;
    outline[corner] = {centre[0] + along * direction[0] - across * direction[1],
                       centre[1] + along * direction[1] + across * direction[0]};
  }
  for (int side = 0; side < 4; ++side) {
    const auto depth = [&](const Point& p) {
      return a[2 + side % 2] / 2 - (side < 2 ? p[side % 2] : -p[side % 2]);
    };
    int kept = 0;
    for (int i = 0; i < count && kept + 2 <= kMostCorners; ++i) {
      const Point &p = outline[i], &q = outline[i + 1 < count ? i + 1 : 0];
      if (depth(p) >= 0) cut[kept++] = p;
      if ((depth(p) >= 0) == (depth(q) >= 0)) continue;
      const float share = depth(p) / (depth(p) - depth(q));
      cut[kept++] = {p[0] + share * (q[0] - p[0]), p[1] + share * (q[1] - p[1])};
    }
    for (count = 0; count < kept; ++count) outline[count] = cut[count];
  }
  float twice = 0;
  for (int i = 0; i < count; ++i) {
    const Point &p = outline[i], &q = outline[i + 1 < count ? i + 1 : 0];
    twice += p[0] * q[1] - p[1] * q[0];
  }
  const float both = std::abs(twice) / 2;
  return both > 0 ? both / (a[2] * a[3] + b[2] * b[3] - both) : 0;
}

// The image that a region is on, from the float that starts its row. A bad one is reported, and gives -1.
DOPPIO_INLINE int64_t ImageOf(float index, int64_t images, InputCheck check) {
  const int64_t image = std::abs(index) < 1e18F ? static_cast<int64_t>(index) : INT64_MIN;
  return check.Admits(image, images) ? image : -1;
}

}  // namespace doppio
