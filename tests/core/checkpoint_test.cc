#include "doppio/core/checkpoint.h"

#include "doppio/core/minidb.h"
#include "doppio/core/saved_model.h"
#include "doppio/core/tensor_proto.h"
#include "doppio/proto/metanet.pb.h"
#include "doppio/tests/harness/operator_check.h"
#include "doppio/tests/harness/scratch_folder.h"

namespace doppio::testing {
namespace {

namespace fs = std::filesystem;
using Records = std::vector<std::pair<std::string, std::string>>;

class Checkpoints : public ::testing::Test {
 protected:
  Checkpoints() { workspace_.Feed("w", Tensor::Of<float>({5}, {1, 2, 3, 4, 5})); }

  fs::path path(const std::string& name) const { return folder_.path() / name; }

  void Run(const char* type, const std::string& rest, const std::string& file = "db") {
    workspace_.RunNetOnce(ParseNetText(fmt::format(
        "op {{ type: '{}' arg {{ name: 'db' s: '{}' }} arg {{ name: 'db_type' s: 'minidb' }} {} }}", type,
        file, rest)));
  }

  Records Read() const {
    Records records;
    for (MinidbReader reader(path("db")); reader.Next();)
      records.emplace_back(reader.key(), reader.ReadValue());
    return records;
  }

  void Write(const Records& records) const {
    PendingFile(path("db"), [&](PendingFile::Sink write) {
      for (const auto& [key, value] : records) WriteMinidbRecord(write, key, value);
    }).Commit();
  }

