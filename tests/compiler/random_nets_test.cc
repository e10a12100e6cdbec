// Compiled equals plain, on nets that do all that makes a NetDef hard to compile.
#include <map>

#include "doppio/tests/compiler/net_builder.h"

namespace doppio::testing {
namespace {

bool OneIn(int count) { return RandomInt(1, count) == 1; }

template <class List>
const auto& AnyOf(const List& list) {
  return *std::next(list.begin(), RandomInt(0, static_cast<int64_t>(list.size()) - 1));
}

// All its images have the input's batch and size, whatever those are.
class RandomNet : public NetBuilder {
 public:
  static constexpr int64_t kChannels = 8;

  explicit RandomNet(int steps) {
    while (steps-- > 0) Step();
    for (const auto& [name, channels] : images_) {
      if (name == last_ || OneIn(5)) outputs.push_back(name);
    }
  }

  Blobs outputs;

 private:
  std::string Source() const { return OneIn(4) ? AnyOf(images_).first : last_; }

  std::string Like(const std::string& x) const {
    Blobs found;
    for (const auto& [name, channels] : images_) {
      if (channels == images_.at(x)) found.push_back(name);
    }
    return AnyOf(found);
  }

  // Renames the last operator's output: in place, over another blob, or not at all. Within a branch, a blob
  // keeps its channels.
  void Keep(int64_t channels, const std::string& x) {
    std::string& name = *net.mutable_op()->rbegin()->mutable_output(0);
    const std::string old = OneIn(2) ? x : AnyOf(images_).first;
    if (OneIn(2) && (depth_ == 0 || images_.at(old) == channels)) name = old;
    images_[last_ = name] = channels;
  }

  // Weights of one shape are often shared.
  std::string Parameter(const Dims& dims, double low, double high) {
    std::string& name = parameters_[fmt::format("{} {}", dims, low)];
    if (name.empty() || OneIn(2)) name = Weight(Uniform(dims, low, high));
    return name;
  }

  void Step() {
    const std::string x = Source();
    const int64_t channels = images_.at(x);
    switch (RandomInt(0, 11)) {
      case 0:
      case 1:
      case 2: return Convolve(x, channels);
      case 3:
      case 4: return Scale(x, channels), Keep(channels, x);
      case 5:
      case 6: return Pointwise(x), Keep(channels, x);
      case 7: return JoinOrSplit(x, channels);
      case 8: return Rearrange(x, channels), Keep(channels, x);
      case 9: return PoolOrNormalize(x, channels), Keep(channels, x);
      case 10: return Then(AnyOf(Blobs{"Sum", "Add", "SumRelu", "Max"}), {x, Like(x)}), Keep(channels, x);
      default: return depth_ < 2 && OneIn(2) ? Control(x) : Update(x, channels);
    }
  }

  void Convolve(const std::string& x, int64_t channels) {
    const int64_t groups = OneIn(4) ? channels : OneIn(3) ? 2 : 1;
    const int64_t filters = groups == channels || OneIn(2) ? channels : 4 * RandomInt(1, 6);
    const int64_t kernel = OneIn(2) ? 1 : 3;
    const double reach = 1.7 / std::sqrt(static_cast<double>(channels) / groups * kernel * kernel);
    Blobs inputs = {x, Parameter({filters, channels / groups, kernel, kernel}, -reach, reach)};
    if (OneIn(2)) inputs.push_back(Parameter({filters}, -1, 1));
    Then(OneIn(8) ? "ConvRelu" : "Conv", inputs,
         fmt::format("kernel={} pad={} group={}", kernel, kernel / 2, groups));
    Keep(filters, x);
  }

  void Scale(const std::string& x, int64_t channels) {
    const auto vector = [&] { return Parameter({channels}, 0.6, 1.4); };
    const std::string arithmetic = AnyOf(Blobs{"Add", "Sub", "Mul", "Div"});
    switch (RandomInt(0, 4)) {
      case 0: Then("SpatialBN", {x, vector(), vector(), vector(), vector()}, "is_test=1"); break;
      case 1: Then("AffineChannel", {x, vector(), Parameter({channels}, -1, 1)}); break;
      case 2: Then(arithmetic, {x, vector()}, "broadcast=1 axis=1"); break;
      case 3: Then(arithmetic, {x, Parameter({}, 0.6, 1.4)}); break;
      default: Then(OneIn(2) ? "Sub" : "Mul", {Then("Sqr", {Parameter({channels, 1, 1}, 0.6, 1.4)}), x});
    }
  }

  void Pointwise(const std::string& x) {
    if (OneIn(5)) return void(Then("Clip", {x}, "min=-0.5 max=1.5"));
    Then(AnyOf(Blobs{"Relu", "Relu", "Relu", "Tanh", "HardSigmoid", "Negative", "Copy"}), {x});
  }

  void JoinOrSplit(const std::string& x, int64_t channels) {
    const std::string other = Source();
    if (const int64_t sum = channels + images_.at(other); sum <= 32) {
      Op("Concat", {other, x}, {NewName(), "sizes"});
      return Keep(sum, x);
    }
    if (channels == 4) return;
    const std::string rest = NewName();
    Op("Split", {x}, {NewName(), rest}, fmt::format("split=4,{}", channels - 4));
    Keep(4, x);
    images_[rest] = channels - 4;
  }

