#pragma once

#include <filesystem>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/core/blob.h"
#include "doppio/core/tensor.h"

namespace doppio {

class NetDef;
class Observer;

// Named blobs, and the contexts of the devices that they are on. A workspace and its children serve one
// thread at a time.
class Workspace {
 public:
  using Bindings = std::unordered_map<std::string, std::string>;

  // CPU operators may use that many threads; 0 means all. File operators reach only what is below `root`.
  explicit Workspace(int threads = 0, std::filesystem::path root = ".")
      : threads_(threads), root_(std::move(root)) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  // A child reads and writes the blobs that its parent has, and keeps new ones to itself. It must not outlive
  // the parent.
  std::unique_ptr<Workspace> NewChild();

  // A child that has only some of the parent's blobs, under names of its own: from those to the parent's.
  std::unique_ptr<Workspace> NewScope(Bindings bindings);

  // Null if neither this workspace nor an ancestor has the blob.
  Blob* FindBlob(const std::string& name);
  Blob& FindOrCreateBlob(const std::string& name);

  // It hides an ancestor's blob of that name.
  Blob& CreateLocalBlob(const std::string& name) { return blobs_[name]; }

  // Empties the blobs of that name that its children, and theirs, keep to themselves.
  void ClearInChildren(const std::string& name);

  // Sorted, with the ancestors' blobs.
  std::vector<std::string> BlobNames() const;

  void Feed(const std::string& name, Tensor tensor) { FindOrCreateBlob(name).Set(std::move(tensor)); }

  // From now on, what is fed to one of the two shows in the other, until either changes its type or size.
  void Alias(const std::string& name, const std::string& alias);

  // The tensor where it is, and on the host.
  const Tensor& Get(const std::string& name);
  Tensor Fetch(const std::string& name) { return To(Get(name), kHost); }

  // The tensor itself if it is on `device` or holds strings, or else a copy.
  Tensor To(const Tensor& tensor, Device device);

  // Builds the net and runs it once. `device` overrides the saved device options. A net that is given up is
  // freed operator by operator, so that an init net's weights are not held twice.
  void RunNetOnce(const NetDef& net, std::optional<Device> device = std::nullopt);
  void RunNetOnce(NetDef&& net, std::optional<Device> device = std::nullopt);

  // The true path of a file that a net names, from the root or else as it stands. Fails outside the root.
  std::filesystem::path Reach(const std::filesystem::path& path, bool from_root) const;
  void set_root(std::filesystem::path root) { root_ = std::move(root); }

  // Activated for the calling thread.
  DeviceContext& context(Device device);

  // Waits for all devices.
  void Synchronize();

  // Frees what the devices hold between runs, apart from blobs.
  void ReleaseMemory();

  // It watches the children too. May be null.
  void set_observer(Observer* observer) { observer_ = observer; }
  Observer* observer() const {
    return observer_ != nullptr || parent_ == nullptr ? observer_ : parent_->observer();
  }

 private:
  int threads_;
  std::filesystem::path root_;
  Workspace* parent_ = nullptr;
  std::list<Workspace*> children_;
  std::list<Workspace*>::iterator among_siblings_;
  Observer* observer_ = nullptr;
  std::optional<Bindings> bindings_;                      // of a scope
  std::vector<std::unique_ptr<DeviceContext>> contexts_;  // only where there is no parent
  std::unordered_map<std::string, Blob> blobs_;
};

}  // namespace doppio
