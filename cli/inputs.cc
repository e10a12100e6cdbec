#include "doppio/cli/inputs.h"

#include <charconv>
#include <map>
#include <set>
#include <sstream>

#include "doppio/core/files.h"
#include "doppio/core/net_audit.h"
#include "doppio/core/spelling.h"

namespace doppio::cli {
namespace {

constexpr const char* kInfo = "im_info";

// What the options leave open, the image's first reader decides.
ImageOptions OptionsFor(const std::string& name, const NetDef& net, ImageOptions options) {
  const auto reader = std::ranges::find_if(
      net.op(), [&](const OperatorDef& op) { return std::ranges::count(op.input(), name) > 0; });
  if (reader == net.op().end()) return options;
  if (options.channels.empty() && reader->type().starts_with("PackedInt8BGRA")) options.channels = "bgra";
  const auto says_last = [](const Argument& argument) {
    return argument.name() == "order" && UpperCase(argument.s()) == "NHWC";
  };
  if (!options.channels_last &&
      (reader->type() == "NHWC2NCHW" || std::ranges::any_of(reader->arg(), says_last)))
    options.channels_last = true;
  return options;
}

// Whether a fill gives one element, which is 0.
bool FillsSingleZero(const OperatorDef& op) {
  const auto says_otherwise = [](const Argument& argument) {
    if (argument.name() == "shape") return std::ranges::count(argument.ints(), 1) != argument.ints_size();
    return argument.name().starts_with("value") &&
           (argument.f() != 0 || argument.i() != 0 ||
            std::ranges::count(argument.floats(), 0) != argument.floats_size() || !argument.ints().empty());
  };
  return (op.type() == "ConstantFill" || op.type() == "GivenTensorFill") && op.input().empty() &&
         std::ranges::none_of(op.arg(), says_otherwise);
}

template <class... Ts>
ScalarType TypeCalled(std::string_view name, TypeList<Ts...> /*types*/) {
  for (const ScalarType type : {kTypeOf<Ts>...}) {
    if (TypeName(type) == name) return type;
  }
  Fail("{} is not a type, such as float32 or int64", Quoted{name});
}

}  // namespace

std::pair<std::string, TensorType> ParseShape(const std::string& text) {
  const size_t sign = text.rfind('='), colon = text.find(':', sign);
  Enforce(sign != std::string::npos, "--shape {} is not NAME=DIMS[:TYPE]", Quoted{text});
  TensorType type{colon == std::string::npos ? ScalarType::Float
                                             : TypeCalled(text.substr(colon + 1), kAllTypes)};
  std::string sizes = text.substr(sign + 1, colon - sign - 1);
  std::ranges::replace(sizes, 'x', ',');
  std::istringstream list(sizes);
  for (std::string size; std::getline(list, size, ',');) {
    const auto [end, error] =
        std::from_chars(size.data(), size.data() + size.size(), type.dims.emplace_back());
    Enforce(error == std::errc() && *end == '\0', "--shape {} has the size {}", Quoted{text}, Quoted{size});
  }
  type.bytes();
  return {text.substr(0, sign), type};
}

std::vector<std::string> Placeholders(const SavedModel& model) {
  std::map<std::string, const OperatorDef*> fillers;
  for (const OperatorDef& op : model.init.op()) {
    for (const std::string& output : op.output()) fillers[output] = &op;
  }
  std::set<std::string> data;
  std::set<std::string> state;  // such as a counter
  for (const OperatorDef& op : model.net.op()) {
    if (!op.input().empty()) data.insert(op.input(0));
    state.insert(op.output().begin(), op.output().end());
  }
  std::vector<std::string> names = NetAudit().Follow(model.net).missing_blobs;
  if (!names.empty()) state.erase(names[0]);
  std::erase_if(names, [&](const std::string& name) {
    const OperatorDef* filler = fillers[name];
    if (filler == nullptr || !model.inputs.empty())
      return filler == nullptr || std::ranges::count(model.inputs, name) == 0;
    const bool is_blank =
        FillsSingleZero(*filler) || (filler->type() == "ConstantFill" && data.contains(name));
    return name != kInfo && (!is_blank || state.contains(name));
  });
  return names;
}

NamedTensors ReadInputs(const ModelFiles& files, const NetDef& net) {
  NamedTensors inputs = files.tensors.empty() ? NamedTensors() : ReadTensors(files.tensors);
  std::set<std::string> given;
  Tensor info;
  for (const auto& entry : files.inputs) {
    Enforce(given.insert(entry.first).second, "the input {} is given twice", Quoted{entry.first});
    inputs.emplace_back(entry.first, WithinFile(entry.second, [&] {
                          const std::string bytes = ReadFile(entry.second);
                          if (!IsImageFile(bytes)) return DecodeTensorFile(bytes);
                          ImageInput image =
                              TensorOf(DecodeImage(bytes), OptionsFor(entry.first, net, files.image));
                          if (!info.defined()) info = image.info;
                          return image.pixels;
                        }));
  }
  Enforce(info.defined() || !(files.out_is_png() ? files.image.shapes_input() : files.image.is_given()),
          "the options for images act on JPEG and PNG inputs, and there is none");
  if (info.defined() && std::ranges::count(inputs, kInfo, &NamedTensors::value_type::first) == 0 &&
      std::ranges::count(NetAudit().Follow(net).missing_blobs, kInfo) > 0)
    inputs.emplace_back(kInfo, info);
  return inputs;
}

}  // namespace doppio::cli
