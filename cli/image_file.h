// JPEG and PNG. Errors do not name the file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::cli {

struct Picture {
  static constexpr int kChannels = 4;  // red, green, blue and alpha

  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> bytes;

  Picture() = default;
  Picture(int64_t height, int64_t width);

  uint8_t* at(int64_t row, int64_t column) { return &bytes[(row * width + column) * kChannels]; }
  const uint8_t* at(int64_t row, int64_t column) const { return &bytes[(row * width + column) * kChannels]; }
};

bool IsImageFile(std::string_view bytes);

// A JPEG comes out the way up that its Exif data asks for.
Picture DecodeImage(std::string_view bytes);

std::string EncodePng(const Picture& picture);

}  // namespace doppio::cli