  ScratchFolder folder_;
  Workspace workspace_{1, folder_.path()};
};

TEST_F(Checkpoints, KeepEveryType) {
  NamedTensors tensors = {
      {"scalar", Array(2.5).ToTensor(c10::kFloat)},
      {"empty", Normal({0, 3}).ToTensor(c10::kFloat)},
      {"levels", Integers({7}, 0, 255).ToTensor(c10::kByte).View({ScalarType::QUInt8, {7}, {0.25, 9}})},
      {"bias", Integers({7}, -999, 999).ToTensor(c10::kInt).View({ScalarType::QInt32, {7}, {0.5, 0}})},
      {"text", Tensor::OfStrings({5}, {"", std::string("a\0b", 3), "c", "d", "e"})}};
  for (const ScalarType dtype : {c10::kFloat, c10::kHalf, c10::kDouble, c10::kInt, c10::kLong, c10::kShort,
                                 c10::kChar, c10::kByte, c10::kBool})
    tensors.emplace_back(TypeName(dtype), Integers({3, 5}, 0, dtype == c10::kBool ? 1 : 100).ToTensor(dtype));
  WriteCheckpoint(path("db"), tensors, 4);
  Run("Load", "arg { name: 'load_all' i: 1 }");
  for (const auto& [name, tensor] : tensors) {
    const Tensor& loaded = workspace_.Get(name);
    ASSERT_EQ(loaded.type(), tensor.type()) << name;
    EXPECT_TRUE(name == "text" ? loaded.strings() == tensor.strings()
                               : Array(InStorableType(loaded)).values == Array(InStorableType(tensor)).values)
        << name;
  }
  EXPECT_REFUSED(workspace_.RunNetOnce(ParseNetText("op { type: 'Transpose' input: 'text' output: 'y' }")),
                 "must hold numbers");
}

TEST_F(Checkpoints, TakeChunksInAnyOrderButAllOfThem) {
  Run("Save", "input: 'w' arg { name: 'chunk_size' i: 2 }");
  const Records chunks = Read();
  ASSERT_EQ(chunks.size(), 3);
  EXPECT_EQ(chunks[2].first, "w#%2");
  const std::string load = "output: 'v' arg { name: 'source_blob_names' strings: 'w' }";
  Write({chunks[2], chunks[0], chunks[1]});
  Run("Load", load);
  EXPECT_EQ(Array(workspace_.Get("v")).values, (std::vector<double>{1, 2, 3, 4, 5}));
  Write({chunks[0], chunks[2]});
  EXPECT_REFUSED(Run("Load", load), "db: tensor 'w': its chunks overlap, or some are missing");
  Write({chunks[0], chunks[0], chunks[1], chunks[2]});
  EXPECT_REFUSED(Run("Load", load), "two chunks start at 0");
  Write(chunks);
  fs::resize_file(path("db"), fs::file_size(path("db")) - 1);
  EXPECT_REFUSED(Run("Load", load), "it is truncated");
}

TEST_F(Checkpoints, CannotClaimMoreElementsThanTheyHaveBytes) {
  BlobProto blob;
  blob.mutable_tensor()->add_dims(1000);
  blob.mutable_tensor()->mutable_segment()->set_begin(0);
  blob.mutable_tensor()->mutable_segment()->set_end(0);
  Records records;
  for (int i = 0; i < 99; ++i) records.emplace_back(std::to_string(i), blob.SerializeAsString());
  Write(records);
  EXPECT_REFUSED(Run("Load", "arg { name: 'load_all' i: 1 }"), "too small to hold the shape [1000]");
}

TEST_F(Checkpoints, RenameAndLoadAllOrNothing) {
  workspace_.Feed("gpu_0/b", Tensor::Of<float>({}, 7));
  Run("Save", "input: ['gpu_0/b', 'w'] arg { name: 'strip_prefix' s: 'gpu_0/' }");
  Run("Load", "output: 'new/b' arg { name: 'add_prefix' s: 'new/' }");
  EXPECT_EQ(*workspace_.Get("new/b").data<float>(), 7);
  EXPECT_REFUSED(Run("Load", "output: ['b', 'absent']"), "there is no tensor 'absent' in 'db'");
  EXPECT_EQ(workspace_.FindBlob("b"), nullptr);
  Run("Load", "output: ['b', 'absent'] arg { name: 'allow_incomplete' i: 1 }");
  EXPECT_EQ(*workspace_.Get("b").data<float>(), 7);
}

TEST_F(Checkpoints, ReplaceOnlyADatabaseAndOnlyWhole) {
  folder_.Write("notes", "dear diary");
  EXPECT_REFUSED(Run("Save", "input: 'w'", "notes"), "is not a minidb, so it is not replaced");
  EXPECT_EQ(ReadFile(path("notes")), "dear diary");
  Run("Save", "input: 'w'");
  const Records before = Read();
  EXPECT_REFUSED(Run("Save", "input: ['w', 'w'] arg { name: 'blob_name_overrides' strings: ['a', 'b#%'] }"),
                 "must not be empty or hold");
  EXPECT_EQ(Read(), before);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 2);
  Run("Save", "input: 'w' arg { name: 'blob_name_overrides' strings: 'v' }");
  EXPECT_EQ(Read()[0].first, "v#%0");
}

TEST_F(Checkpoints, StayBelowTheRoot) {
  fs::create_directory(path("root"));
  fs::create_directory_symlink(folder_.path(), path("root/link"));
  Run("Save", "input: 'w'");
  workspace_.set_root(path("root"));
  const std::string absolute = " arg { name: 'absolute_path' i: 1 }";
  for (const auto& [type, blobs] : {std::pair("Save", "input: 'w'"), std::pair("Load", "output: 'w'")}) {
    const char* const operation = type;
    const std::string operands = blobs;
    EXPECT_REFUSED(Run(operation, operands, "../db"), "--root names another");
    EXPECT_REFUSED(Run(operation, operands, "link/db"), "is outside");
    EXPECT_REFUSED(Run(operation, operands, "absent/../link/db"), "is outside");
    EXPECT_REFUSED(Run(operation, operands + absolute, path("db")), "is outside");
    Run(operation, operands + absolute, path("root/db"));
  }
}

TEST_F(Checkpoints, HoldAPredictor) {
  Run("Save", "input: 'w'");
  EXPECT_REFUSED(ReadModel(path("db")), "holds no net");
  MetaNetDef meta;
  const auto add_net = [&](const char* key, const char* text) {
    meta.add_nets()->set_key(key);
    *meta.mutable_nets()->rbegin()->mutable_value() = ParseNetText(text);
  };
  add_net("PREDICT_NET_TYPE", "op { type: 'Add' input: ['x', 'w'] output: 'y' }");
  add_net("GLOBAL_INIT_NET_TYPE", "op { type: 'Load' input: '!!PREDICTOR_DBREADER' output: 'w' }");
  add_net("PREDICT_INIT_NET_TYPE", "op { type: 'ConstantFill' output: 'x' }");
  meta.add_blobs()->set_key("OUTPUTS_BLOB_TYPE");
  meta.mutable_blobs(0)->add_value("y");
  BlobProto blob;
  blob.set_type("std::string");
  blob.set_content(meta.SerializeAsString());
  Write({{"!!META_NET_DEF", blob.SerializeAsString()}, Read()[0]});
  const SavedModel model = ReadModel(path("db"));
  EXPECT_EQ(model.net.external_output(0), "y");
  ASSERT_EQ(model.init.op_size(), 1);
  ASSERT_EQ(model.parameters.size(), 1);
  EXPECT_EQ(model.parameters[0].first, "w");
}

}  // namespace
}  // namespace doppio::testing
