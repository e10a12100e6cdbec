// Nets and host tensors, from and to files. Every error starts with the file's path.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/tensor.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

// Runs `body`, and puts the path in front of what it throws.
template <class Body>
decltype(auto) WithinFile(const std::filesystem::path& path, const Body& body) {
  return Within([&] { return Printable(path.string()); }, body);
}

// Binary or text, whatever the file is called.
NetDef ReadNet(const std::filesystem::path& path);
NetDef ParseNetText(std::string_view text);

// A .npy file, or a TensorProtos with one entry, or a TensorProto.
Tensor ReadTensor(const std::filesystem::path& path);
Tensor DecodeTensorFile(const std::string& bytes);

// A TensorProtos with named entries.
NamedTensors ReadTensors(const std::filesystem::path& path);

// A failure leaves what was there whole.
void WriteTensors(const std::filesystem::path& path, const NamedTensors& tensors);
void WriteNpy(const std::filesystem::path& path, const Tensor& tensor);

// One NAME.npy for each tensor, all written before any replaces an older one. So that no name leaves the
// folder and no two collide, '/', '%', control characters and a leading '.' are spelled %2F and so on.
void WriteNpyFolder(const std::filesystem::path& folder, const NamedTensors& tensors);
std::filesystem::path NpyPath(const std::filesystem::path& folder, const std::string& name);

}  // namespace doppio
