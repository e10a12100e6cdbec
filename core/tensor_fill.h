#pragma once

#include "doppio/core/tensor.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {

// An operator that makes this host tensor.
OperatorDef FillOf(const std::string& name, const Tensor& tensor);

}  // namespace doppio
