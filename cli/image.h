// Between pictures and the tensors that nets take and give.
#pragma once

#include <optional>

#include "doppio/cli/image_file.h"
#include "doppio/core/tensor.h"

namespace doppio::cli {

struct ImageOptions {
  std::vector<int64_t> resize;  // the shorter side, or the height and the width
  std::vector<int64_t> crop;    // both sides, or the height and the width
  std::vector<float> mean;      // for all channels, or for each
  std::vector<float> deviation;
  std::string channels;  // bgr, rgb, gray, bgra or rgba; with alpha, the tensor is uint8
  std::optional<bool> channels_last;

  bool shapes_input() const { return !resize.empty() || !crop.empty(); }
  bool is_given() const {
    return shapes_input() || !mean.empty() || !deviation.empty() || !channels.empty() || channels_last;
  }
};

struct ImageInput {
  Tensor pixels;  // a batch of one
  Tensor info;    // as detectors take it: the height, the width, and the scale against the original
};

ImageInput TensorOf(const Picture& picture, const ImageOptions& options);

// Undoes the mean and the deviation. Where the options leave the channels open, the tensor's shape decides.
Picture PictureOf(const Tensor& tensor, const ImageOptions& options);

}  // namespace doppio::cli
