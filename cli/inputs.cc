#include "doppio/cli/inputs.h"

#include <map>
#include <set>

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

}  // namespace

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
