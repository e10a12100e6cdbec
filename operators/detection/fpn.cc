// A feature pyramid's proposals: the best of all its levels, and the level that each is pooled from.
#include "doppio/operators/detection/suppression.h"
#include "doppio/operators/segments/segments.h"

namespace doppio {
namespace {

constexpr int kRegionSize = 5;  // the image's number, and an upright box
constexpr int kMostLevels = 16;

int LevelCount(const Arguments& args, const std::string& prefix, int64_t highest) {
  const int64_t count = args.Int(prefix + "_max_level", highest) - args.Int(prefix + "_min_level", 2) + 1;
  Enforce(count >= 1 && count <= kMostLevels, "{0}_min_level to {0}_max_level must be from 1 to {1} levels",
          prefix, kMostLevels);
  return static_cast<int>(count);
}

struct RegionInOrder {
  const int32_t* order;

  DOPPIO_INLINE int64_t operator()(int64_t row) const { return order[row]; }
};

// The inputs are the regions of each level, and then the scores of each.
class Collection {
 public:
  explicit Collection(const Arguments& args)
      : levels_(LevelCount(args, "rpn", 6)), most_(args.Int("rpn_post_nms_topN", 2000)) {
    Enforce(args.inputs() == 2 * levels_, "it needs regions and scores for each of {} levels", levels_);
  }

  static void Declare(OperatorSchema& schema) {
    schema.Inputs({"rois...", "scores..."})
        .Arg("rpn_min_level", "The level of the first input. Default 2.")
        .Arg("rpn_max_level", "That of the last. Default 6.")
        .Arg("rpn_post_nms_topN", "The regions to keep; 0 for all. Default 2000.");
  }

  TensorType Infer(Inputs in) const {
    for (int level = 0; level < levels_; ++level) {
      const Input &regions = in[level], &scores = in[levels_ + level];
      regions.ExpectType(kFloat32);
      scores.ExpectType(kFloat32);
      regions.ExpectDims({scores.count(), kRegionSize});
    }
    return {ScalarType::Float, {most_ > 0 ? std::min(most_, Total(in)) : Total(in), kRegionSize}};
  }

  template <class Context>
  void Work(Context& context, Scratch& scratch, Inputs in, const Output& best) const {
    const int64_t total = Total(in);
    auto* regions = scratch.Take<float>(total * kRegionSize);
    const math::Ranking<Context> ranking(context, scratch,
                                         {1, total, best.dims[0], math::KeyBits(ScalarType::Float)});
    if (scratch.measures()) return;
    for (int64_t level = 0, at = 0; level < levels_; at += in[level++].dims[0]) {
      context.Copy(regions + at * kRegionSize, in[level].pointer, in[level].bytes());
      math::ForEachStrip(context, 1, in[level].dims[0], 1,
                         ScoreKeys{in[levels_ + level].data<float>(), ranking.keys() + at});
    }
    ranking.Run();
    math::GatherRows(context, best.dims[0], best.row_bytes(), RegionInOrder{ranking.order()}, regions,
                     best.pointer);
  }

 private:
  int64_t Total(Inputs in) const {
    int64_t total = 0;
    for (const Input& scores : in.slice(levels_)) total += scores.count();
    return total;
  }

  int levels_;
  int64_t most_;
};

// Equation 1 of the paper on feature pyramids (Lin and others, 2017), counted from the lowest level.
struct ChooseLevel {
  float plus_one, canonical_scale, canonical_level, highest;
  int64_t columns;
  const float* regions;
  uint64_t* levels;

  DOPPIO_INLINE void operator()(int64_t region) const {
    const float* box = regions + (region + 1) * columns - 4;
    const float scale = std::sqrt((box[2] - box[0] + plus_one) * (box[3] - box[1] + plus_one));
    const float level = std::floor(canonical_level + std::log2(scale / canonical_scale + 1e-6F));
    levels[region] = static_cast<uint64_t>(level > highest ? highest : level > 0 ? level : 0);
  }
};

struct WriteLevel {
  Segments levels;
  const int32_t* order;
  int64_t columns;
  const float* regions;
  std::array<float*, kMostLevels> of_level;
  int64_t* counts;
  int32_t* places;

