#pragma once

#include <filesystem>
#include <optional>

#include "doppio/cli/image.h"
#include "doppio/core/net.h"
#include "doppio/core/saved_model.h"

namespace doppio::cli {

struct DeviceOptions {
  std::optional<Device> device;  // overrides the saved options
  int threads = 0;
  std::optional<std::filesystem::path> root;
};

struct ModelFiles {
  std::filesystem::path model;  // see ReadModel
  std::filesystem::path init;
  std::filesystem::path tensors;  // a TensorProtos of inputs
  std::vector<std::pair<std::string, std::filesystem::path>> inputs;
  std::vector<std::string> fetches;
  std::string out;  // a file, or a folder if it ends in '/' or is one; may be empty
  ImageOptions image;

  bool out_is_png() const;
};

// The blobs to give out.
std::vector<std::string> OutputNames(const ModelFiles& files, const NetDef& net);

// A net that is ready to run: read, audited, with its init net run and its inputs on the device.
class Model {
 public:
  Model(const ModelFiles& files, Workspace& workspace, std::optional<Device> device);

  // Each run starts from the given inputs, even if the last one overwrote them.
  void FeedInputs();
  void Run();

  // On the host.
  NamedTensors FetchOutputs();

  Net& net() { return *net_; }

 private:
  std::filesystem::path path_;
  Workspace& workspace_;
  NamedTensors inputs_;
  std::vector<std::string> outputs_;
  std::optional<Net> net_;
};

}  // namespace doppio::cli
