#include "doppio/core/checkpoint.h"

#include <cstring>
#include <map>
#include <set>

#include "doppio/core/minidb.h"
#include "doppio/core/tensor_proto.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kChunkMark = "#%";  // in a key, between the name and the chunk's number
constexpr const char* kQuantizedBlob = "Int8TensorCPU";

// A tensor whose chunks come in any order.
class Assembly {
 public:
  // Every element takes a byte of the file, so `room` is how many it can still hold.
  void Add(TensorProto& proto, int64_t& room) {
    const Dims dims(proto.dims().begin(), proto.dims().end());
    const int64_t count = Product(dims);
    Enforce(!ends_.empty() || (room -= count) >= 0, "the file is too small to hold the shape {}", dims);
    const int64_t begin = proto.segment().begin(), end = proto.has_segment() ? proto.segment().end() : count;
    Enforce(0 <= begin && begin <= end && end <= count, "a chunk from {} to {} is outside the shape {}",
            begin, end, dims);
    proto.clear_dims();
    proto.add_dims(end - begin);
    const Tensor chunk = DecodeTensor(proto);
    Begin({chunk.dtype(), dims});
    Enforce(ends_.emplace(begin, end).second, "two chunks start at {}", begin);
    if (type_.dtype == kString) {
      std::ranges::copy(chunk.strings(), strings_.begin() + begin);
    } else {
      std::memcpy(static_cast<char*>(numbers_.mutable_raw_data()) + begin * SizeOf(type_.dtype),
                  chunk.raw_data(), chunk.type().bytes());
    }
  }

  Tensor Finish() {
    int64_t reached = 0;
    for (const auto& [begin, end] : ends_) reached = begin == reached ? end : -1;
    Enforce(reached == type_.count(), "its chunks overlap, or some are missing");
    return type_.dtype == kString ? Tensor::OfStrings(type_.dims, std::move(strings_)) : std::move(numbers_);
  }

 private:
  void Begin(const TensorType& type) {
    if (!ends_.empty()) return Enforce(type == type_, "its chunks are of {} and of {}", type_, type);
    type_ = type;
    type.dtype == kString ? strings_.resize(type.count()) : static_cast<void>(numbers_ = Tensor(type));
  }

  TensorType type_;
  Tensor numbers_;
  std::vector<std::string> strings_;
  std::map<int64_t, int64_t> ends_;
};

Tensor DecodeQuantized(const QTensorProto& proto) {
  const bool is_wide = proto.data_type() == TensorProto::INT32;
  Enforce((is_wide || proto.data_type() == TensorProto::UINT8) && !proto.is_multiparam(),
          "only quantized uint8 and int32 with a single scale are supported");
  Enforce(proto.bias() >= 0 && proto.bias() <= 255, "its zero point is {}", proto.bias());
  const TensorType type{is_wide ? ScalarType::QInt32 : ScalarType::QUInt8,
                        Dims(proto.dims().begin(), proto.dims().end()),
                        {static_cast<float>(proto.scale()), static_cast<int32_t>(proto.bias())}};
  Enforce(type.count() == proto.data_size(), "it is {}, but holds {} values", type, proto.data_size());
  Tensor tensor(type);
  DispatchUnsigned(SizeOf(type.dtype), [&]<class T>() {
    std::ranges::copy(proto.data(), static_cast<T*>(tensor.mutable_raw_data()));
  });
  return tensor;
}

void EncodeQuantized(const Tensor& tensor, QTensorProto& proto) {
  const bool is_wide = tensor.dtype() == ScalarType::QInt32;
  Enforce(tensor.count() <= INT32_MAX / 10, "it is too large for one record");
  proto.mutable_dims()->Assign(tensor.dims().begin(), tensor.dims().end());
  proto.set_data_type(is_wide ? TensorProto::INT32 : TensorProto::UINT8);
  proto.set_precision(8);
  proto.set_is_signed(false);
  proto.set_scale(tensor.type().quantization.scale);
  proto.set_bias(tensor.type().quantization.zero_point);
  DispatchUnsigned(SizeOf(tensor.dtype()), [&]<class T>() {
    const auto* levels = static_cast<const T*>(tensor.raw_data());
    proto.mutable_data()->Assign(levels, levels + tensor.count());
  });
}

