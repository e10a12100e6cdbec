#include "doppio/operators/detection/suppression.h"
#include "doppio/operators/segments/segments.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/copy.h"

namespace doppio {
namespace {

// There is a list of candidates for each image and class. That of class 0, the background, is empty.
struct Lists {
  Segments images;
  FixedDivisor<int64_t> classes;
  Candidates candidates;  // [class - 1, region]
  int32_t* regions;       // that each candidate came from, counted in its image

  DOPPIO_INLINE int64_t Start(int64_t image, int64_t label) const {
    return (label - 1) * images.members + images[image].begin;
  }
};

struct ReadSplit {
  const float* splits;
  int64_t* lengths;

  DOPPIO_INLINE void operator()(int64_t image) const {
    lengths[image] = std::abs(splits[image]) < 1e18F ? static_cast<int64_t>(splits[image]) : -1;
  }
};

struct SuppressInClass {
  Lists lists;
  Suppression suppression;
  float least_score;
  int64_t first_column;  // of class 1
  bool shares_boxes;
  int64_t box_columns;
  const float *scores, *boxes;
  int64_t* winners;

  DOPPIO_INLINE void operator()(int64_t list, math::Team team) const {
    const int64_t image = lists.classes.Divide(list), label = list - image * lists.classes.divisor();
    if (label == 0) return team.Once([&] { winners[list] = 0; });
    const BoxFormat format = suppression.format;
    const Segments::Range regions = lists.images[image];
    const int64_t start = lists.Start(image, label), column = label - 1 + first_column;
    const Candidates& all = lists.candidates;
    const auto score = [&](int64_t i) {
      return scores[(regions.begin + i) * lists.classes.divisor() + column];
    };
    const int64_t count = team.Select(
        regions.size(), [&](int64_t i) { return score(i) > least_score; },
        [&](int64_t i, int64_t place) {
          const float* box =
              boxes + (regions.begin + i) * box_columns + (shares_boxes ? 0 : column * format.size());
          format.Store(format.Load(box), all.coordinates + start + place, all.total);
          all.scores[start + place] = score(i);
          lists.regions[start + place] = static_cast<int32_t>(i);
        });
    winners[list] = suppression.Run(team, all, start, count);
  }
};

// Each list's winners are sorted, so the best of an image are the first few of each.
struct LimitImage {
  Lists lists;
  int64_t most;
  const int64_t* winners;
  int64_t* taken;

  DOPPIO_INLINE void operator()(int64_t image, math::Team team) const {
    const int64_t classes = lists.classes.divisor();
    const int64_t* own_winners = winners + image * classes;
    int64_t* own_taken = taken + image * classes;
    const bool takes_all = team.Sum(classes, [&](int64_t label) { return own_winners[label]; }) <= most;
    team.Each(0, classes, [&](int64_t label) { own_taken[label] = takes_all ? own_winners[label] : 0; });
    for (int64_t count = 0; !takes_all && count < most; ++count) {
      const auto best = team.Best(classes, [&](int64_t label) {
        const int64_t next = own_taken[label];
        return next < own_winners[label] ? lists.candidates.kept_scores[lists.Start(image, label) + next]
                                         : kOut;
      });
      team.Once([&] { ++own_taken[best.index]; });
    }
  }
};

struct WriteDetections {
  Lists lists;
  BoxFormat format;
  int64_t first_label;  // that class 1 goes by
  const int64_t* taken_before;
  float *scores, *boxes, *labels, *splits;
  int32_t *regions, *counts;