  DOPPIO_INLINE void operator()(int64_t level, math::Team team) const {
    const Segments::Range range = levels[level];
    team.Each(range.begin, range.end, [&](int64_t place) {
      const float* end = regions + (order[place] + 1) * columns;
      float* to = of_level[level] + (place - range.begin) * kRegionSize;
      for (int i = 0; i < kRegionSize; ++i)
        to[i] = i == 0 && columns < kRegionSize ? 0 : end[i - kRegionSize];
      places[order[place]] = static_cast<int32_t>(place);
    });
    team.Once([&] { counts[level] = range.size(); });
  }
};

// The outputs are the regions of each level, and then where each region is among all those.
class Distribution {
 public:
  Distribution(const Arguments& args, int other_outputs)
      : levels_(LevelCount(args, "roi", 5)),
        choice_{BoxFormat::PlusOne(args), static_cast<float>(args.Positive("roi_canonical_scale", 224)),
                static_cast<float>(args.Int("roi_canonical_level", 4) - args.Int("roi_min_level", 2)),
                static_cast<float>(levels_ - 1)} {
    Enforce(args.outputs() == other_outputs + levels_ + 1, "it needs {} outputs for {} levels",
            other_outputs + levels_ + 1, levels_);
  }

  static void Declare(OperatorSchema& schema) {
    schema.With(BoxFormat::Declare)
        .Arg("roi_min_level", "The level of the first of those outputs. Default 2.")
        .Arg("roi_max_level", "That of the last. Default 5.")
        .Arg("roi_canonical_scale", "A square with this side goes to the canonical level. Default 224.")
        .Arg("roi_canonical_level", "Each doubling of the side adds one to it. Default 4.")
        .BoundsRows();
  }

  TensorTypes Infer(int64_t regions) const {
    TensorTypes types(levels_, {ScalarType::Float, {regions, kRegionSize}});
    types.push_back({ScalarType::Int, {regions}});
    return types;
  }

  template <class Context>
  void Work(Context& context, Scratch& scratch, Span<const float> regions, ArrayRef<Output> out) const {
    const IdSegments<Context> by_level(context, scratch, regions.dims[0], levels_);
    if (scratch.measures()) return;
    ChooseLevel choice = choice_;
    choice.columns = regions.dims[1];
    choice.regions = regions.data;
    choice.levels = by_level.ids();
    math::ForEach(context, regions.dims[0], choice);
    WriteLevel write{by_level.Find(), by_level.order(),          regions.dims[1], regions.data, {},
                     out[0].rows,     out.back().data<int32_t>()};
    for (int level = 0; level < levels_; ++level) write.of_level[level] = out[level].data<float>();
    math::ForEachTeam(context, levels_, regions.dims[0], write);
  }

 private:
  int levels_;
  ChooseLevel choice_;
};

template <class Context>
class CollectOp final : public ScratchOperator<Context> {
 public:
  explicit CollectOp(const Arguments& args) : collection_(args) {
    if (args.type() != "CollectRpnProposals") distribution_.emplace(args, 1);
  }

  TensorTypes Infer(Inputs in) const override {
    TensorTypes types = {collection_.Infer(in)};
    if (distribution_) types.append(distribution_->Infer(types[0].dims[0]));
    return types;
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    collection_.Work(context, scratch, in, out[0]);
    if (distribution_)
      distribution_->Work(context, scratch, {out[0].data<float>(), out[0].dims}, out.slice(1));
  }

 private:
  Collection collection_;
  std::optional<Distribution> distribution_;
};

template <class Context>
class DistributeOp final : public ScratchOperator<Context> {
 public:
  explicit DistributeOp(const Arguments& args) : distribution_(args, 0) {}

  TensorTypes Infer(Inputs in) const override {
    const Input& regions = in[0];
    regions.ExpectType(kFloat32);
    regions.ExpectRank(2, 2);
    if (regions.dims[1] != 4) regions.ExpectDims({regions.dims[0], kRegionSize});
    return distribution_.Infer(regions.dims[0]);
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const override {
    distribution_.Work(context, scratch, in[0].as<float>(), out);
  }

 private:
  Distribution distribution_;
};

DOPPIO_OPERATOR(CollectRpnProposals, CollectOp<Context>)
    .Doc("The best regions from all levels of a feature pyramid, best first.")
    .With(Collection::Declare)
    .Outputs({"rois"});

DOPPIO_OPERATOR(DistributeFpnProposals, DistributeOp<Context>)
    .Doc(
        "Sorts regions into the levels of a feature pyramid by their size. The last output is where each one "
        "went, counted through all levels.")
    .Inputs({"rois"})
    .Outputs({"rois_of_level...", "places"})
    .With(Distribution::Declare);

DOPPIO_OPERATOR(CollectAndDistributeFpnRpnProposals, CollectOp<Context>)
    .Doc("CollectRpnProposals, and then DistributeFpnProposals.")
    .With(Collection::Declare)
    .Outputs({"rois", "rois_of_level...", "places"})
    .With(Distribution::Declare);

}  // namespace
}  // namespace doppio