void WriteBlob(PendingFile::Sink write, const std::string& name, const Tensor& tensor, int64_t chunk) {
  Enforce(!name.empty() && name.find(kChunkMark) == std::string::npos, "a name must not be empty or hold {}",
          kChunkMark);
  BlobProto blob;
  blob.set_name(name);
  const auto record = [&](const std::string& key) {
    Enforce(blob.ByteSizeLong() <= INT32_MAX, "a chunk can have at most 2 GB");
    WriteMinidbRecord(write, key, blob.SerializeAsString());
  };
  if (tensor.type().is_quantized()) {
    blob.set_type(kQuantizedBlob);
    blob.mutable_qtensor()->set_name(name);
    EncodeQuantized(tensor, *blob.mutable_qtensor());
    return record(name);
  }
  blob.set_type("Tensor");
  const Tensor stored = InStorableType(tensor);
  int64_t begin = 0;
  do {
    const int64_t end = begin + std::min(chunk, stored.count() - begin);
    TensorProto& proto = *blob.mutable_tensor();
    proto.Clear();
    proto.set_name(name);
    proto.mutable_device_detail()->set_device_type(PROTO_CPU);
    proto.mutable_segment()->set_begin(begin);
    proto.mutable_segment()->set_end(end);
    EncodeElements(stored, begin, end, proto);
    record(fmt::format("{}{}{}", name, kChunkMark, begin / chunk));
    begin = end;
  } while (begin < stored.count());
}

template <class Body>
void WithinTensor(const std::string& name, const Body& body) {
  Within([&] { return fmt::format("tensor {}", Quoted{name}); }, body);
}

}  // namespace

NamedTensors ReadCheckpoint(const fs::path& path, c10::function_ref<bool(const std::string&)> wanted) {
  return WithinFile(path, [&] {
    NamedTensors tensors;
    std::map<std::string, Assembly> assemblies;
    MinidbReader reader(path);
    for (int64_t room = reader.file_bytes(); reader.Next();) {
      const std::string name = reader.key().substr(0, reader.key().find(kChunkMark));
      if (!wanted(name)) continue;
      WithinTensor(name, [&] {
        const google::protobuf::LogSilencer quiet;
        BlobProto blob;
        Enforce(blob.ParseFromString(reader.ReadValue()) && blob.unknown_fields().empty() &&
                    (blob.has_type() || blob.has_tensor()),
                "its record is not one that Save wrote");
        if (blob.has_tensor()) return assemblies[name].Add(*blob.mutable_tensor(), room);
        if (blob.type() == kQuantizedBlob) {
          tensors.emplace_back(name, DecodeQuantized(blob.qtensor()));
        } else if (blob.type() == "std::string") {
          tensors.emplace_back(name, Tensor::OfStrings({}, {blob.content()}));
        } else {
          Warn(fmt::format("{}: {} is a {}, which is passed over", Printable(path.string()), Quoted{name},
                           Quoted{blob.type()}));
        }
      });
    }
    for (auto& entry : assemblies)
      WithinTensor(entry.first, [&] { tensors.emplace_back(entry.first, entry.second.Finish()); });
    return tensors;
  });
}

void WriteCheckpoint(const fs::path& path, const NamedTensors& tensors, int64_t chunk) {
  WithinFile(path, [&] {
    Enforce(!fs::exists(path) || IsMinidb(path), "it exists and is not a minidb, so it is not replaced");
    Enforce(chunk > 0, "a chunk must have elements");
    const auto write_all = [&](PendingFile::Sink write) {
      std::set<std::string_view> names;
      for (const auto& entry : tensors) {
        Enforce(names.insert(entry.first).second, "two tensors would be called {}", Quoted{entry.first});
        WithinTensor(entry.first, [&] { WriteBlob(write, entry.first, entry.second, chunk); });
      }
    };
    PendingFile(fs::weakly_canonical(path), write_all).Commit();
  });
}

}  // namespace doppio
