#pragma once

#include <filesystem>
#include <optional>

#include "doppio/core/net.h"
#include "doppio/core/serialization.h"

namespace doppio::cli {

struct DeviceOptions {
  std::optional<Device> device;  // overrides the saved options
  int threads = 0;
};

struct ModelFiles {
  std::filesystem::path model;  // a net, or a folder with predict_net.pb and init_net.pb
  std::filesystem::path init;
  std::filesystem::path tensors;  // a TensorProtos of inputs
  std::vector<std::pair<std::string, std::filesystem::path>> inputs;
  std::vector<std::string> fetches;
  std::string out;  // a file, or a folder if it ends in '/' or is one; may be empty
};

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
