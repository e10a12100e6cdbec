#include "doppio/core/workspace.h"

#include "doppio/core/devices.h"
#include "doppio/core/net.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {

namespace fs = std::filesystem;

Workspace::~Workspace() {
  for (Workspace* child : children_) child->parent_ = nullptr;
  if (parent_ != nullptr) parent_->children_.erase(among_siblings_);
}

std::unique_ptr<Workspace> Workspace::NewChild() {
  auto child = std::make_unique<Workspace>(threads_, root_);
  child->parent_ = this;
  child->among_siblings_ = children_.insert(children_.end(), child.get());
  return child;
}

std::unique_ptr<Workspace> Workspace::NewScope(Bindings bindings) {
  std::unique_ptr<Workspace> scope = NewChild();
  scope->bindings_ = std::move(bindings);
  return scope;
}

Blob* Workspace::FindBlob(const std::string& name) {
  if (const auto found = blobs_.find(name); found != blobs_.end()) return &found->second;
  if (!bindings_) return parent_ != nullptr ? parent_->FindBlob(name) : nullptr;
  const auto bound = bindings_->find(name);
  return bound != bindings_->end() ? &parent_->FindOrCreateBlob(bound->second) : nullptr;
}

Blob& Workspace::FindOrCreateBlob(const std::string& name) {
  Blob* blob = FindBlob(name);
  return blob != nullptr ? *blob : blobs_[name];
}

void Workspace::ClearInChildren(const std::string& name) {
  for (Workspace* child : children_) {
    if (const auto found = child->blobs_.find(name); found != child->blobs_.end()) found->second.Clear();
    child->ClearInChildren(name);
  }
}

void Workspace::Alias(const std::string& name, const std::string& alias) {
  Get(name);
  FindOrCreateBlob(alias).Join(*FindBlob(name));
}

std::vector<std::string> Workspace::BlobNames() const {
  std::vector<std::string> names;
  if (bindings_) {
    for (const auto& [inner, outer] : *bindings_) names.push_back(inner);
  } else if (parent_ != nullptr) {
    names = parent_->BlobNames();
  }
  for (const auto& [name, blob] : blobs_) {
    if (!blob.empty()) names.push_back(name);
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

const Tensor& Workspace::Get(const std::string& name) {
  const Blob* blob = FindBlob(name);
  Enforce(blob != nullptr && !blob->empty(), "there is no blob {}", Quoted{name});
  Enforce(blob->Get<OptimisedAway>() == nullptr,
          "the compiled net did not keep the blob {}; name it among the outputs", Quoted{name});
  Enforce(blob->tensor() != nullptr, "the blob {} is not a tensor", Quoted{name});
  return *blob->tensor();
}

Tensor Workspace::To(const Tensor& tensor, Device device) {
  DeviceContext& target = context(device);
  if (tensor.device() == target.device() || tensor.dtype() == kString) return tensor;
  Tensor copy(tensor.type(), target);
  if (!device.is_cpu() && !tensor.device().is_cpu()) target.Synchronize();  // the allocation is queued too
  DeviceContext& queue = tensor.device().is_cpu() ? target : context(tensor.device());
  queue.Copy(copy.mutable_raw_data(), tensor.raw_data(), tensor.type().bytes());
  if (&queue != &target) queue.Synchronize();
  return copy;
}

void Workspace::RunNetOnce(const NetDef& net, std::optional<Device> device) {
  Net(net, *this, {device}).Run();
}

void Workspace::RunNetOnce(NetDef&& net, std::optional<Device> device) {
  Net::RunOnce(std::move(net), *this, {device});
}

fs::path Workspace::Reach(const fs::path& path, bool from_root) const {
  const fs::path root = fs::canonical(root_);
  // Links are resolved only up to the first missing part, so no ".." may be left to lead back from there.
  const fs::path named = from_root ? root / path.relative_path() : fs::absolute(path);
  fs::path reached = fs::weakly_canonical(named.lexically_normal());
  const fs::path inside = reached.lexically_relative(root);
  Enforce(!inside.empty() && *inside.begin() != "..",
          "{} is outside {}, the only folder that nets may reach; --root names another",
          Quoted{path.string()}, Quoted{root.string()});
  return reached;
}

DeviceContext& Workspace::context(Device device) {
  if (parent_ != nullptr) return parent_->context(device);
  device = device.is_cpu() ? kHost : Device(device.type(), std::max<c10::DeviceIndex>(device.index(), 0));
  auto found = std::find_if(contexts_.begin(), contexts_.end(),
                            [&](const auto& held) { return held->device() == device; });
  if (found == contexts_.end()) found = contexts_.insert(found, NewContext(device, threads_));
  (*found)->Activate();
  return **found;
}

void Workspace::Synchronize() {
  if (parent_ != nullptr) return parent_->Synchronize();
  for (const auto& context : contexts_) context->Synchronize();
}

void Workspace::ReleaseMemory() {
  if (parent_ != nullptr) return parent_->ReleaseMemory();
  for (const auto& context : contexts_) context->ReleaseMemory();
}

}  // namespace doppio
