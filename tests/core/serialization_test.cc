#include "doppio/core/serialization.h"

#include "doppio/core/files.h"
#include "doppio/core/npy.h"
#include "doppio/proto/metanet.pb.h"
#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/scratch_folder.h"

namespace doppio::testing {
namespace {

using namespace std::string_literals;
using Values = std::vector<double>;

std::string Npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Proto, HasCaffe2sWireFormat) {
  // By hand from the field numbers: a MetaNetDef, its net, that net's operator, and the operator's argument.
  const std::string argument = "\x0a\x01k\x18\x03";
  const std::string op = "\x0a\x01x\x12\x01y\x22\x04Relu\x2a\x05" + argument + "\x32\x04\x08\x01\x10\x02";
  const std::string net = "\x12"s + static_cast<char>(op.size()) + op + "\x3a\x01x\x42\x01y";
  const std::string entry = "\x0a\x01n\x12"s + static_cast<char>(net.size()) + net;
  MetaNetDef meta;
  ASSERT_TRUE(meta.ParseFromString("\x12"s + static_cast<char>(entry.size()) + entry));
  const NetDef expected = ParseNetText(R"(external_input: 'x' external_output: 'y'
    op { input: 'x' output: 'y' type: 'Relu' arg { name: 'k' i: 3 } device_option { device_type: 1 device_id: 2 } })");
  EXPECT_EQ(meta.nets(0).value().DebugString(), expected.DebugString());
}

TEST(Serialization, TensorsOfEveryTypeSurviveBothFormats) {
  const ScratchFolder folder;
  for (const ScalarType dtype : {c10::kFloat, c10::kDouble, c10::kHalf, c10::kBFloat16, c10::kLong, c10::kInt,
                                 c10::kShort, c10::kChar, c10::kUInt16, c10::kByte, c10::kBool}) {
    for (const Dims& dims : {Dims{}, {3}, {2, 0}, {2, 3, 4}}) {
      const Tensor tensor = Normal(dims, 0, 50).ToTensor(dtype);
      WriteTensors(folder.path() / "t.pb", {{"t", tensor}});
      WriteNpyFolder(folder.path(), {{"t", tensor}});
      for (const char* name : {"t.pb", "t.npy"}) {
        const Tensor read = ReadTensor(folder.path() / name);
        EXPECT_EQ(read.type(), (TensorType{dtype == c10::kBFloat16 ? c10::kFloat : dtype, dims})) << name;
        EXPECT_EQ(Array(read).values, Array(tensor).values) << name;
      }
    }
  }
}

TEST(Npy, ReadsFortranOrderBigEndianAndPython2Shapes) {
  const Tensor tensor = DecodeNpy(
      Npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }\n", "\0\1\0\2\0\3\0\4\0\5\1\0"s));
  EXPECT_EQ(tensor.type(), (TensorType{c10::kShort, {2, 3}}));
  EXPECT_EQ(Array(tensor).values, (Values{1, 3, 5, 2, 4, 256}));
}

TEST(Npy, RefusesWhatItCannotRead) {
  const auto decode = [](const std::string& descr, const std::string& shape) {
    DecodeNpy(Npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}", "1234"));
  };
  EXPECT_REFUSED(decode("'<f4'", "(2,)"), "truncated");
  EXPECT_REFUSED(decode("'<f4'", "(4000000000, 4000000000, 4000000000)"),
                 "more elements than can be counted");
  EXPECT_REFUSED(decode("'<f4'", "(x,)"), "malformed shape");
  EXPECT_REFUSED(decode("'<c8'", "()"), "'c8' is not supported");
  EXPECT_REFUSED(decode("[('a', '<f4')]", "()"), "records");
  EXPECT_REFUSED(DecodeNpy("\x93NUMPY\1"), "truncated");
}

TEST(Serialization, NetsAreReadAsUsersSaveThem) {
  const ScratchFolder folder;
  const NetDef net = ParseNetText("op { type: 'Relu' input: 'x' output: 'y' }");
  for (const std::string& bytes :
       {net.SerializeAsString(), net.SerializeAsString() + "\x78\x01" /* a newer field */,
        "\xef\xbb\xbf# A comment\r\nop {\r\n\ttype: \"Relu\" input: \"x\" output: \"y\"\r\n}\r\n"s}) {
    EXPECT_EQ(ReadNet(folder.Write("net", bytes)).op(0).DebugString(), net.op(0).DebugString());
  }
}

TEST(Serialization, BadFilesAreNamedWithTheirFault) {
  const ScratchFolder folder;
  const std::string net = ParseNetText("op { type: 'Relu' input: 'x' output: 'y' }").SerializeAsString();
  WriteTensors(folder.path() / "tensors.pb", {{"x", Normal({4}).ToTensor(c10::kFloat)}});
  const std::string tensors = ReadFile(folder.path() / "tensors.pb");
  const auto read = [&](const std::string& bytes) { ReadNet(folder.Write("net.pb", bytes)); };
  EXPECT_REFUSED(read(net.substr(0, net.size() - 2)), "net.pb: it is truncated");
  EXPECT_REFUSED(read(tensors), "not a NetDef");
  EXPECT_REFUSED(read(""), "empty");
  EXPECT_REFUSED(read("version https://git-lfs.github.com/spec/v1\noid sha256:0\n"), "Git LFS pointer");
  EXPECT_REFUSED(read("op {\n  typo: 'Relu' }"), "line 2");
  EXPECT_REFUSED(read("\xff\xfeo\0p\0"s), "UTF-16");
  EXPECT_REFUSED(ReadNet(folder.path() / "absent"), "absent: cannot open it: No such file");
  EXPECT_REFUSED(ReadTensors(folder.Write("net.pb", net)), "not a TensorProtos");
  EXPECT_REFUSED(ReadTensors(folder.Write("twice.pb", tensors + tensors)), "two tensors called 'x'");

  TensorProtos short_one;
  ASSERT_TRUE(short_one.ParseFromString(tensors));
  short_one.mutable_protos(0)->add_dims(1000);
  EXPECT_REFUSED(ReadTensors(folder.Write("short.pb", short_one.SerializeAsString())),
                 "tensor 'x': it is float32 [4, 1000], but holds 4 values");
}

TEST(Serialization, BlobNamesStayInsideTheFolderAndApart) {
  const ScratchFolder folder;
  const Tensor tensor = Array(1).ToTensor(c10::kFloat);
  WriteNpyFolder(folder.path() / "out", {{"../up", tensor}, {"a/b", tensor}, {"a%2Fb", tensor}});
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder.path()))
    files.insert(entry.path().lexically_relative(folder.path()));
  EXPECT_EQ(files, (std::set<std::string>{"out", "out/%2E.%2Fup.npy", "out/a%2Fb.npy", "out/a%252Fb.npy"}));
}

TEST(Serialization, AFailedWriteReplacesNothing) {
  const ScratchFolder folder;
  const Tensor tensor = Array(1).ToTensor(c10::kFloat);
  folder.Write("first.npy", "old");
  folder.Write("second.npy/in the way", "");
  EXPECT_REFUSED(WriteNpyFolder(folder.path(), {{"first", tensor}, {"second", tensor}}),
                 "second.npy: it exists, and is not a regular file");
  EXPECT_EQ(ReadFile(folder.path() / "first.npy"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 2);
}

}  // namespace
}  // namespace doppio::testing
