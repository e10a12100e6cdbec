#include "doppio/core/saved_model.h"

#include "doppio/core/checkpoint.h"
#include "doppio/core/files.h"
#include "doppio/proto/metanet.pb.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// A minidb starts with the size of a key, whose upper bytes are 0. No net does, so a damaged one is told too.
bool IsDatabase(const fs::path& path) {
  if (!fs::is_regular_file(path)) return false;
  const std::string head = WithinFile(path, [&] { return InputFile(path).Read(4); });
  return head.size() == 4 && (head[0] != 0 || head[1] != 0) && head[2] == 0 && head[3] == 0;
}

NamedTensors ReadAll(const fs::path& path) {
  return ReadCheckpoint(path, [](const std::string& /*name*/) { return true; });
}

// Detectron's converter calls them model.pb and model_init.pb.
fs::path NetIn(const fs::path& folder, std::initializer_list<std::string> stems) {
  for (const std::string& stem : stems) {
    for (const char* extension : {".pb", ".pbtxt"}) {
      if (fs::exists(folder / (stem + extension))) return folder / (stem + extension);
    }
  }
  Fail("{}: the folder has no {}.pb or {}.pb, nor their .pbtxt; name the files themselves",
       Printable(folder.string()), stems.begin()[0], stems.begin()[1]);
}

// Its own device option must hold for its operators once they stand in another net.
void Append(NetDef& from, NetDef& to) {
  for (OperatorDef& op : *from.mutable_op()) {
    if (!op.has_device_option() && from.has_device_option())
      *op.mutable_device_option() = from.device_option();
    // The parameters are read already.
    if (op.type() != "Load" || op.input().empty()) *to.add_op() = std::move(op);
  }
}

void ReadPredictor(const fs::path& path, SavedModel& model) {
  model.parameters = ReadAll(path);
  WithinFile(path, [&] {
    const auto stored =
        std::ranges::find(model.parameters, "!!META_NET_DEF", &NamedTensors::value_type::first);
    Enforce(stored != model.parameters.end(), "this minidb holds no net; give it as the init of one");
    MetaNetDef meta;
    const google::protobuf::LogSilencer quiet;
    Enforce(stored->second.count() == 1 && meta.ParseFromString(stored->second.strings()[0]),
            "its MetaNetDef is damaged");
    model.parameters.erase(stored);
    const auto net = [&](std::string_view key) -> NetDef* {
      const auto found = std::ranges::find(*meta.mutable_nets(), key, &NetsMap::key);
      return found != meta.mutable_nets()->end() ? found->mutable_value() : nullptr;
    };
    Enforce(net("PREDICT_NET_TYPE") != nullptr, "its MetaNetDef has no PREDICT_NET_TYPE");
    model.net = std::move(*net("PREDICT_NET_TYPE"));
    for (const char* key : {"GLOBAL_INIT_NET_TYPE", "PREDICT_INIT_NET_TYPE"}) {
      if (NetDef* init = net(key)) Append(*init, model.init);
    }
    for (const BlobsMap& blobs : meta.blobs()) {
      if (blobs.key() == "INPUTS_BLOB_TYPE") model.inputs.assign(blobs.value().begin(), blobs.value().end());
      if (blobs.key() == "OUTPUTS_BLOB_TYPE") *model.net.mutable_external_output() = blobs.value();
    }
  });
}

}  // namespace

std::pair<fs::path, fs::path> NetPaths(const fs::path& model, const fs::path& init) {
  if (!fs::is_directory(model)) return {model, init};
  fs::path net = NetIn(model, {"predict_net", "model"});
  return {std::move(net), init.empty() ? NetIn(model, {"init_net", "model_init"}) : init};
}

SavedModel ReadModel(const fs::path& path, const fs::path& init) {
  SavedModel model;
  std::tie(model.net_path, model.init_path) = NetPaths(path, init);
  if (IsDatabase(model.net_path)) {
    Enforce(init.empty(), "{}: a Predictor minidb has its own parameters, and takes no init",
            Printable(path.string()));
    ReadPredictor(model.init_path = path, model);
    return model;
  }
  model.net = ReadNet(model.net_path);
  if (IsDatabase(model.init_path)) {
    model.parameters = ReadAll(model.init_path);
    return model;
  }
  if (!model.init_path.empty()) model.init = ReadNet(model.init_path);
  return model;
}

}  // namespace doppio
