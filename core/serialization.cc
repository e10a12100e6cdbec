#include "doppio/core/serialization.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <set>

#include "doppio/core/files.h"
#include "doppio/core/npy.h"
#include "doppio/core/spelling.h"
#include "doppio/core/tensor_proto.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
namespace pb = google::protobuf;

struct FirstError : pb::io::ErrorCollector {
  std::string text;

  void AddError(int line, int column, const std::string& message) override {
    if (text.empty()) text = fmt::format("line {}, column {}: {}", line + 1, column + 1, Printable(message));
  }
};

// What has been read of a file, and then the rest.
class RestOfFile final : public pb::io::CopyingInputStream {
 public:
  RestOfFile(std::string_view head, InputFile& file) : head_(head), file_(file) {}

  int Read(void* buffer, int size) override {
    if (head_.empty()) return static_cast<int>(file_.Read(buffer, size));
    const size_t copied = head_.copy(static_cast<char*>(buffer), size);
    head_.remove_prefix(copied);
    return static_cast<int>(copied);
  }

 private:
  std::string_view head_;
  InputFile& file_;
};

// Binary nets are full of control characters: the tag of an operator is one.
bool LooksLikeText(std::string_view bytes) {
  return std::none_of(bytes.begin(), bytes.end(),
                      [](unsigned char byte) { return byte < ' ' && std::isspace(byte) == 0; });
}

// Says what a file is, if it is one that is often mistaken for a net.
void RefuseOtherFormats(std::string_view bytes) {
  using namespace std::string_view_literals;
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {kNpyMagic, "a .npy file, which holds one tensor without a name"},
      {"\x1f\x8b", "compressed with gzip"},
      {"PK\3\4", "a zip archive, as .npz files are; unpack it"},
      {"\x89PNG", "a PNG image"},
      {"\xff\xd8\xff", "a JPEG image"},
      {"BM", "a BMP image; only JPEG and PNG are read"},
      {"GIF8", "a GIF image; only JPEG and PNG are read"},
      {"RIFF", "a WebP image or other RIFF file; only JPEG and PNG are read"},
  });
  Utf8Text(bytes);
  for (const auto& [signature, what] : kSignatures) Enforce(!bytes.starts_with(signature), "it is {}", what);
}

// A file of another message often parses too, with its contents in fields that this one does not know.
bool ParsesAs(const std::string& bytes, pb::Message& message) {
  Enforce(bytes.size() <= INT32_MAX, "it is larger than the 2 GB that a protobuf message can be");
  const pb::LogSilencer quiet;
  return message.ParseFromString(bytes) && message.GetReflection()->GetUnknownFields(message).empty();
}

std::string FileNameOf(std::string_view blob) {
  std::string name;
  for (const unsigned char byte : blob) {
    const bool escaped = byte == '/' || byte == '%' || byte < ' ' || (byte == '.' && name.empty());
    name += escaped ? fmt::format("%{:02X}", byte) : std::string(1, static_cast<char>(byte));
  }
  return name + ".npy";
}

std::unique_ptr<PendingFile> PendingNpy(const fs::path& path, const Tensor& tensor) {
  Enforce(tensor.dtype() != kString, "strings can go only into a .pb file");
  const Tensor stored = InStorableType(tensor);
  const std::string_view data(static_cast<const char*>(stored.raw_data()), stored.type().bytes());
  return std::make_unique<PendingFile>(
      path, std::initializer_list<std::string_view>{NpyHeader(stored.type()), data});
}

}  // namespace

NetDef ParseNetText(std::string_view text) {
  constexpr int kDeepest = 100;  // as for binary messages
  text = Utf8Text(text);
  Enforce(text.size() <= INT32_MAX, "it is larger than the 2 GB that a protobuf message can be");
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kDeepest);
  NetDef net;
  Enforce(parser.Parse(&stream, &net), "it is not a text NetDef: {}", error.text);
  return net;
}

