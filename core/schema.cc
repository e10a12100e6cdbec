#include "doppio/core/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "doppio/core/arguments.h"
#include "doppio/core/spelling.h"
#include "doppio/proto/netdef.pb.h"

namespace doppio {
namespace {

// Tuning hints, and what Caffe2's model helpers attach to every operator whether it reads it or not.
constexpr auto kHarmlessArguments = std::to_array<std::string_view>({"algo",
                                                                     "allow_broadcast_fastpath",
                                                                     "convolution_transform_strategy",
                                                                     "cudnn_exhaustive_search",
                                                                     "cudnn_state",
                                                                     "deterministic",
                                                                     "enable_tensor_core",
                                                                     "exhaustive_search",
                                                                     "float16_compute",
                                                                     "force_algo",
                                                                     "force_algo_dgrad",
                                                                     "force_algo_fwd",
                                                                     "force_algo_wgrad",
                                                                     "init_params",
                                                                     "is_test",
                                                                     "net_pos",
                                                                     "order",
                                                                     "shared_buffer",
                                                                     "use_cudnn",
                                                                     "ws_nbytes_limit"});

std::map<std::string, OperatorSchema, std::less<>>& Schemas() {
  static std::map<std::string, OperatorSchema, std::less<>> schemas;
  return schemas;
}

template <class List, class Value>
bool Contains(const List& list, const Value& value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

void VerifyCount(const std::vector<std::string_view>& names, int count, std::string_view what) {
  const auto required =
      std::count_if(names.begin(), names.end(), [](auto name) { return !name.starts_with('['); });
  const bool open = std::ranges::any_of(names, [](auto name) { return name.ends_with("..."); });
  if (count >= required && (open || count <= names.size())) return;
  Fail("it has {} {}{}, but takes ({})", count, what, count == 1 ? "" : "s",
       fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace

OperatorSchema& OperatorSchema::Declare(std::string_view type) {
  auto& [name, schema] = *Schemas().try_emplace(std::string(type)).first;
  schema.type_ = schema.runs_as_ = name;
  return schema;
}

const OperatorSchema* OperatorSchema::Find(const std::string& type) {
  const auto found = Schemas().find(type);
  return found != Schemas().end() ? &found->second : nullptr;
}

const OperatorSchema& OperatorSchema::Get(const std::string& type) {
  const OperatorSchema* schema = Find(type);
  if (schema == nullptr) Fail("there is no operator {}{}", Quoted{type}, DidYouMean(type, Types()));
  return *schema;
}

std::vector<std::string> OperatorSchema::Types() {
  std::vector<std::string> types;
  for (const auto& [type, schema] : Schemas()) types.push_back(type);
  return types;
}

OperatorSchema& OperatorSchema::Doc(std::string_view text) {
  doc_ = text;
  return *this;
}

OperatorSchema& OperatorSchema::Inputs(Names names) {
  inputs_ = names;
  return *this;
}

OperatorSchema& OperatorSchema::Outputs(Names names) {
  outputs_ = names;
  return *this;
}

OperatorSchema& OperatorSchema::Arg(std::string_view name, std::string_view text) {
  arguments_.emplace_back(name, text);
  return *this;
}

OperatorSchema& OperatorSchema::NetArg(std::string_view name, std::string_view text) {
  net_arguments_.push_back(name);
  return Arg(name, text);
}

OperatorSchema& OperatorSchema::Ignores(Names names) {
  ignored_.insert(ignored_.end(), names);
  return *this;
}

OperatorSchema& OperatorSchema::RunsNetsInTurn() {
  runs_nets_in_turn_ = true;
  return *this;
}

OperatorSchema& OperatorSchema::ProvidesInside(BlobLister list, std::string_view flag) {
  shared_scope_flag_ = flag;
  provided_inside_ = list;
  return *this;
}

OperatorSchema& OperatorSchema::BindsInside(Bindings (*list)(const Arguments&)) {
  bindings_inside_ = list;
  return *this;
}

OperatorSchema& OperatorSchema::MakesUnlistedBlobs(std::string_view flag) {
  unlisted_blobs_flag_ = flag;
  return *this;
}

OperatorSchema& OperatorSchema::Extends(std::string_view type) {
  const std::string_view own_type = type_;
  *this = Get(std::string(type));
  base_ = type_;
  type_ = runs_as_ = own_type;
  return *this;
}

OperatorSchema& OperatorSchema::RunsAs(std::string_view type) {
  Extends(type);
  runs_as_ = base_;
  return *this;
}

OperatorSchema& OperatorSchema::With(void (*common)(OperatorSchema&)) {
  common(*this);
  return *this;
}

OperatorSchema& OperatorSchema::InPlace(int input, int output) {
  in_place_.emplace_back(input, output);
  return *this;
}

OperatorSchema& OperatorSchema::View() {
  is_view_ = true;
  return *this;
}

OperatorSchema& OperatorSchema::HostInput(int input, std::string_view flag) {
  host_inputs_.emplace_back(input, flag);
  return *this;
}

OperatorSchema& OperatorSchema::InspectedInput(int input) {
  inspected_inputs_.push_back(input);
  return *this;
}

OperatorSchema& OperatorSchema::HostOutput(int output) {
  host_outputs_.push_back(output);
  return *this;
}

OperatorSchema& OperatorSchema::PackedInput(int input) {
  packed_inputs_.push_back(input);
  return *this;
}

OperatorSchema& OperatorSchema::BoundsRows() {
  bounds_rows_ = true;
  return *this;
}

OperatorSchema& OperatorSchema::ChecksIndices(int input) {
  checked_input_ = input;
  return *this;
}

OperatorSchema& OperatorSchema::TakesQuantized() {
  takes_quantized_ = true;
  return *this;
}

OperatorSchema& OperatorSchema::Impure() {
  is_impure_ = true;
  return *this;
}

OperatorSchema& OperatorSchema::Measures() {
  measures_ = true;
  return HostOutput(0);
}

bool OperatorSchema::Declares(std::string_view argument) const {
  return std::any_of(arguments_.begin(), arguments_.end(),
                     [&](const auto& entry) { return entry.first == argument; });
}

bool OperatorSchema::AllowsInPlace(int input, int output) const {
  return Contains(in_place_, std::pair(input, output));
}

bool OperatorSchema::IsHostInput(int input, const Arguments& arguments) const {
  return std::any_of(host_inputs_.begin(), host_inputs_.end(), [&](const auto& entry) {
    return entry.first == input && (entry.second.empty() || arguments.Flag(entry.second));
  });
}

std::vector<std::string> OperatorSchema::ProvidedInside(const Arguments& arguments) const {
  return provided_inside_ != nullptr ? provided_inside_(arguments) : std::vector<std::string>();
}

OperatorSchema::Bindings OperatorSchema::BindingsInside(const Arguments& arguments) const {
  return bindings_inside_ != nullptr ? bindings_inside_(arguments) : Bindings();
}

bool OperatorSchema::HasOwnScope(const Arguments& arguments) const {
  return provided_inside_ != nullptr && (shared_scope_flag_.empty() || !arguments.Flag(shared_scope_flag_));
}

bool OperatorSchema::MakesUnlistedBlobs(const Arguments& arguments) const {
  return !unlisted_blobs_flag_.empty() && arguments.Flag(unlisted_blobs_flag_);
}

bool OperatorSchema::IsInspectedInput(int input) const { return Contains(inspected_inputs_, input); }
bool OperatorSchema::IsHostOutput(int output) const { return Contains(host_outputs_, output); }
bool OperatorSchema::IsPackedInput(int input) const { return Contains(packed_inputs_, input); }

void OperatorSchema::Verify(const OperatorDef& def) const {
  VerifyCount(inputs_, def.input_size(), "input");
  VerifyCount(outputs_, def.output_size(), "output");
  for (const Argument& argument : def.arg()) {
    const std::string& given = argument.name();
    if (Declares(given) || Contains(ignored_, given) || Contains(kHarmlessArguments, given)) continue;
    std::vector<std::string> known;
    for (const auto& [name, text] : arguments_) known.emplace_back(name);
    Warn(fmt::format("{} has no argument {}, so it has no effect{}", type_, Quoted{given},
                     DidYouMean(given, known)));
  }
}

std::string_view OperatorSchema::Summary() const {
  const size_t end = doc_.find(". ");
  return end == std::string_view::npos ? doc_ : doc_.substr(0, end + 1);
}

std::string OperatorSchema::Signature() const {
  return fmt::format("{}({}){}{}", type_, fmt::join(inputs_, ", "), outputs_.empty() ? "" : " -> ",
                     fmt::join(outputs_, ", "));
}

}  // namespace doppio
