#include "doppio/operators/detection/boxes.h"
#include "doppio/utils/fixed_divisor.h"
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
  FixedDivisor<int64_t> classes;
  int64_t images;
  const float *deltas, *image_info;
  float* y;

  DOPPIO_INLINE void operator()(int64_t item) const {
    const int64_t region = classes.Divide(item);
    const int64_t image = ImageOf(regions.Image(region), images, check);
    if (image < 0) return;
    const BoxFormat format = regression.format;
    const float* info = image_info + 3 * image;
    Box box = format.Load(regions.Coordinates(region));
    for (int i = 0; i < 4; ++i) box[i] /= info[2];
    box = regression.Apply(box, format.Load(deltas + item * format.size()), info[0] / info[2] + 0.5F,
                           info[1] / info[2] + 0.5F);
    for (int i = 0; i < 4; ++i) box[i] *= rescales ? info[2] : 1;
    format.Store(box, y + item * format.size());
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
    if (out[0].count() > 0) {
      math::ForEach(context, out[0].count() / size,
                    TransformBox{regression_, rescales_, regions, InputCheck(context, 0),
                                 FixedDivisor<int64_t>(in[1].dims[1] / size), images, in[1].data<float>(),
                                 in[2].data<float>(), out[0].data<float>()});
    }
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
        "image's "
        "number, and a row of im_info is a height, a width and a scale.")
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