  DOPPIO_INLINE void operator()(int64_t list, math::Team team) const {
    const int64_t classes = lists.classes.divisor(), image = lists.classes.Divide(list),
                  label = list - image * classes;
    const int64_t first = taken_before[list], end = taken_before[list + 1], start = lists.Start(image, label);
    team.Each(first, end, [&](int64_t row) {
      const int64_t candidate = start + lists.candidates.kept[start + row - first];
      scores[row] = lists.candidates.kept_scores[start + row - first];
      format.Store(lists.candidates.BoxAt(format, candidate), boxes + row * format.size());
      labels[row] = static_cast<float>(label - 1 + first_label);
      if (regions != nullptr) regions[row] = lists.regions[candidate];
    });
    team.Once([&] {
      if (counts != nullptr) counts[list] = static_cast<int32_t>(end - first);
      if (splits != nullptr && label == 0)
        splits[image] = static_cast<float>(taken_before[list + classes] - first);
    });
  }
};

template <class Context>
class BoxWithNMSLimitOp final : public ScratchOperator<Context> {
 public:
  explicit BoxWithNMSLimitOp(const Arguments& args)
      : suppression_{{args.Flag("rotated"), BoxFormat::PlusOne(args)},
                     args.Float32("nms", 0.3F),
                     args.Int("detections_per_im", 100)},
        least_score_(args.Float32("score_thresh", 0.05F)),
        shares_boxes_(args.Flag("cls_agnostic_bbox_reg")),
        first_column_(args.Flag("input_boxes_include_bg_cls", true) ? 1 : 0),
        first_label_(args.Flag("output_classes_include_bg_cls", true) ? 1 : 0) {
    if (suppression_.most <= 0) suppression_.most = INT64_MAX;
    const bool is_linear = args.Choice("soft_nms_method", {"linear", "gaussian"}) == 0;
    if (!args.Flag("soft_nms_enabled")) return;
    suppression_.decay = is_linear ? Suppression::Decay::kLinear : Suppression::Decay::kGaussian;
    suppression_.sigma = args.Float32("soft_nms_sigma", 0.5F);
    suppression_.least_score = args.Float32("soft_nms_min_score_thres", 0.001F);
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &scores = in[0], &boxes = in[1];
    for (const Input& matrix : in.slice(0, 2)) {
      matrix.ExpectType(kFloat32);
      matrix.ExpectRank(2);
      if (matrix.count(2, matrix.rank()) != 1) matrix.Refuse("be a matrix");
    }
    const int64_t regions = scores.dims[0], classes = scores.dims[1];
    if (classes == 0) scores.Refuse("have a column for the background");
    const int size = suppression_.format.size();
    if (const Dims expected = {regions, (shares_boxes_ ? 1 : classes - 1 + first_column_) * size};
        !IntArrayRef(boxes.dims).slice(0, 2).equals(expected))
      boxes.ExpectDims(expected);
    if (in.has(2)) {
      in[2].ExpectType(TypeList<float, int32_t, int64_t>());
      in[2].ExpectRank(1, 1);
    }
    const int64_t images = in.has(2) ? in[2].count() : 1, candidates = regions * (classes - 1);
    const int64_t most = std::min(candidates, Product({images, std::min(suppression_.most, candidates)}));
    const TensorType floats{ScalarType::Float, {most}};
    return {floats,
            {ScalarType::Float, {most, size}},
            floats,
            floats.WithRows(images),
            {ScalarType::Int, {most}},
            {ScalarType::Int, {images, classes}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const int64_t regions = in[0].dims[0], classes = in[0].dims[1], images = in.has(2) ? in[2].count() : 1;
    const int64_t count = Product({images, classes});
    auto* splits = scratch.Take<int64_t>(images);
    const LengthSegments<Context> lengths(context, scratch, images);
    const Candidates candidates(scratch, regions * (classes - 1));
    auto* sources = scratch.Take<int32_t>(candidates.total);
    auto* winners = scratch.Take<int64_t>(count);
    const math::RunningSums<Context> taken(context, scratch, count);
    if (scratch.measures()) return;

    const bool converts = !in.has(2) || in[2].dtype == ScalarType::Float;
    if (!in.has(2)) {
      math::Fill(context, 1, regions, splits);
    } else if (converts) {
      math::ForEach(context, images, ReadSplit{in[2].data<float>(), splits});
    }
    const Lists lists{
        lengths.Find(converts ? Indices(InputCheck(context, 2), splits) : Indices(context, in, 2), regions),
        FixedDivisor<int64_t>(classes), candidates, sources};
    math::ForEachTeam(context, count, regions / std::max<int64_t>(images, 1),
                      SuppressInClass{lists, suppression_, least_score_, first_column_, shares_boxes_,
                                      in[1].dims[1], in[0].data<float>(), in[1].data<float>(), winners});
    math::ForEachTeam(context, images, classes,
                      LimitImage{lists, suppression_.most, winners, taken.values()});
    taken.Run();
    math::ForEachTeam(context, count, 1,
                      WriteDetections{lists, suppression_.format, first_label_, taken.sums(),
                                      out[0].data<float>(), out[1].data<float>(), out[2].data<float>(),
                                      out[3].data<float>(), out[4].data<int32_t>(), out[5].data<int32_t>()});
    for (const int trimmed : {0, 1, 2, 4}) {
      if (out.has(trimmed)) context.Copy(out[trimmed].rows, taken.sums() + count, sizeof(int64_t));
    }
  }

 private:
  Suppression suppression_;
  float least_score_;
  bool shares_boxes_;
  int64_t first_column_;
  int64_t first_label_;
};

DOPPIO_OPERATOR(BoxWithNMSLimit, BoxWithNMSLimitOp<Context>)
    .Doc(
        "A detector's results. In each image and class but the background, boxes that overlap a better one "
        "are dropped, and then the image's best are kept. They come by image, then class, then score.")
    .Inputs({"scores", "boxes", "[batch_splits]"})
    .Outputs({"scores", "boxes", "classes", "[batch_splits]", "[keeps]", "[keeps_size]"})
    .With(BoxFormat::Declare)
    .Arg("score_thresh", "Only scores above this count. Default 0.05.")
    .Arg("nms", "The intersection over union above which the worse box is dropped. Default 0.3.")
    .Arg("detections_per_im", "The boxes to keep in each image; 0 for all. Default 100.")
    .Arg("soft_nms_enabled", "Whether an overlap lowers the worse box's score instead. Default 0.")
    .Arg("soft_nms_method",
         "linear (default), by 1 - overlap above nms, or gaussian, by exp(-overlap^2 / sigma).")
    .Arg("soft_nms_sigma", "Default 0.5.")
    .Arg("soft_nms_min_score_thres", "A score lowered below this is dropped. Default 0.001.")
    .Arg("rotated", "Whether boxes are (x, y, width, height, degrees). Default 0.")
    .Arg("cls_agnostic_bbox_reg", "Whether all classes share one box. Default 0.")
    .Arg("input_boxes_include_bg_cls",
         "Whether the background is first, rather than last and without a box. Default 1.")
    .Arg("output_classes_include_bg_cls", "Whether classes count from 1, rather than from 0. Default 1.")
    .BoundsRows()
    .ChecksIndices(2);

}  // namespace
}  // namespace doppio
