#include "doppio/cli/image.h"

#include <algorithm>
#include <cmath>

#include "doppio/core/tensor_proto.h"

namespace doppio::cli {
namespace {

uint8_t Level(float value) { return static_cast<uint8_t>(value >= 255 ? 255 : value > 0 ? value + 0.5F : 0); }

// The pixels of a line from `first`, as it would be at a new length, under a triangle that widens as the line
// shrinks. The result is transposed, so that a second call does the other axis.
Picture ResampledAndTransposed(const Picture& from, int64_t length, int64_t first, int64_t count) {
  Picture to(count, from.height);
  const double step = static_cast<double>(from.width) / static_cast<double>(length),
               reach = std::max(step, 1.0);
  struct Filter {
    int64_t begin;
    std::vector<float> weights;
  };
  std::vector<Filter> filters(count);
  for (int64_t index = first; Filter & filter : filters) {
    const double centre = (static_cast<double>(index++) + 0.5) * step;
    filter.begin = std::max<int64_t>(std::llround(centre - reach), 0);
    double sum = 0;
    for (int64_t at = filter.begin; at < std::min<int64_t>(std::llround(centre + reach), from.width); ++at)
      sum += filter.weights.emplace_back(
          std::max(1 - std::abs(static_cast<double>(at) + 0.5 - centre) / reach, 0.0));
    for (float& weight : filter.weights) weight /= static_cast<float>(sum);
  }
  using Pixel [[gnu::vector_size(16)]] = float;
  for (int64_t row = 0; row < from.height; ++row) {
    for (int64_t column = 0; column < count; ++column) {
      Pixel sum{};
      const uint8_t* pixel = from.at(row, filters[column].begin);
      for (const float weight : filters[column].weights) {
        sum += weight * Pixel{float(pixel[0]), float(pixel[1]), float(pixel[2]), float(pixel[3])};
        pixel += Picture::kChannels;
      }
      for (int channel = 0; channel < Picture::kChannels; ++channel)
        to.at(column, row)[channel] = Level(sum[channel]);
    }
  }
  return to;
}

// How a tensor holds a picture.
class Encoding {
 public:
  Encoding(const ImageOptions& options, std::string channels, bool channels_last, int64_t area)
      : names_(channels == "gray" ? "y" : std::move(channels)),
        mean_(PerChannel(options.mean, 0, "--mean")),
        deviation_(PerChannel(options.deviation, 1, "--std")),
        pixel_stride_(channels_last ? count() : 1),
        channel_stride_(channels_last ? 1 : area) {
    Enforce(std::ranges::count(deviation_, 0) == 0, "--std must not be 0");
    Enforce(!is_packed() || (options.mean.empty() && options.deviation.empty()),
            "--channels {} gives uint8, which takes no --mean or --std", names_);
  }

  int64_t count() const { return static_cast<int64_t>(names_.size()); }
  bool is_packed() const { return count() == Picture::kChannels; }

  template <class T>
  void Encode(const Picture& picture, T* values) const {
    ForEachValue(picture, [&](const uint8_t* pixel, int channel, size_t source, int64_t at) {
      const auto grey = [&] { return 0.299F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2]; };
      values[at] = static_cast<T>(((source < Picture::kChannels ? pixel[source] : grey()) - mean_[channel]) /
                                  deviation_[channel]);
    });
  }

  template <class T>
  void Decode(const T* values, Picture& picture) const {
    std::ranges::fill(picture.bytes, 255);
    ForEachValue(picture, [&](uint8_t* pixel, int channel, size_t target, int64_t at) {
      const uint8_t level = Level(static_cast<float>(values[at]) * deviation_[channel] + mean_[channel]);
      target < Picture::kChannels ? std::fill_n(pixel + target, 1, level) : std::fill_n(pixel, 3, level);
    });
  }

