#include "doppio/core/net.h"

#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

Placement PlacementOf(const auto& def, const Placement& outer) {
  return def.has_device_option() ? outer.Under(def.device_option()) : outer;
}

}  // namespace

Net::Net(const NetDef& def, Workspace& workspace, const Placement& placement) : Executor(workspace) {
  const Placement of_net = PlacementOf(def, placement);
  for (const OperatorDef& op : def.op()) Add(op, of_net);
}

void Net::RunOnce(NetDef def, Workspace& workspace, const Placement& placement) {
  Net net(workspace);
  for (OperatorDef& op : *def.mutable_op()) {
    net.Add(OperatorDef(std::move(op)), PlacementOf(def, placement));
    net.Queue(net.entries_.size() - 1, net.entries_.size());
    net.entries_.back().step.reset();
  }
  workspace.Synchronize();
}

void Net::Add(const OperatorDef& op, const Placement& of_net) {
  Entry entry{{static_cast<int>(entries_.size()), op}, {op.output().begin(), op.output().end()}};
  Within([&] { return entry.activity.Describe(); },
         [&] {
           const Placement of_op = PlacementOf(op, of_net);
           if (!of_op.forced && !of_op.device().is_cpu()) {
             Within([] { return "it was saved for a GPU, which --device cpu would override"; },
                    [&] { workspace_.context(of_op.device()); });
           }
           entry.step = CreateStep(op, workspace_, of_op);
           entry.activity.device = entry.step->device();
           entry.activity.fell_back_to_host = entry.step->device().type() != of_op.device().type();
         });
  entries_.push_back(std::move(entry));
}

void Net::Queue(size_t begin, size_t end) {
  Observer* observer = workspace_.observer();
  for (size_t index = begin; index < end; ++index) {
    const Entry& entry = entries_[index];
    if (observer != nullptr) observer->Begin(entry.activity);
    Within([&] { return entry.activity.Describe(); }, [&] { entry.step->Run(); });
    if (observer == nullptr) continue;
    if (observer->wants_results()) ShowResults(entry, *observer);
    observer->End(entry.activity);
  }
}

void Net::ShowResults(const Entry& entry, Observer& observer) {
  for (const std::string& name : entry.outputs) {
    const Blob* blob = workspace_.FindBlob(name);
    if (const Tensor* tensor = blob != nullptr ? blob->tensor() : nullptr)
      observer.See(entry.activity.index, name, workspace_.To(*tensor, kHost));
  }
}

}  // namespace doppio
