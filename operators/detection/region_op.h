// What the operators share that pool regions of a feature map into grids of bins.
#pragma once

#include "doppio/core/facts.h"
#include "doppio/operators/detection/boxes.h"
#include "doppio/utils/fixed_divisor.h"
#include "doppio/utils/math/copy.h"
#include "doppio/utils/math/loops.h"

namespace doppio {

struct Bins {
  FixedDivisor<int64_t> rows;
  FixedDivisor<int64_t> columns;
  float scale;

  explicit Bins(const Arguments& args)
      : rows(args.Positive("pooled_h", 1)),
        columns(args.Positive("pooled_w", 1)),
        scale(args.Float32("spatial_scale", 1)) {
    Enforce(scale > 0, "spatial_scale must be positive");
  }

  static void Declare(OperatorSchema& schema) {
    schema.Inputs({"X", "rois"})
        .Order()
        .Arg("pooled_h", "The rows of bins. Default 1.")
        .Arg("pooled_w", "The columns. Default 1.")
        .Arg("spatial_scale", "The size of X over that of the image that the regions are on. Default 1.")
        .ChecksIndices();
  }

  int64_t count() const { return Product({rows.divisor(), columns.divisor()}); }
};

struct FeatureMap {
  int64_t images, height, width, channels;
};

// Some regions and the map, with its channels last. A row of the output is one bin.
struct RegionPass {
  struct Bin {
    int64_t row, column;
    int64_t image;  // negative if it is a bad one
    const float* box;
  };

  Bins bins;
  FeatureMap map;
  int box_size;
  int64_t region_size;
  InputCheck check;
  const float* regions;

  DOPPIO_INLINE Bin operator[](int64_t bin) const {
    const auto [line, column] = bins.columns.DivMod(bin);
    const auto [region, row] = bins.rows.DivMod(line);
    const float* box = regions + (region + 1) * region_size - box_size;
    return {row, column, ImageOf(region_size > box_size ? box[-1] : 0, map.images, check), box};
  }
};

// All channels of a bin read the same pixels, so NCHW is transposed on the way in and out.
template <class Context>
class RegionOp : public ScratchOperator<Context> {
 public:
  RegionOp(const Arguments& args, int box_size)
      : bins_(args), box_size_(box_size), channels_last_(args.ChannelsLast()) {}

  // The second output, if there is one, holds a place for each value.
  TensorTypes Infer(Inputs in) const final {
    const Input &x = in[0], &regions = in[1];
    x.ExpectType(kFloats);
    x.ExpectRank(4, 4);
    regions.ExpectType(kFloat32);
    const FeatureMap map = MapOf(x);
    if (map.height == 0 || map.width == 0) x.Refuse("have pixels");
    regions.ExpectRank(regions.count() > 0 ? 2 : 1, 2);
    if (regions.count() > 0 && regions.dims[1] != box_size_)
      regions.ExpectDims({regions.dims[0], box_size_ + 1});
    Dims dims = {regions.count() > 0 ? regions.dims[0] : 0, bins_.rows.divisor(), bins_.columns.divisor()};
    dims.insert(channels_last_ ? dims.end() : dims.begin() + 1, map.channels);
    return {{x.dtype, dims}, {ScalarType::Int, dims}};
  }

  void State(Inputs /*in*/, Facts& facts) const final {
    facts.order = {.channels_last = channels_last_, .prefers_last = true};
    facts.has_optional_outputs = true;
  }

  void Work(Context& context, Scratch& scratch, Inputs in, Outputs out) const final {
    const Input &x = in[0], &regions = in[1];
    if (out[0].count() == 0) return;
    const int64_t total = out[0].dims[0];
    RegionPass pass{
        bins_, MapOf(x), box_size_, regions.dims[1], InputCheck(context, 1), regions.data<float>()};
    if (channels_last_)
      return scratch.measures() ? void() : Pool(context, pass, total * bins_.count(), x, out);

    // A multiple of 16 regions keeps each pass aligned.
    const int64_t step = RoundUp(ItemsInPass<Context>(total, out[0].row_bytes()), 16);
    const Data moved{scratch.Take<char>(x.bytes()), x.dtype};
    SmallVector<Output, 2> pooled(out.begin(), out.end());
    for (Output& y : pooled) y.pointer = scratch.Take<char>(step * y.row_bytes());
    if (scratch.measures()) return;
    math::Transpose(context, x.dims, {0, 2, 3, 1}, x, moved);
    for (int64_t first = 0; first < total; first += step, pass.regions += step * pass.region_size) {
      const int64_t count = std::min(step, total - first);
      Pool(context, pass, count * bins_.count(), moved, pooled);
      for (size_t index = 0; index < out.size(); ++index) {
        math::Transpose(context, {count, bins_.count(), pass.map.channels}, {0, 2, 1}, pooled[index],
                        {out[index].data<char>() + first * out[index].row_bytes(), out[index].dtype});
      }
    }
  }

 private:
  virtual void Pool(Context& context, const RegionPass& pass, int64_t bins, ConstData x,
                    Outputs out) const = 0;

  FeatureMap MapOf(const Input& x) const {
    const Dims& d = x.dims;
    return channels_last_ ? FeatureMap{d[0], d[1], d[2], d[3]} : FeatureMap{d[0], d[2], d[3], d[1]};
  }

  Bins bins_;
  int box_size_;
  bool channels_last_;
};

}  // namespace doppio
