#pragma once

#include "doppio/core/serialization.h"

namespace doppio {

// A model as files hold it. To set it up, feed the parameters and then run the init net.
struct SavedModel {
  NetDef net;
  NetDef init;
  NamedTensors parameters;
  std::vector<std::string> inputs;  // if the files tell

  std::filesystem::path net_path;
  std::filesystem::path init_path;
};

// The files of the net and the init net that ReadModel reads.
std::pair<std::filesystem::path, std::filesystem::path> NetPaths(const std::filesystem::path& model,
                                                                 const std::filesystem::path& init);

// `model` is a NetDef, a Predictor minidb, or a folder with predict_net and init_net as .pb or .pbtxt.
// `init`, if given, is a NetDef or a minidb of tensors.
SavedModel ReadModel(const std::filesystem::path& model, const std::filesystem::path& init = {});

}  // namespace doppio
