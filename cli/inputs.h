#pragma once

#include "doppio/cli/model.h"

namespace doppio::cli {

// The tensors that the command line gives, on the host. One given by name comes after its namesake from the
// TensorProtos. With an image, a net's im_info describes that image unless it is given too.
NamedTensors ReadInputs(const ModelFiles& files, const NetDef& net);

}  // namespace doppio::cli
