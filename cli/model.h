#pragma once

#include <filesystem>
#include <optional>

#include "doppio/cli/image.h"
#include "doppio/compiler/compiled_net.h"
#include "doppio/core/saved_model.h"

namespace doppio::cli {

inline constexpr std::array kPrecisionNames = {"fp32", "tf32", "fp16", "bf16"};

struct DeviceOptions {
  std::optional<Device> device;  // overrides the saved options
  int threads = 0;
  std::optional<std::filesystem::path> root;
  bool optimize = true;
  CompileOptions compile;
};

struct ModelFiles {
  std::filesystem::path model;  // see ReadModel
  std::filesystem::path init;
  std::filesystem::path tensors;  // a TensorProtos of inputs
  std::vector<std::pair<std::string, std::filesystem::path>> inputs;
  std::vector<std::string> fetches;
  std::string out;  // a file, or a folder if it ends in '/' or is one; may be empty
  ImageOptions image;
  NamedTensors made_up{};  // inputs that are in no file

  bool out_is_png() const;
};

// The blobs to give out.
std::vector<std::string> OutputNames(const ModelFiles& files, const NetDef& net);

// Fails if writing `out` would cost one of these files.
void RefuseToReplace(const ModelFiles& files, const std::filesystem::path& out);

// A net that is ready to run: read, audited, with its init net run and its inputs on the device.
class Model {
 public:
  Model(const ModelFiles& files, Workspace& workspace, const DeviceOptions& options);

  // Each run starts from the given inputs, even if the last one overwrote them.
  void Run();

  const NamedTensors& inputs() const { return inputs_; }

  // On the host.
  NamedTensors FetchOutputs();

  // Null with --no-optimize.
  const CompiledNet* compiled() const { return dynamic_cast<const CompiledNet*>(net_.get()); }

 private:
  std::filesystem::path path_;
  Workspace& workspace_;
  NamedTensors inputs_;
  std::vector<std::string> outputs_;
  std::unique_ptr<Executor> net_;
};

}  // namespace doppio::cli
