#include "doppio/core/operator.h"

#include <c10/util/Registry.h>

#include <sstream>

#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

using Registry = c10::Registry<std::string, std::unique_ptr<OperatorBase>, const Arguments&>;

Registry& RegistryOf(DeviceType device) {
  static Registry cpu(/*warning=*/false);
  static Registry cuda(/*warning=*/false);
  return device == DeviceType::CUDA ? cuda : cpu;
}

std::string Key(const std::string& type, const std::string& engine) { return type + "/" + engine; }

}  // namespace

void RegisterOperator(DeviceType device, const std::string& type, const std::string& engine, Engine use,
                      OperatorFactory factory) {
  RegistryOf(device).Register(Key(type, engine), factory);
  if (use == Engine::kPreferred) RegistryOf(device).Register(Key(type, ""), factory, c10::REGISTRY_PREFERRED);
}

std::unique_ptr<OperatorBase> CreateOperator(const OperatorDef& def, DeviceType device) {
  const OperatorSchema& schema = OperatorSchema::Get(def.type());
  schema.Verify(def);
  const std::string type(schema.runs_as());
  const Arguments arguments(def);
  std::istringstream wishes(def.engine());
  for (std::string engine; std::getline(wishes, engine, ',');) {
    if (auto op = RegistryOf(device).Create(Key(type, engine), arguments)) return op;
  }
  return RegistryOf(device).Create(Key(type, ""), arguments);
}

}  // namespace doppio