  void Rearrange(const std::string& x, int64_t channels) {
    switch (RandomInt(0, 4)) {
      case 0: Op("Dropout", {x}, {NewName(), "mask"}, "is_test=1"); break;
      case 1: Then("Reshape", {Then("Softsign", {Then("Flatten", {x})}), Then("Shape", {x})}); break;
      case 2:
        Then("NHWC2NCHW", {Then("FC",
                                {Then("NCHW2NHWC", {x}), Parameter({channels, channels}, -0.3, 0.3),
                                 Parameter({channels}, -1, 1)},
                                "axis=3")});
        break;
      default: Then("ChannelShuffle", {x}, OneIn(2) ? "group=2" : "group=4");
    }
  }

  void PoolOrNormalize(const std::string& x, int64_t channels) {
    switch (RandomInt(0, 2)) {
      case 0: Then(OneIn(2) ? "MaxPool" : "AveragePool", {x}, "kernel=3 pad=1"); break;
      case 1: Then("Mul", {x, Then("Sigmoid", {Then("AveragePool", {x}, "global_pooling=1")})}); break;
      default:
        Then("GroupNorm", {x, Parameter({channels}, -1, 1), Parameter({channels}, -1, 1)},
             "group=2 epsilon=0.5");
    }
  }

  // Changes a weight from run to run, or ties two names.
  void Update(const std::string& x, int64_t channels) {
    if (OneIn(2) && !parameters_.empty()) {
      const std::string weight = AnyOf(parameters_).second;
      Op("Scale", {weight}, {weight}, "scale=0.97");
    } else {
      images_[Then("Alias", {x})] = channels;
    }
  }

  void Branch(const char* argument) {
    const auto outside = images_;
    const std::string last = last_;
    ++depth_;
    Nest(argument, [&] {
      for (int64_t steps = RandomInt(1, 5); steps > 0; --steps) Step();
      if (images_.at(last_) == outside.at(last)) Op("Tanh", {last_}, {last});
    });
    --depth_;
    images_ = outside;
    last_ = last;
  }

  void Control(const std::string& x) {
    if (OneIn(2)) {
      Op("If", {Then("GT", {"choice", Weight(0)})}, {});
      Branch("then_net");
      if (OneIn(2)) Branch("else_net");
    } else if (OneIn(2)) {
      const std::string count = Then("ConstantFill", {}), goes_on = NewName();
      Op("While", {goes_on}, {});
      Nest("cond_net", [&] { Op("LT", {Op("Add", {count, Weight(1)}, {count}), Weight(2.5)}, {goes_on}); });
      Branch("loop_net");
    } else {
      const std::string scope = Then("CreateScope", {}), y = Like(x);
      Op("Do", {x, scope}, {y, scope}, "outer_blobs_idx=0,1");
      Argument& names = *net.mutable_op()->rbegin()->add_arg();
      names.set_name("inner_blobs");
      for (const char* name : {"in", "out"}) names.add_strings(name);
      Nest("net", [&] { Op("Sub", {Op("Tanh", {"in"}, {"out"}), Then("Sin", {"in"})}, {"out"}); });
    }
  }

  std::map<std::string, int64_t> images_ = {{"x", kChannels}};  // with their channels
  std::map<std::string, std::string> parameters_;
  std::string last_ = "x";
  int depth_ = 0;
};

// --gtest_random_seed draws other nets.
TEST_P(OnDevice, RandomNetsCompileToThemselves) {
  CompileReport all;
  for (int draw = 0; draw < (device().is_cpu() ? 400 : 60) && !HasFailure(); ++draw) {
    const RandomNet random(static_cast<int>(RandomInt(2, 30)));
    CompileOptions options{.most_plans = 2};
    while (OneIn(3)) options.skipped_passes.emplace(AnyOf(kPasses).name);
    SCOPED_TRACE(random.net.ShortDebugString());
    Twins twins(workspace(), device(), random, {{"x", "choice"}, random.outputs}, options,
                /*replays=*/draw % 4 == 1);
    const auto dims = [&]() -> Dims {
      const int64_t side = draw % 20 == 19 ? 50 : 1;
      return {RandomInt(OneIn(20) ? 0 : 1, 4), RandomNet::kChannels, side + RandomInt(0, 8),
              side + RandomInt(0, 8)};
    };
    const std::array shapes = {dims(), dims(), dims()};
    for (int run = 0; run < (draw % 4 == 1 ? 12 : 5) && !HasFailure(); ++run) {
      twins.Feed("x", Normal(AnyOf(shapes)));
      twins.Feed("choice", Normal({}, 0));
      if (OneIn(5) && !random.weights.empty()) {
        const auto& [name, tensor] = AnyOf(random.weights);
        twins.Feed(name, Array(tensor) * 1.1);
      }
      all.Add(twins.Run());
    }
  }
  for (const PassReport& pass : all.passes)
    EXPECT_TRUE(!device().is_cpu() || pass.changes > 0 || pass.name == "precision" || pass.name == "replay")
        << pass.name << " never fired";
}

}  // namespace
}  // namespace doppio::testing
