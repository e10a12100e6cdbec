// Tensors in a minidb, as Caffe2's Save stores them: a BlobProto for each chunk. Errors start with the path.
#pragma once

#include <c10/util/FunctionRef.h>

#include "doppio/core/serialization.h"

namespace doppio {

inline constexpr int64_t kUsualChunk = 1000000;  // elements

// The tensors whose names are wanted, on the host. A blob that is a std::string gives a scalar string. Other
// things that are not tensors are passed over with a warning.
NamedTensors ReadCheckpoint(const std::filesystem::path& path,
                            c10::function_ref<bool(const std::string&)> wanted);

// Takes host tensors. It replaces only a minidb, and a failure leaves that whole.
void WriteCheckpoint(const std::filesystem::path& path, const NamedTensors& tensors,
                     int64_t chunk = kUsualChunk);

}  // namespace doppio
