#include "doppio/core/net.h"

#include <fmt/format.h>

#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

Placement PlacementOf(const auto& def, const Placement& outer) {
  return def.has_device_option() ? outer.Under(def.device_option()) : outer;
}

}  // namespace

Net::Net(const NetDef& def, Workspace& workspace, const Placement& placement) : workspace_(workspace) {
  for (const OperatorDef& op : def.op()) Add(op, PlacementOf(def, placement));
}

void Net::RunOnce(NetDef def, Workspace& workspace, const Placement& placement) {
  Net net(workspace);
  for (OperatorDef& op : *def.mutable_op()) {
    net.Add(OperatorDef(std::move(op)), PlacementOf(def, placement));
    net.Queue(net.entries_.size() - 1);
    net.entries_.back().step.reset();
  }
  workspace.Synchronize();
}

void Net::Add(const OperatorDef& op, const Placement& of_net) {
  const std::string blobs = fmt::format("{}{}-> {}", fmt::join(op.input(), ", "),
                                        op.input().empty() ? "" : " ", fmt::join(op.output(), ", "));
  Entry& entry = entries_.emplace_back(Entry{Printable(op.type()), Printable(blobs)});
  Within([&] { return Describe(entries_.size() - 1); },
         [&] {
           const Placement of_op = PlacementOf(op, of_net);
           if (!of_op.forced && !of_op.device().is_cpu()) {
             Within([] { return "it was saved for a GPU, which --device cpu would override"; },
                    [&] { workspace_.context(of_op.device()); });
           }
           entry.step = CreateStep(op, workspace_, of_op);
           entry.fell_back_to_host = entry.step->device().type() != of_op.device().type();
         });
}

void Net::Run() {
  Queue();
  workspace_.Synchronize();
}

void Net::Queue() {
  for (size_t index = 0; index < entries_.size(); ++index) Queue(index);
}

void Net::Queue(size_t index) {
  Within([&] { return Describe(index); }, [&] { entries_[index].step->Run(); });
}

std::string Net::Describe(size_t index) const {
  return fmt::format("operator {}, {} ({})", index, entries_[index].type, entries_[index].blobs);
}

}  // namespace doppio
