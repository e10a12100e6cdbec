#include "doppio/core/constant.h"

#include <atomic>
#include <unordered_map>

#include "doppio/core/workspace.h"

namespace doppio {
namespace {

struct Entry;

struct Registry {
  std::mutex mutex;
  std::unordered_map<std::string, std::weak_ptr<Entry>> entries;
};

// Never destroyed, as a net may be a global too.
Registry& TheRegistry() {
  static Registry& registry = *new Registry;
  return registry;
}

struct Entry {
  std::string key;
  std::mutex making;
  std::shared_ptr<const void> value;

  ~Entry() {
    Registry& registry = TheRegistry();
    const std::lock_guard lock(registry.mutex);
    const auto found = registry.entries.find(key);
    if (found != registry.entries.end() && found->second.expired()) registry.entries.erase(found);
  }
};

std::shared_ptr<Entry> EntryFor(const std::string& key) {
  Registry& registry = TheRegistry();
  std::shared_ptr<Entry> entry;
  const std::lock_guard lock(registry.mutex);
  std::weak_ptr<Entry>& slot = registry.entries[key];
  if (entry = slot.lock(); entry == nullptr) {
    slot = entry = std::make_shared<Entry>();
    entry->key = key;
  }
  return entry;
}

std::string KeyOf(const TensorType& type) {
  return fmt::format("{} {} {}", type, type.quantization.scale, type.quantization.zero_point);
}

}  // namespace

std::shared_ptr<const void> SharedErased(const std::string& key,
                                         c10::function_ref<std::shared_ptr<const void>()> make) {
  const std::shared_ptr<Entry> entry = EntryFor(key);
  const std::lock_guard lock(entry->making);
  if (entry->value == nullptr) entry->value = make();
  return {entry, entry->value.get()};
}

Constant::Constant(TensorType type, Device device, Tensor tensor, Make make)
    : type_(std::move(type)), device_(device), tensor_(std::move(tensor)), make_(std::move(make)) {
  static std::atomic<int64_t> last_id = 0;
  id_ = ++last_id;
}

// While the constant holds the storage, nothing writes to it and no other gets its address.
Constant::Ptr Constant::Of(const Tensor& tensor) {
  return Shared<Constant>(fmt::format("{} at {}", KeyOf(tensor.type()), tensor.raw_data()),
                          [&] { return Constant(tensor.type(), tensor.device(), tensor, nullptr); });
}

Constant::Ptr Constant::Like(const Tensor& tensor) {
  std::string key = KeyOf(tensor.type()) + " of ";
  key.append(static_cast<const char*>(tensor.raw_data()), tensor.type().bytes());
  return Shared<Constant>(key, [&] { return Constant(tensor.type(), kHost, tensor, nullptr); });
}

Constant::Ptr Constant::Derive(const std::string& key, TensorType type, Device device, Make make) {
  return Shared<Constant>(fmt::format("on {}, {}", device.str(), key),
                          [&] { return Constant(std::move(type), device, {}, std::move(make)); });
}

Constant::Ptr Constant::On(Device device, const Ptr& constant) {
  if (constant->device_ == device) return constant;
  return Derive(fmt::format("{} copied", constant->id_), constant->type_, device,
                [=](Workspace& workspace) { return constant->Compute(workspace); });
}

Tensor Constant::Compute(Workspace& workspace) const {
  const std::lock_guard lock(mutex_);
  return tensor_.defined() ? tensor_ : workspace.To(make_(workspace), device_);
}

const Tensor& Constant::Keep(Workspace& workspace) const {
  const std::lock_guard lock(mutex_);
  if (!tensor_.defined()) {
    Tensor tensor = workspace.To(make_(workspace), device_);
    workspace.Synchronize();  // other threads have other queues
    tensor_ = std::move(tensor);
  }
  return tensor_;
}

}  // namespace doppio
