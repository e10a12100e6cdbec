#include "doppio/operators/detection/boxes.h"
#include "doppio/utils/math/loops.h"

namespace doppio {
namespace {

struct Regions {
  const float* rows;
  int64_t count;
  int64_t columns;
  bool name_images;

  DOPPIO_INLINE float Image(int64_t region) const { return name_images ? rows[region * columns] : 0; }
  DOPPIO_INLINE const float* Coordinates(int64_t region) const {
    return rows + region * columns + (name_images ? 1 : 0);
  }
};

struct TransformBox {
  BoxRegression regression;
  bool rescales;
  Regions regions;
  InputCheck check;
  int64_t classes, images;
  const float *deltas, *image_info;
  float* y;

  DOPPIO_INLINE void operator()(int64_t region, math::Strip strip) const {
    const int64_t image = ImageOf(regions.Image(region), images, check);
    if (image < 0) return;
    const float* info = image_info + 3 * image;
    const float scale = info[2], height = info[0] / scale + 0.5F, width = info[1] / scale + 0.5F;
    Box from = regression.format.Load(regions.Coordinates(region));
    for (int i = 0; i < 4; ++i) from[i] /= scale;
    from = regression.format.Centred(from);
    const auto transform = [&, after = rescales ? scale : 1](bool rotated) {
      BoxRegression known = regression;  // so that upright boxes vectorise
      known.format.rotated = rotated;
      strip.Each([&](int /*slot*/, int64_t label) __attribute__((always_inline)) {
        const int64_t at = (region * classes + label) * known.format.size();
        const Box box = known.Apply(from, known.format.Load(deltas + at), height, width);
        known.format.Store({box[0] * after, box[1] * after, box[2] * after, box[3] * after, box[4]}, y + at);
      });
    };
    regression.format.rotated ? transform(true) : transform(false);
  }
};

struct CountRegions {
  Regions regions;
  float* counts;

  DOPPIO_INLINE void operator()(int64_t image, math::Team team) const {
    const int count =
        team.Sum(regions.count, [&](int64_t i) { return std::trunc(regions.Image(i)) == image ? 1 : 0; });
    team.Once([&] { counts[image] = static_cast<float>(count); });
  }
};

template <class Context>
class BBoxTransformOp final : public Operator<Context> {
 public:
  explicit BBoxTransformOp(const Arguments& args)
      : regression_(BoxRegression(args).For(args.Flag("rotated"))),
        rescales_(args.Flag("apply_scale", true)) {
    if (!args.Has("weights")) return;
    Enforce(args.Floats("weights").size() == 4, "there must be 4 weights");
    std::ranges::copy(args.Floats("weights"), regression_.weights.begin());
  }

  TensorTypes Infer(Inputs in) const override {
    const Input &regions = in[0], &deltas = in[1], &info = in[2];
    for (const Input& matrix : in) {
      matrix.ExpectType(kFloat32);
      matrix.ExpectRank(2, 2);
    }
    const int size = regression_.format.size();
    if (regions.dims[1] != size) regions.ExpectDims({regions.dims[0], size + 1});
    if (deltas.dims[0] != regions.dims[0] || deltas.dims[1] % size != 0)
      deltas.Refuse(fmt::format("have {} rows, with {} values for each class", regions.dims[0], size));
    info.ExpectDims({regions.dims[1] == size ? 1 : info.dims[0], 3});
    return {deltas, {ScalarType::Float, {info.dims[0]}}};
  }

  void Run(Context& context, Inputs in, Outputs out) const override {
    const int size = regression_.format.size();
    const Regions regions{in[0].data<float>(), in[0].dims[0], in[0].dims[1], in[0].dims[1] > size};
    const int64_t images = in[2].dims[0];
    const int64_t classes = in[1].dims[1] / size;
    math::ForEachStrip(context, regions.count, classes, 16,
                       TransformBox{regression_, rescales_, regions, InputCheck(context, 0), classes, images,
                                    in[1].data<float>(), in[2].data<float>(), out[0].data<float>()});
    if (out.has(1))
      math::ForEachTeam(context, images, regions.count, CountRegions{regions, out[1].data<float>()});
  }

 private:
  BoxRegression regression_;
  bool rescales_;
};

DOPPIO_OPERATOR(BBoxTransform, BBoxTransformOp<Context>)
    .Doc(
        "Moves each region by the deltas of each class, within its image. A region may start with its "
        "image's number, and a row of im_info is a height, a width and a scale.")
    .Inputs({"rois", "deltas", "im_info"})
    .Outputs({"boxes", "[batch_splits]"})
    .With(BoxRegression::Declare)
    .Arg("weights", "What the deltas of x, y, width and height are divided by. Default: all 1.")
    .Arg("apply_scale",
         "Whether boxes stay at the image's scale, rather than go back to the original's. Default 1.")
    .Arg("rotated", "Whether boxes are (x, y, width, height, degrees). Default 0.")
    .ChecksIndices();

}  // namespace
}  // namespace doppio
