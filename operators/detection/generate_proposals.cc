#include "doppio/operators/detection/suppression.h"
#include "doppio/utils/fixed_divisor.h"

namespace doppio {
namespace {

// Makes a box of one of an image's best anchors.
struct Propose {
  BoxRegression regression;
  float stride;
  float least_size;
  FixedDivisor<int64_t> best, area, width;
  int64_t anchors_in_image;
  const int32_t* order;
  const float *scores, *deltas, *image_info, *anchors;
  Candidates candidates;

  DOPPIO_INLINE void operator()(int64_t item) const {
    const BoxFormat format = regression.format;
    const auto [image, rank] = best.DivMod(item);
    const int64_t chosen = order[image * anchors_in_image + rank];
    const auto [anchor, pixel] = area.DivMod(chosen);
    const auto [row, column] = width.DivMod(pixel);
    Box box = format.Load(anchors + anchor * format.size());
    for (int i = 0; i < 4; ++i)
      box[i] += format.rotated && i >= 2 ? 0 : static_cast<float>(i % 2 == 0 ? column : row) * stride;
    const float* info = image_info + 3 * image;
    const int64_t first_delta = (image * anchors_in_image + anchor * area.divisor()) * format.size() + pixel;
    box = regression.Apply(format.Centred(box), format.Load(deltas + first_delta, area.divisor()), info[0],
                           info[1]);
    format.Store(box, candidates.coordinates + item, candidates.total);
    const Box centred = format.Centred(box);
    const bool counts = centred[2] >= least_size * info[2] && centred[3] >= least_size * info[2] &&
                        centred[0] < info[1] && centred[1] < info[0];
    candidates.scores[item] = counts ? scores[image * anchors_in_image + chosen] : kOut;
  }
};

struct SuppressInImage {
  Suppression suppression;
  Candidates candidates;
  int64_t best;
  int64_t* winners;

  DOPPIO_INLINE void operator()(int64_t image, math::Team team) const {
    winners[image] = suppression.RunSorted(team, candidates, image * best, best);
  }
};

struct WriteProposals {
  BoxFormat format;
  Candidates candidates;
  int64_t best;
  const int64_t* winners_before;
  float *regions, *scores;

  DOPPIO_INLINE void operator()(int64_t image, math::Team team) const {
    const int64_t first = winners_before[image];
    team.Each(first, winners_before[image + 1], [&](int64_t row) {
      const int64_t winner = image * best + row - first;
      float* region = regions + row * (1 + format.size());
      region[0] = static_cast<float>(image);
      format.Store(candidates.BoxAt(format, winner), region + 1);
      scores[row] = candidates.kept_scores[winner];
    });
  }
};

template <class Context>
class GenerateProposalsOp final : public ScratchOperator<Context> {
 public:
  explicit GenerateProposalsOp(const Arguments& args)
      : regression_(args),
        stride_(1 / args.Float32("spatial_scale", 1.0F / 16)),
        least_size_(args.Float32("min_size", 16)),
        threshold_(args.Float32("nms_thresh", 0.7F)),
        most_before_(args.Int("pre_nms_topN", 6000)),
        most_after_(args.Int("post_nms_topN", 300)) {}

  TensorTypes Infer(Inputs in) const override {
    const Input &scores = in[0], &deltas = in[1], &info = in[2], &anchors = in[3];
    for (const Input& floats : in) floats.ExpectType(kFloat32);
    scores.ExpectRank(4, 4);
    anchors.ExpectRank(2, 2);
    const int size = RegressionFor(in).format.size();
    const int64_t images = scores.dims[0];
    anchors.ExpectDims({scores.dims[1], size});
    deltas.ExpectDims({images, scores.dims[1] * size, scores.dims[2], scores.dims[3]});
    info.ExpectDims({images, 3});
    const int64_t most = images * AtMost(AtMost(scores.row_count(), most_before_), most_after_);
    return {{ScalarType::Float, {most, 1 + size}}, {ScalarType::Float, {most}}};
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    const Input& scores = in[0];
    if (scores.count() == 0) return;
    const int64_t images = scores.dims[0], anchors = scores.row_count(), best = AtMost(anchors, most_before_);
    const math::Ranking<Context> ranking(context, scratch,
                                         {images, anchors, best, math::KeyBits(scores.dtype)});
    const Candidates candidates(scratch, images * best);
    const math::RunningSums<Context> winners(context, scratch, images);
    if (scratch.measures()) return;

    const BoxRegression regression = RegressionFor(in);
    math::ForEachStrip(context, 1, scores.count(), 1, ScoreKeys{scores.data<float>(), ranking.keys()});
    ranking.Run();
    using Divisor = FixedDivisor<int64_t>;
    math::ForEach(context, images * best,
                  Propose{regression, stride_, least_size_, Divisor(best), Divisor(scores.count(2, 4)),
                          Divisor(scores.dims[3]), anchors, ranking.order(), scores.data<float>(),
                          in[1].data<float>(), in[2].data<float>(), in[3].data<float>(), candidates});
    const Suppression suppression{regression.format, threshold_, AtMost(best, most_after_)};
    math::ForEachTeam(context, images, best * suppression.most,
                      SuppressInImage{suppression, candidates, best, winners.values()});
    winners.Run();
    math::ForEachTeam(context, images, suppression.most,
                      WriteProposals{regression.format, candidates, best, winners.sums(),
                                     out[0].data<float>(), out[1].data<float>()});
    for (const Output& y : out) context.Copy(y.rows, winners.sums() + images, sizeof(int64_t));
  }

 private:
  static int64_t AtMost(int64_t count, int64_t limit) { return limit > 0 ? std::min(count, limit) : count; }
  BoxRegression RegressionFor(Inputs in) const { return regression_.For(in[3].dims[1] == 5); }

  BoxRegression regression_;
  float stride_;
  float least_size_;
  float threshold_;
  int64_t most_before_;
  int64_t most_after_;
};

DOPPIO_OPERATOR(GenerateProposals, GenerateProposalsOp<Context>)
    .Doc(
        "The regions that a region proposal net finds. The best anchors are moved by their deltas, small "
        "boxes are dropped, and so are those that overlap a better one. Each region starts with its image's "
        "number. Anchors of five values are rotated.")
    .Inputs({"scores", "deltas", "im_info", "anchors"})
    .Outputs({"rois", "roi_scores"})
    .With(BoxRegression::Declare)
    .Arg("spatial_scale", "The size of the scores' map over that of the image. Default 1/16.")
    .Arg("pre_nms_topN", "The anchors to take in each image; 0 for all. Default 6000.")
    .Arg("post_nms_topN", "The regions to keep in each image; 0 for all. Default 300.")
    .Arg("nms_thresh", "The intersection over union above which the worse box is dropped. Default 0.7.")
    .Arg("min_size", "The least width and height, at the original's scale. Default 16.")
    .BoundsRows();
DOPPIO_SYNONYM(GenerateProposalsCPP, GenerateProposals);

}  // namespace
}  // namespace doppio
