#include "doppio/operators/conv/window.h"

#include <algorithm>

namespace doppio {

Dims StridesInOrder(IntArrayRef dims, int spatial_rank, bool channels_last) {
  if (!channels_last) return DenseStrides(dims);
  Dims stored(dims);
  std::rotate(stored.end() - spatial_rank - 1, stored.end() - spatial_rank, stored.end());
  Dims strides = DenseStrides(stored);
  std::rotate(strides.end() - spatial_rank - 1, strides.end() - 1, strides.end());
  return strides;
}

PerAxis::PerAxis(const Arguments& args, const std::string& name, std::initializer_list<const char*> suffixes,
                 int64_t least)
    : values(args.Ints(name + "s")) {
  if (values.empty() && args.Has(name)) {
    values = {args.Int(name, 0)};
    for_all = true;
  } else if (values.empty()) {
    for (const char* suffix : suffixes) {
      if (args.Has(name + suffix)) values.push_back(args.Int(name + suffix, 0));
    }
    Enforce(values.empty() || values.size() == suffixes.size(), "it has only some of the {}_ arguments",
            name);
  }
  for (const int64_t value : values) {
    Enforce(least <= value && value <= INT32_MAX, "a {} must be from {} to {}, not {}", name, least,
            INT32_MAX, value);
  }
}

Dims PerAxis::For(const Input& x, int per_axis, std::string_view what) const {
  x.ExpectRank(3, 2 + Window::kAxes);
  const int count = per_axis * (x.rank() - 2);
  if (values.empty()) return {};
  if (for_all) return Dims(count, values[0]);
  if (values.size() != count)
    x.Refuse(fmt::format("have as many spatial axes as the {} {} are for", what, values));
  return values;
}

WindowArguments::WindowArguments(const Arguments& args)
    : channels_last_(args.ChannelsLast()),
      padding_(static_cast<Padding>(args.Int("legacy_pad", 0))),
      kernel_(args, "kernel", {"_h", "_w"}, 0),
      stride_(args, "stride", {"_h", "_w"}, 1),
      dilation_(args, "dilation", {"_h", "_w"}, 1),
      pad_(args, "pad", {"_t", "_l", "_b", "_r"}, 0) {
  Enforce(static_cast<uint64_t>(args.Int("legacy_pad", 0)) <= 3, "legacy_pad must be from 0 to 3");
  const bool pads = std::any_of(pad_.values.begin(), pad_.values.end(), [](int64_t pad) { return pad != 0; });
  Enforce(!pads || padding_ == Padding::kExplicit || padding_ == Padding::kCaffe,
          "legacy_pad 1 and 2 choose the padding, so none may be given");
}

void WindowArguments::Declare(OperatorSchema& schema) {
  schema.Order()
      .Arg("kernel", "The window's size along every spatial axis.")
      .Arg("kernels", "The same, for each axis.")
      .Arg("kernel_h", "The same, for the height.")
      .Arg("kernel_w", "The same, for the width.")
      .Arg("stride", "The step between windows. Default 1.")
      .Arg("strides", "The same, for each axis.")
      .Arg("stride_h", "The same, for the height.")
      .Arg("stride_w", "The same, for the width.")
      .Arg("dilation", "The step within a window. Default 1.")
      .Arg("dilations", "The same, for each axis.")
      .Arg("dilation_h", "The same, for the height.")
      .Arg("dilation_w", "The same, for the width.")
      .With(DeclarePadding)
      .Arg("legacy_pad", "1: no padding. 2: SAME padding. 3: round the output size up, as Caffe does.");
}

void WindowArguments::DeclarePadding(OperatorSchema& schema) {
  schema.Arg("pad", "The padding on every side. Default 0.")
      .Arg("pads", "The same, before each axis and then after each.")
      .Arg("pad_t", "The same, at the top.")
      .Arg("pad_l", "The same, on the left.")
      .Arg("pad_b", "The same, at the bottom.")
      .Arg("pad_r", "The same, on the right.");
}

Dims WindowArguments::Kernel(const Input& x) const {
  // In Caffe2 a single size means two axes. Otherwise an image that lacks its batch axis could pass as 1-D.
  if (kernel_.for_all && x.rank() == 3) x.Refuse("have 4 axes: a batch of images with channels");
  return kernel_.For(x, 1, "kernels");
}

bool WindowArguments::PadsLessThan(const Input& x, IntArrayRef kernel) const {
  const Dims pads = pad_.For(x, 2, "pads");
  for (size_t side = 0; side < pads.size(); ++side) {
    if (pads[side] >= kernel[side % kernel.size()]) return false;
  }
  return true;
}

Window WindowArguments::Over(const Input& x, IntArrayRef kernel) const {
  const Dims strides = stride_.For(x, 1, "strides");
  const Dims dilations = dilation_.For(x, 1, "dilations");
  const Dims pads = pad_.For(x, 2, "pads");
  Window window{channels_last_, x.rank() - 2, x.dims[0], channels_last_ ? x.dims.back() : x.dims[1]};
  for (int axis = 0; axis < window.rank; ++axis) {
    Enforce(kernel[axis] > 0, "the kernel {} is empty", kernel);
    const int at = Window::kAxes - window.rank + axis;
    const int64_t size = window.input[at] = x.dims[axis + (channels_last_ ? 1 : 2)];
    const int64_t stride = window.stride[at] = strides.empty() ? 1 : strides[axis];
    window.kernel[at] = kernel[axis];
    window.dilation[at] = dilations.empty() ? 1 : dilations[axis];
    const int64_t span = Product({kernel[axis] - 1, window.dilation[at]}) + 1;

    int64_t before = pads.empty() ? 0 : pads[axis];
    int64_t after = pads.empty() ? 0 : pads[axis + window.rank];
    if (padding_ == Padding::kSame) {
      const int64_t needed = (CeilDiv(size, stride) - 1) * stride + span - size;
      before = needed / 2;
      after = needed - before;
    } else if (padding_ == Padding::kCaffe) {
      after = before + stride - 1;
    }
    if (size + before + after < span)
      x.Refuse(fmt::format("be at least as large as the kernel {}, once padded", kernel));
    int64_t output = (size + before + after - span) / stride + 1;
    if (padding_ == Padding::kCaffe && before > 0 && (output - 1) * stride >= size + before) --output;

    const int64_t least_after = (output - 1) * stride + span - size - before;
    window.output[at] = output;
    window.pad_before[at] = before;
    window.pad_after[at] =
        least_after <= before && before < least_after + stride ? before : std::max<int64_t>(least_after, 0);
  }
  return window;
}

Window WindowArguments::Giving(const Input& x, IntArrayRef kernel, IntArrayRef extra) const {
  Enforce(padding_ != Padding::kCaffe, "a transposed convolution has no legacy_pad 3");
  const Dims strides = stride_.For(x, 1, "strides");
  const Dims pads = pad_.For(x, 2, "pads");
  Enforce(std::ranges::count(dilation_.values, 1) == dilation_.values.size(),
          "a transposed convolution has no dilation");
  Window window{channels_last_, x.rank() - 2, x.dims[0]};
  for (int axis = 0; axis < window.rank; ++axis) {
    Enforce(kernel[axis] > 0, "the kernel {} is empty", kernel);
    const int at = Window::kAxes - window.rank + axis;
    const int64_t size = window.output[at] = x.dims[axis + (channels_last_ ? 1 : 2)];
    const int64_t stride = window.stride[at] = strides.empty() ? 1 : strides[axis];
    const int64_t more = extra.empty() ? 0 : extra[axis];
    Enforce(more <= stride, "an adj of {} is more than the stride", more);
    window.kernel[at] = kernel[axis];
    window.pad_before[at] = pads.empty() ? 0 : pads[axis];
    window.pad_after[at] = (pads.empty() ? 0 : pads[axis + window.rank]) - more;
    if (size == 0) x.Refuse("have pixels");
    window.input[at] =
        Product({size - 1, stride}) + kernel[axis] - window.pad_before[at] - window.pad_after[at];
    if (window.input[at] < 0) x.Refuse("be large enough for the padding to be cut off");
  }
  return window;
}

}  // namespace doppio
