#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/core/tensor.h"

namespace doppio {

class NetDef;

// Named blobs, and the contexts of the devices that they are on. A workspace and its children serve one
// thread at a time.
class Workspace {
 public:
  // How many threads CPU operators may use; 0 means all.
  explicit Workspace(int threads = 0) : threads_(threads) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // A child reads and writes the blobs that its parent has, and keeps new ones to itself. It must not outlive
  // the parent.
  std::unique_ptr<Workspace> NewChild();

  // Null if neither this workspace nor an ancestor has the blob.
  Blob* FindBlob(const std::string& name);
  Blob& FindOrCreateBlob(const std::string& name);

  // Sorted, with the ancestors' blobs.
  std::vector<std::string> BlobNames() const;

  void Feed(const std::string& name, Tensor tensor) { FindOrCreateBlob(name).Set(std::move(tensor)); }

  // The tensor where it is, and on the host.
  const Tensor& Get(const std::string& name);
  Tensor Fetch(const std::string& name) { return To(Get(name), kHost); }

  // The tensor itself if it is on `device`, or else a copy.
  Tensor To(const Tensor& tensor, Device device);

  // Builds the net and runs it once. `device` overrides the saved device options.
  void RunNetOnce(const NetDef& net, std::optional<Device> device = std::nullopt);

  // Activated for the calling thread.
  DeviceContext& context(Device device);

  // Waits for all devices.
  void Synchronize();

 private:
  int threads_;
  Workspace* parent_ = nullptr;
  std::vector<std::unique_ptr<DeviceContext>> contexts_;  // only in the root
  std::unordered_map<std::string, Blob> blobs_;
};

}  // namespace doppio
