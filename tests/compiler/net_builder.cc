#include "doppio/tests/compiler/net_builder.h"

#include <cmath>
#include <numeric>
#include <sstream>

namespace doppio::testing {
namespace {

void SetFromText(Argument& argument, const std::string& text) {
  if (std::isalpha(text[0]) != 0) return argument.set_s(text);
  if (text.find('.') != std::string::npos) return argument.set_f(std::stof(text));
  if (text.find(',') == std::string::npos) return argument.set_i(std::stoll(text));
  std::istringstream list(text);
  for (std::string number; std::getline(list, number, ',');) argument.add_ints(std::stoll(number));
}

CompileOptions Poisoning(CompileOptions options, bool poisons) {
  options.poisons_arena = poisons;
  return options;
}

}  // namespace

std::string NetBuilder::Op(const std::string& type, const Blobs& inputs, const Blobs& outputs,
                           const std::string& arguments) {
  OperatorDef& op = *net.add_op();
  op.set_type(type);
  op.mutable_input()->Assign(inputs.begin(), inputs.end());
  op.mutable_output()->Assign(outputs.begin(), outputs.end());
  std::istringstream pairs(arguments);
  for (std::string pair; pairs >> pair;) {
    Argument& argument = *op.add_arg();
    argument.set_name(pair.substr(0, pair.find('=')));
    SetFromText(argument, pair.substr(pair.find('=') + 1));
  }
  return outputs.empty() ? "" : outputs[0];
}

std::string NetBuilder::Then(const std::string& type, const Blobs& inputs, const std::string& arguments) {
  return Op(type, inputs, {NewName()}, arguments);
}

void NetBuilder::Nest(const std::string& argument, const std::function<void()>& write) {
  NetDef outer = std::exchange(net, {});
  write();
  Argument& holder = *outer.mutable_op()->rbegin()->add_arg();
  holder.set_name(argument);
  *holder.mutable_n() = net;
  net = std::move(outer);
}

std::string NetBuilder::Weight(const Array& values, ScalarType dtype) {
  return weights.emplace_back(fmt::format("w{}", weights.size()), values.ToTensor(dtype)).first;
}

std::string NetBuilder::Conv(const std::string& x, int64_t channels, int64_t filters, int kernel,
                             int64_t groups) {
  const int64_t depth = channels / groups;
  const double deviation = 1 / std::sqrt(static_cast<double>(depth * kernel * kernel));
  return Then(
      "Conv",
      {x, Weight(Normal({filters, depth, kernel, kernel}, 0, deviation)), Weight(Normal({filters}, 0))},
      fmt::format("kernel={} pad={} group={}", kernel, kernel / 2, groups));
}

std::string NetBuilder::BatchNorm(const std::string& x, int64_t channels) {
  return Then("SpatialBN",
              {x, Weight(Uniform({channels}, -1, 1.5)), Weight(Normal({channels})),
               Weight(Normal({channels})), Weight(Uniform({channels}, 0.5, 2))},
              "is_test=1");
}

void ExpectSameNumbers(const Tensor& got, const Tensor& expected) {
  ASSERT_EQ(TypeText(got.type()), TypeText(expected.type()));
  const std::vector<double> ours = Array(got).values, theirs = Array(expected).values;
  double largest = 1;
  for (const double value : theirs)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i]))) continue;
    ASSERT_NEAR(ours[i], theirs[i], 1e-4 * largest) << "element " << i;
  }
}

Twins::Twins(Workspace& root, Device device, const NetBuilder& builder, Signature signature,
             CompileOptions options, bool replays)
    : signature_(std::move(signature)),
      plain_blobs_(root.NewChild()),
      compiled_blobs_(root.NewChild()),
      plain_(builder.net, *plain_blobs_, {device}),
      compiled_(builder.net, *compiled_blobs_, signature_, {device},
                Poisoning(std::move(options), !replays)) {
  for (const auto& [name, tensor] : builder.weights) {
    for (Workspace* blobs : {plain_blobs_.get(), compiled_blobs_.get()})
      blobs->Feed(name, blobs->To(tensor, device));
  }
}

void Twins::Feed(const std::string& name, const Array& values) {
  for (Workspace* blobs : {plain_blobs_.get(), compiled_blobs_.get()})
    blobs->Feed(name, values.ToTensor(c10::kFloat));
}

CompileReport Twins::Run() {
  plain_.Run();
  compiled_.Run();
  for (const std::string& name : signature_.outputs) {
    SCOPED_TRACE(name);
    ExpectSameNumbers(compiled_blobs_->Fetch(name), plain_blobs_->Fetch(name));
  }
  return compiled_.report();
}

}  // namespace doppio::testing