 private:
  std::vector<float> PerChannel(const std::vector<float>& given, float otherwise,
                                std::string_view option) const {
    if (given.size() == count()) return given;
    Enforce(given.size() <= 1, "{} has {} values, for {} channels", option, given.size(), count());
    return std::vector(count(), given.empty() ? otherwise : given[0]);
  }

  void ForEachValue(auto& picture, const auto& body) const {
    for (int channel = 0; channel < count(); ++channel) {
      const size_t stored = std::string_view("rgba").find(names_[channel]);
      for (int64_t pixel = 0; pixel < picture.height * picture.width; ++pixel)
        body(picture.at(0, pixel), channel, stored, pixel * pixel_stride_ + channel * channel_stride_);
    }
  }

  std::string names_;
  std::vector<float> mean_;
  std::vector<float> deviation_;
  int64_t pixel_stride_;
  int64_t channel_stride_;
};

}  // namespace

ImageInput TensorOf(const Picture& picture, const ImageOptions& options) {
  int64_t height = picture.height, width = picture.width;
  const auto shorter = static_cast<double>(std::min(height, width));
  if (options.resize.size() == 1) {
    for (int64_t* side : {&height, &width})
      *side = std::llround(static_cast<double>(*side * options.resize[0]) / shorter);
  } else if (!options.resize.empty()) {
    height = options.resize[0];
    width = options.resize[1];
  }
  const auto scale = static_cast<float>(picture.height <= picture.width ? height / shorter : width / shorter);
  const int64_t rows = options.crop.empty() ? height : options.crop.front();
  const int64_t columns = options.crop.empty() ? width : options.crop.back();
  Enforce(rows <= height && columns <= width, "it is {} by {}, too small to crop {} by {} from; use --resize",
          height, width, rows, columns);
  const Picture shaped =
      !options.shapes_input()
          ? picture
          : ResampledAndTransposed(ResampledAndTransposed(picture, width, (width - columns) / 2, columns),
                                   height, (height - rows) / 2, rows);

  const std::string channels = options.channels.empty() ? "bgr" : options.channels;
  const bool channels_last = options.channels_last.value_or(channels.ends_with('a'));
  const Encoding encoding(options, channels, channels_last, rows * columns);
  Dims dims = {1, rows, columns};
  dims.insert(channels_last ? dims.end() : dims.begin() + 1, encoding.count());
  Tensor pixels({encoding.is_packed() ? ScalarType::Byte : ScalarType::Float, dims});
  Dispatch(TypeList<uint8_t, float>(), pixels.dtype(),
           [&]<class T>() { encoding.Encode(shaped, pixels.mutable_data<T>()); });
  return {pixels, Tensor::Of<float>({1, 3}, {static_cast<float>(rows), static_cast<float>(columns), scale})};
}

Picture PictureOf(const Tensor& tensor, const ImageOptions& options) {
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3 || size == 4; };
  const Dims dims = WithRank(tensor.dims(), std::max<size_t>(tensor.dims().size(), 4));
  Enforce(tensor.dims().size() >= 2 && dims.size() == 4 && dims[0] == 1 &&
              (is_channels(dims[1]) || is_channels(dims[3])),
          "a PNG needs one image of 1, 3 or 4 channels, not {}", tensor.type());
  const bool channels_last =
      !is_channels(dims[1]) ||
      (is_channels(dims[3]) && options.channels_last.value_or(tensor.dtype() == ScalarType::Byte));
  const int64_t count = dims[channels_last ? 3 : 1];
  const std::string colours = options.channels.starts_with("rgb") ? "rgba" : "bgra";
  Picture picture(dims[channels_last ? 1 : 2], dims[channels_last ? 2 : 3]);
  const Encoding encoding(options, count == 1 ? "gray" : colours.substr(0, count), channels_last,
                          picture.height * picture.width);
  const Tensor numbers = InStorableType(tensor);
  Dispatch(kAllTypes, numbers.dtype(), [&]<class T>() { encoding.Decode(numbers.data<T>(), picture); });
  return picture;
}

}  // namespace doppio::cli
