#pragma once

#include "doppio/cli/model.h"

namespace doppio::cli {

// The tensors that the command line gives, on the host. One given by name comes after its namesake from the
// TensorProtos. With an image, a net's im_info describes that image unless it is given too.
NamedTensors ReadInputs(const ModelFiles& files, const NetDef& net);

// NAME=DIMS[:TYPE]
std::pair<std::string, TensorType> ParseShape(const std::string& text);

// Exporters list the weights as external inputs too, and init nets fill the true inputs with placeholders.
// These are the blobs that the net reads and that look like such.
std::vector<std::string> Placeholders(const SavedModel& model);

}  // namespace doppio::cli
