#include "doppio/cli/image_file.h"

// clang-format off
#include <cstdio>  // jpeglib.h needs it first
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>

#include <algorithm>
#include <csetjmp>

#include "doppio/utils/error.h"

namespace doppio::cli {
namespace {

constexpr std::string_view kPngMagic = "\x89PNG";
constexpr std::string_view kJpegMagic = "\xff\xd8\xff";

struct PngImage : png_image {
  PngImage() : png_image{.version = PNG_IMAGE_VERSION} {}
  PngImage(const PngImage&) = delete;
  PngImage& operator=(const PngImage&) = delete;
  ~PngImage() { png_image_free(this); }

  void Check(int succeeded) const { Enforce(succeeded != 0, "it is a damaged PNG: {}", Printable(message)); }
};

// Nets were trained on the stored values, which libpng would convert by a gamma chunk.
std::string WithoutGamma(std::string_view png) {
  constexpr size_t kSignature = 8, kFraming = 12;
  std::string kept(png.substr(0, kSignature));
  for (png.remove_prefix(kept.size()); png.size() >= kFraming;) {
    const std::string_view chunk =
        png.substr(0, kFraming + png_get_uint_32(reinterpret_cast<png_const_bytep>(png.data())));
    if (chunk.substr(4, 4) != "gAMA") kept += chunk;
    png.remove_prefix(chunk.size());
  }
  return kept;
}

Picture DecodePng(std::string_view file) {
  const std::string bytes = WithoutGamma(file);
  PngImage image;
  image.Check(png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()));
  image.format = PNG_FORMAT_RGBA;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Picture picture(image.height, image.width);
  image.Check(png_image_finish_read(&image, nullptr, picture.bytes.data(), 0, nullptr));
  return picture;
}

// From 1 to 8, as the first directory of an Exif segment gives it.
int Orientation(std::string_view exif) {
  using namespace std::string_view_literals;
  constexpr uint32_t kTag = 0x112;
  if (!exif.starts_with("Exif\0\0"sv)) return 1;
  const std::string_view tiff = exif.substr(6);
  const auto number = [&](size_t at, int size) {
    uint32_t value = 0;
    for (int i = 0; i < size && at + size <= tiff.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(tiff[at + (tiff[0] == 'M' ? i : size - 1 - i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t entry = 0; entry < number(directory, 2); ++entry) {
    const size_t at = directory + 2 + 12 * entry;
    if (number(at, 2) == kTag && number(at + 8, 2) <= 8) return std::max<int>(number(at + 8, 2), 1);
  }
  return 1;
}

Picture Upright(Picture stored, int orientation) {
  if (orientation == 1) return stored;
  const bool transposes = orientation >= 5;
  const bool flips_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  Picture upright = transposes ? Picture(stored.width, stored.height) : Picture(stored.height, stored.width);
  for (int64_t row = 0; row < stored.height; ++row) {
    for (int64_t column = 0; column < stored.width; ++column) {
      const int64_t r = flips_rows ? stored.height - 1 - row : row,
                    c = flips_columns ? stored.width - 1 - column : column;
      std::copy_n(stored.at(row, column), Picture::kChannels,
                  transposes ? upright.at(c, r) : upright.at(r, c));
    }
  }
  return upright;
}

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = [](j_common_ptr state) {
      std::longjmp(static_cast<JpegDecoder*>(state->client_data)->escape_, 1);
    };
    // libjpeg only warns of missing data, and goes on with grey.
    errors_.emit_message = [](j_common_ptr state, int level) {
      const int code = state->err->msg_code;
      if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_NOT_SEQUENTIAL)
        state->err->error_exit(state);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  Picture Decode(std::string_view bytes) {
    if (!TryToDecode(bytes)) {
      char message[JMSG_LENGTH_MAX];
      errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message);
      Fail("it is a JPEG that cannot be read: {}", Printable(message));
    }
    return Upright(std::move(picture_), orientation_);
  }

 private:
  // libjpeg jumps back here on an error, so nothing with a destructor may be alive during its calls.
  bool TryToDecode(std::string_view bytes) {
    if (setjmp(escape_) != 0) return false;  // NOLINT(cert-err52-cpp)
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&state_, TRUE);
    Enforce(state_.num_components != 4, "it is a CMYK JPEG; convert it to RGB");
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker != nullptr && orientation_ == 1;
         marker = marker->next)
      orientation_ = Orientation({reinterpret_cast<const char*>(marker->data), marker->data_length});
    picture_ = Picture(state_.image_height, state_.image_width);
    state_.out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(&state_);
    while (state_.output_scanline < state_.output_height) {
      JSAMPROW row = picture_.at(state_.output_scanline, 0);
      jpeg_read_scanlines(&state_, &row, 1);
    }
    return true;
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  Picture picture_;
  int orientation_ = 1;
};

}  // namespace

Picture::Picture(int64_t height, int64_t width) : height(height), width(width) {
  constexpr int64_t kMostPixels = int64_t{1} << 28;
  Enforce(height > 0 && width > 0 && height <= kMostPixels / width,
          "an image must have from 1 to {} pixels, not {} by {}", kMostPixels, height, width);
  bytes.resize(height * width * kChannels);
}

bool IsImageFile(std::string_view bytes) {
  return bytes.starts_with(kPngMagic) || bytes.starts_with(kJpegMagic);
}

Picture DecodeImage(std::string_view bytes) {
  return bytes.starts_with(kPngMagic) ? DecodePng(bytes) : JpegDecoder().Decode(bytes);
}

std::string EncodePng(const Picture& picture) {
  PngImage image;
  image.height = picture.height;
  image.width = picture.width;
  image.format = PNG_FORMAT_RGBA;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  Enforce(png_image_write_to_memory(&image, bytes.data(), &size, 0, picture.bytes.data(), 0, nullptr) != 0,
          "it cannot be made a PNG: {}", Printable(image.message));
  bytes.resize(size);
  return bytes;
}

}  // namespace doppio::cli
