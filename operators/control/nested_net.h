#pragma once

#include "doppio/core/net.h"
#include "doppio/core/operator.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {

// A net in one of an operator's arguments, whose name goes in front of its errors. It may be absent.
class NestedNet {
 public:
  NestedNet(const Arguments& args, const char* name, Workspace& workspace, const Placement& placement)
      : name_(name) {
    const auto def = args.Net(name);
    if (def == nullptr) return;
    Within([&] { return name_; },
           [&] {
             net_ = placement.build_nested ? placement.build_nested(*def, workspace, placement)
                                           : std::make_unique<Net>(*def, workspace, placement);
           });
  }

  void Require() const { Enforce(net_ != nullptr, "it needs the argument {}", name_); }

  void Queue() {
    if (net_) Within([&] { return name_; }, [&] { net_->Queue(); });
  }

 private:
  const char* name_;
  std::unique_ptr<Executor> net_;
};

// The value of a blob that holds a single one of these types. It waits for the device.
template <class... Ts>
int64_t FetchScalar(Workspace& workspace, const std::string& name, TypeList<Ts...> types) {
  const Tensor tensor = workspace.Fetch(name);
  const Input input{tensor.type(), name};
  input.ExpectType(types);
  input.ExpectCount(1);
  int64_t value = 0;
  Dispatch(types, tensor.dtype(), [&]<class T>() { value = *tensor.data<T>(); });
  return value;
}

// Between tensors that are on one device. `to` must not be shared.
inline void CopyBytes(Workspace& workspace, const Tensor& from, int64_t from_byte, Tensor& to,
                      int64_t to_byte, int64_t bytes) {
  workspace.context(to.device())
      .Copy(static_cast<char*>(to.mutable_raw_data()) + to_byte,
            static_cast<const char*>(from.raw_data()) + from_byte, bytes);
}

}  // namespace doppio
