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

Constant::Constant(TensorType type, Device device, Tensor tensor, std::vector<Ptr> sources, Make make)
    : type_(std::move(type)),
      device_(device),
      sources_(std::move(sources)),
      make_(std::move(make)),
      tensor_(std::move(tensor)) {
  static std::atomic<int64_t> last_id = 0;
  id_ = ++last_id;
}

// The outermost destructor lets go of all sources in turn, as a long chain of them would overflow the stack.
Constant::~Constant() {
  thread_local std::vector<Ptr>* pending = nullptr;
  if (pending != nullptr) {
    std::ranges::move(sources_, std::back_inserter(*pending));
    return;
  }
  for (pending = &sources_; !sources_.empty();) {
    const Ptr last = std::move(sources_.back());
    sources_.pop_back();
  }
  pending = nullptr;
}

std::string Constant::NamesOf(ArrayRef<Ptr> constants) {
  std::string names;
  for (const Ptr& constant : constants) names += fmt::format("{} ", constant->id_);
  return names;
}

// While the constant holds the storage, nothing writes to it and no other gets its address.
Constant::Ptr Constant::Of(const Tensor& tensor) {
  return Shared<Constant>(fmt::format("{} at {}", KeyOf(tensor.type()), tensor.raw_data()),
                          [&] { return Constant(tensor.type(), tensor.device(), tensor); });
}

Constant::Ptr Constant::Like(const Tensor& tensor) {
  std::string key = KeyOf(tensor.type()) + " of ";
  key.append(static_cast<const char*>(tensor.raw_data()), tensor.type().bytes());
  return Shared<Constant>(key, [&] { return Constant(tensor.type(), kHost, tensor); });
}

Constant::Ptr Constant::Derive(std::vector<Ptr> sources, const std::string& recipe, TensorType type,
                               Device device, Make make) {
  return Shared<Constant>(fmt::format("{}on {}, {}", NamesOf(sources), device.str(), recipe), [&] {
    return Constant(std::move(type), device, {}, std::move(sources), std::move(make));
  });
}

Constant::Ptr Constant::On(Device device, const Ptr& constant) {
  if (constant->device_ == device) return constant;
  return Derive({constant}, "copied", constant->type_, device,
                [](ArrayRef<Tensor> sources, Workspace& /*workspace*/) { return sources[0]; });
}

Tensor Constant::Kept() const {
  const std::lock_guard lock(mutex_);
  return tensor_;
}

const Tensor& Constant::Store(Tensor tensor, Workspace& workspace) const {
  workspace.Synchronize();  // other threads have other queues
  const std::lock_guard lock(mutex_);
  if (!tensor_.defined()) tensor_ = std::move(tensor);
  return tensor_;
}

// Makes what is missing, sources first, and drops each once its readers are done.
Tensor Constant::Compute(Workspace& workspace) const {
  constexpr int64_t kAlwaysKept = 16 << 10;  // bytes
  struct Slot {
    Tensor tensor;
    int readers = 0;
  };
  std::unordered_map<const Constant*, Slot> slots = {{this, {Kept(), 1}}};
  std::vector<const Constant*> order;
  for (std::vector<std::pair<const Constant*, size_t>> path = {{this, 0}}; !path.empty();) {
    const auto [constant, next] = path.back();
    const bool is_missing = !slots[constant].tensor.defined();
    if (!is_missing || next == constant->sources_.size()) {
      if (is_missing) order.push_back(constant);
      path.pop_back();
      continue;
    }
    const Constant* source = constant->sources_[path.back().second++].get();
    if (slots[source].readers++ > 0) continue;
    slots[source].tensor = source->Kept();
    path.emplace_back(source, 0);
  }
  for (const Constant* constant : order) {
    SmallVector<Tensor, 4> sources;
    for (const Ptr& source : constant->sources_) {
      Slot& slot = slots[source.get()];
      sources.push_back(--slot.readers > 0 ? slot.tensor : std::exchange(slot.tensor, {}));
    }
    const Tensor tensor = workspace.To(constant->make_(sources, workspace), constant->device_);
    slots[constant].tensor =
        constant->type_.bytes() <= kAlwaysKept ? constant->Store(tensor, workspace) : tensor;
  }
  return slots[this].tensor;
}

const Tensor& Constant::Keep(Workspace& workspace) const {
  const std::lock_guard lock(keeping_);
  return Kept().defined() ? tensor_ : Store(Compute(workspace), workspace);
}

}  // namespace doppio
