// clang-format off
#include <cstdio>  // jpeglib.h needs it first
#include <jpeglib.h>
// clang-format on
#include <png.h>

#include "doppio/tests/cli/runner.h"

namespace doppio::testing {
namespace {

class Images : public Runner {
 protected:
  Images() { folder_.Write("copy.pbtxt", "external_output: 'y' op { type: 'Copy' input: 'x' output: 'y' }"); }

  void WritePng(const std::string& name, uint32_t height, uint32_t width, uint32_t format,
                const void* pixels) const {
    png_image image{.version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = format};
    ASSERT_NE(png_image_write_to_file(&image, path(name).c_str(), 0, pixels, 0, nullptr), 0);
  }

  // 16 rows of 32 grey pixels, bright only at the top left.
  void WriteJpeg(const std::string& name, char orientation) const {
    jpeg_error_mgr errors;
    jpeg_compress_struct state{.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&state);
    const std::unique_ptr<FILE, CloseFile> file(std::fopen(path(name).c_str(), "wb"));
    jpeg_stdio_dest(&state, file.get());
    state.image_height = 16;
    state.image_width = 32;
    state.input_components = 1;
    state.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&state);
    jpeg_simple_progression(&state);
    jpeg_start_compress(&state, TRUE);
    const char exif[] = {'E', 'x', 'i',  'f', 0, 0, 'I', 'I', 42, 0, 8,           0, 0, 0,
                         1,   0,   0x12, 1,   3, 0, 1,   0,   0,  0, orientation, 0, 0, 0};
    jpeg_write_marker(&state, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif), sizeof(exif));
    while (state.next_scanline < 16) {
      JSAMPLE pixels[32] = {};
      std::fill_n(pixels, state.next_scanline < 8 ? 8 : 0, 200);
      JSAMPROW row = pixels;
      jpeg_write_scanlines(&state, &row, 1);
    }
    jpeg_finish_compress(&state);
    jpeg_destroy_compress(&state);
  }

  Array Read(const std::string& arguments, const char* net = "copy.pbtxt") const {
    const Result result = Shell(fmt::format("doppio run {} --out y.npy --input x={}", net, arguments));
    EXPECT_EQ(result.err, "");
    return Array(ReadTensor(path("y.npy")));
  }
};

TEST_F(Images, BecomeTensorsAndBack) {
  const uint8_t pixels[] = {10, 20, 30, 40, 50, 60};
  WritePng("a.png", 1, 2, PNG_FORMAT_RGB, pixels);
  EXPECT_EQ(Read("a.png").dims, (Dims{1, 3, 1, 2}));
  EXPECT_EQ(Read("a.png").values, (Values{30, 60, 20, 50, 10, 40}));
  const std::string normalised = " --channels RGB --order nhwc --mean 10,0,-10 --std 10";
  EXPECT_EQ(Read("a.png" + normalised).values, (Values{0, 2, 4, 3, 5, 7}));
  EXPECT_EQ(Read("a.png --channels bgra").values, (Values{30, 20, 10, 255, 60, 50, 40, 255}));
  for (const std::string& options : {normalised, std::string(), std::string(" --channels bgra")}) {
    EXPECT_EQ(Shell("doppio run copy.pbtxt --out b.PNG --input x=a.png" + options).err, "");
    EXPECT_EQ(Read("b.PNG").values, Read("a.png").values) << options;
  }
  const uint16_t deep[] = {0x4040};
  WritePng("linear.png", 1, 1, PNG_FORMAT_LINEAR_Y, deep);  // with a gamma of 1
  EXPECT_EQ(Read("linear.png").values, (Values{64, 64, 64}));
  EXPECT_PRED_FORMAT2(IsSubstring, "would replace",
                      Shell("doppio run copy.pbtxt --input x=a.png --out a.png").err);
  ExpectRefusal("copy.pbtxt --input x=a.png --mean 1,2", "a.png: --mean has 2 values, for 3 channels");
  ExpectRefusal("copy.pbtxt --input x=x.npy --mean 1", "act on JPEG and PNG inputs");
  ExpectRefusal("copy.pbtxt --input x=a.png --crop 2", "too small to crop");
  folder_.Write("cut.png", ReadFile(path("a.png")).substr(0, 50));
  ExpectRefusal("copy.pbtxt --input x=cut.png", "cut.png: it is a damaged PNG");
  EXPECT_PRED_FORMAT2(IsSubstring, "a PNG needs one image",
                      Shell("doppio run copy.pbtxt --input x=x.npy --out y.png").err);
}

TEST_F(Images, AreResizedAndCropped) {
  std::vector<uint8_t> ramp(20 * 40);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = 4 * (i % 40) + 2 * (i / 40);
  WritePng("ramp.png", 20, 40, PNG_FORMAT_GRAY, ramp.data());
  EXPECT_EQ(Read("ramp.png --resize 10").dims, (Dims{1, 3, 10, 20}));
  EXPECT_EQ(Read("ramp.png --resize 7x9").dims, (Dims{1, 3, 7, 9}));
  EXPECT_EQ(Read("ramp.png --crop 1x2 --order NHWC").values, (Values{94, 94, 94, 98, 98, 98}));
  EXPECT_NEAR(Read("ramp.png --resize 10 --crop 2 --channels gray")(0, 0, 1, 1), 4 * 20.5 + 2 * 10.5, 0.01);
  folder_.Write("info.pbtxt",
                "external_input: 'x' external_output: 'y' op { type: 'Copy' input: 'im_info' output: 'y' }");
  EXPECT_EQ(Read("ramp.png --resize 10", "info.pbtxt").values, (Values{10, 20, 0.5}));
}

TEST_F(Images, JpegsComeOutUpright) {
  // For each Exif orientation, whether the first stored pixel belongs at the bottom, and at the right.
  const std::array<int, 2> corners[] = {{0, 0}, {0, 1}, {1, 1}, {1, 0}, {0, 0}, {0, 1}, {1, 1}, {1, 0}};
  for (char orientation = 1; const auto& [bottom, right] : corners) {
    WriteJpeg("a.jpg", orientation);
    const Array image = Read("a.jpg");
    ASSERT_EQ(image.dims, (orientation < 5 ? Dims{1, 3, 16, 32} : Dims{1, 3, 32, 16}));
    EXPECT_NEAR(image(0, 1, bottom * (image.dims[2] - 1), right * (image.dims[3] - 1)), 200, 2)
        << int{orientation};
    ++orientation;
  }
  const std::string whole = ReadFile(path("a.jpg"));
  folder_.Write("cut.jpg", whole.substr(0, whole.size() - 12));
  ExpectRefusal("copy.pbtxt --input x=cut.jpg", "cut.jpg: it is a JPEG that cannot be read");
}

TEST_F(Images, TopClassesHaveTheirLabels) {
  WriteNpy(path("scores.npy"), Array({1, 3}, {0.25, 0.125, 0.5}).ToTensor(c10::kFloat));
  folder_.Write("labels.txt",
                "\xef\xbb\xbf"
                "cat\r\ndog\r\ntree frog\r\n\r\n");
  EXPECT_EQ(Shell("doppio run copy.pbtxt --input x=scores.npy --top 2 --labels labels.txt").out,
            "y:\n          0.5      2  tree frog\n         0.25      0  cat\n");
  ExpectRefusal("copy.pbtxt --input x=x.npy --labels labels.txt", "labels.txt: it has 3 labels");
}

}  // namespace
}  // namespace doppio::testing