NetDef ReadNet(const fs::path& path) {
  return WithinFile(path, [&] {
    constexpr size_t kTellingBytes = 1 << 16;
    InputFile file(path);
    std::string head = file.Read(kTellingBytes);
    Enforce(!head.empty(), "the file is empty");
    RefuseOtherFormats(head);
    if (LooksLikeText(head)) {
      file.AppendRest(head);
      return ParseNetText(head);
    }
    // An init net is as large as its weights, so its bytes are not held beside them.
    RestOfFile source(head, file);
    pb::io::CopyingInputStreamAdaptor stream(&source, kTellingBytes);
    const pb::LogSilencer quiet;
    NetDef net;
    const bool parses = net.ParseFromZeroCopyStream(&stream);
    Enforce(stream.ByteCount() < INT32_MAX, "it is larger than the 2 GB that a protobuf message can be");
    // Later exporters added fields, so unknown ones are suspect only where there is no operator.
    const bool clean = parses && (net.unknown_fields().empty() || !net.op().empty());
    const bool typed =
        std::all_of(net.op().begin(), net.op().end(), [](const OperatorDef& op) { return op.has_type(); });
    const bool plausible = !net.op().empty() || LooksLikeText(net.name());
    Enforce(clean && typed && plausible, "it is truncated, or not a NetDef");
    return net;
  });
}

Tensor DecodeTensorFile(const std::string& bytes) {
  if (bytes.starts_with(kNpyMagic)) return DecodeNpy(bytes);
  Enforce(!bytes.empty(), "the file is empty");
  RefuseOtherFormats(bytes);
  if (TensorProtos protos; ParsesAs(bytes, protos)) {
    Enforce(protos.protos_size() == 1, "it holds {} tensors, where one is needed", protos.protos_size());
    return DecodeTensor(protos.protos(0));
  }
  TensorProto proto;
  Enforce(ParsesAs(bytes, proto), "it is truncated, or neither a .npy file nor a TensorProto");
  return DecodeTensor(proto);
}

Tensor ReadTensor(const fs::path& path) {
  return WithinFile(path, [&] { return DecodeTensorFile(ReadFile(path)); });
}

NamedTensors ReadTensors(const fs::path& path) {
  return WithinFile(path, [&] {
    const std::string bytes = ReadFile(path);
    RefuseOtherFormats(bytes);
    TensorProtos protos;
    Enforce(ParsesAs(bytes, protos), "it is truncated, or not a TensorProtos");
    NamedTensors tensors;
    std::set<std::string_view> names;
    for (const TensorProto& proto : protos.protos()) {
      Enforce(!proto.name().empty(), "its tensor {} has no name", tensors.size());
      Enforce(names.insert(proto.name()).second, "it holds two tensors called {}", Quoted{proto.name()});
      tensors.emplace_back(proto.name(),
                           Within([&] { return fmt::format("tensor {}", Quoted{proto.name()}); },
                                  [&] { return DecodeTensor(proto); }));
    }
    return tensors;
  });
}

void WriteTensors(const fs::path& path, const NamedTensors& tensors) {
  WithinFile(path, [&] {
    TensorProtos protos;
    for (const auto& [name, tensor] : tensors) {
      TensorProto& proto = *protos.add_protos();
      proto.set_name(name);
      EncodeTensor(tensor, proto);
    }
    Enforce(protos.ByteSizeLong() <= INT32_MAX,
            "the tensors exceed the 2 GB of a TensorProtos; write a folder of .npy files");
    // Through a link, not over it.
    PendingFile(fs::weakly_canonical(path), {protos.SerializeAsString()}).Commit();
  });
}

void WriteNpy(const fs::path& path, const Tensor& tensor) {
  WithinFile(path, [&] { PendingNpy(fs::weakly_canonical(path), tensor)->Commit(); });
}

fs::path NpyPath(const fs::path& folder, const std::string& name) { return folder / FileNameOf(name); }

void WriteNpyFolder(const fs::path& folder, const NamedTensors& tensors) {
  WithinFile(folder, [&] {
    std::error_code error;
    fs::create_directories(folder, error);
    Enforce(!error, "cannot create the folder: {}", error.message());
  });
  std::vector<std::unique_ptr<PendingFile>> files;
  for (const auto& entry : tensors) {
    const fs::path path = NpyPath(folder, entry.first);
    files.push_back(WithinFile(path, [&] { return PendingNpy(path, entry.second); }));
  }
  WithinFile(folder, [&] {
    for (const auto& file : files) file->Commit();
  });
}

}  // namespace doppio
