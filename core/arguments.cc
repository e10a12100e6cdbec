#include "doppio/core/arguments.h"

#include <fmt/format.h>

#include <cmath>

#include "doppio/core/schema.h"
#include "doppio/core/serialization.h"
#include "doppio/core/spelling.h"
#include "doppio/core/tensor_proto.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

bool HoldsNothing(const Argument& argument) {
  Argument name_only;
  name_only.set_name(argument.name());
  return argument.ByteSizeLong() == name_only.ByteSizeLong();
}

[[noreturn]] void Refuse(std::string_view name, std::string_view kind) {
  Fail("the argument {} must be {}", Quoted{name}, kind);
}

}  // namespace

Arguments::Arguments(const OperatorDef& def) : def_(def), schema_(OperatorSchema::Get(def.type())) {}

const std::string& Arguments::type() const { return def_.type(); }
int Arguments::inputs() const { return def_.input_size(); }
int Arguments::outputs() const { return def_.output_size(); }

const Argument* Arguments::Find(std::string_view name) const {
  Enforce(schema_.Declares(name), "the argument {} is read, but the schema does not declare it",
          Quoted{name});
  const Argument* found = nullptr;
  for (const Argument& argument : def_.arg()) {
    if (argument.name() != name) continue;
    Enforce(found == nullptr || found->SerializeAsString() == argument.SerializeAsString(),
            "the argument {} is given twice, with different values", Quoted{name});
    found = &argument;
  }
  return found;
}

bool Arguments::HoldsInteger(std::string_view name) const { return Has(name) && Find(name)->has_i(); }
bool Arguments::HoldsString(std::string_view name) const { return Has(name) && Find(name)->has_s(); }

int64_t Arguments::Int(std::string_view name, int64_t otherwise) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return otherwise;
  if (argument->has_i()) return argument->i();
  const float value = argument->f();
  if (!argument->has_f() || std::trunc(value) != value || std::abs(value) >= 0x1p63F)
    Refuse(name, "an integer");
  return static_cast<int64_t>(value);
}

int64_t Arguments::Positive(std::string_view name, int64_t otherwise) const {
  const int64_t value = Int(name, otherwise);
  if (value <= 0) Refuse(name, fmt::format("positive, not {}", value));
  return value;
}

double Arguments::Float(std::string_view name, double otherwise) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return otherwise;
  if (!argument->has_f() && !argument->has_i()) Refuse(name, "a number");
  return argument->has_f() ? argument->f() : static_cast<double>(argument->i());
}

std::string Arguments::String(std::string_view name, std::string_view otherwise) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return std::string(otherwise);
  if (!argument->has_s()) Refuse(name, "a string");
  return argument->s();
}

int Arguments::Choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string value = String(name, *choices.begin());
  for (const std::string_view& choice : choices) {
    if (UpperCase(value) == UpperCase(std::string(choice)))
      return static_cast<int>(&choice - choices.begin());
  }
  Refuse(name, fmt::format("{} or {}, not {}", fmt::join(choices.begin(), choices.end() - 1, ", "),
                           choices.end()[-1], Quoted{value}));
}

Dims Arguments::Ints(std::string_view name) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return {};
  if (argument->has_i()) return {argument->i()};
  if (argument->ints().empty() && !HoldsNothing(*argument)) Refuse(name, "a list of integers");
  return {argument->ints().begin(), argument->ints().end()};
}

ArrayRef<float> Arguments::Floats(std::string_view name) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return {};
  if (argument->floats().empty() && !HoldsNothing(*argument)) Refuse(name, "a list of floats");
  return {argument->floats().data(), static_cast<size_t>(argument->floats_size())};
}

std::vector<std::string> Arguments::Strings(std::string_view name) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return {};
  if (argument->has_s()) return {argument->s()};
  if (argument->strings().empty() && !HoldsNothing(*argument)) Refuse(name, "a list of strings");
  return {argument->strings().begin(), argument->strings().end()};
}

std::shared_ptr<const NetDef> Arguments::Net(std::string_view name) const {
  const Argument* argument = Find(name);
  if (argument == nullptr) return nullptr;
  if (argument->has_n()) return {std::shared_ptr<void>(), &argument->n()};
  if (!argument->has_s()) Refuse(name, "a net");
  return Within([&] { return name; }, [&] { return std::make_shared<NetDef>(ParseNetText(argument->s())); });
}

ScalarType Arguments::Type(std::string_view name, ScalarType otherwise) const {
  if (!Has(name)) return otherwise;
  if (!HoldsString(name)) return ScalarTypeOf(Int(name, 0));
  TensorProto::DataType type{};
  if (!TensorProto::DataType_Parse(UpperCase(String(name, "")), &type))
    Refuse(name, "the name of a data type");
  return ScalarTypeOf(type);
}

bool Arguments::ChannelsLast() const { return Choice("order", {"NCHW", "NHWC"}) == 1; }

std::optional<uint32_t> Arguments::RandomSeed() const {
  const DeviceOption& option = def_.device_option();
  return option.has_random_seed() ? std::optional(option.random_seed()) : std::nullopt;
}

}  // namespace doppio
