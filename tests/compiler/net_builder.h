// Writes nets for the compiler's tests, and runs them plain and compiled side by side.
#pragma once

#include "doppio/compiler/compiled_net.h"
#include "doppio/tests/harness/operator_check.h"

namespace doppio::testing {

using Blobs = std::vector<std::string>;

class NetBuilder {
 public:
  // The arguments are text, as in "kernel=3 order=NHWC min=0.5 split=2,6". Gives the first output.
  std::string Op(const std::string& type, const Blobs& inputs, const Blobs& outputs,
                 const std::string& arguments = "");

  // The same, with one output of a new name.
  std::string Then(const std::string& type, const Blobs& inputs, const std::string& arguments = "");

  // Gives the last operator a net, which `write` writes through this builder.
  void Nest(const std::string& argument, const std::function<void()>& write);

  std::string NewName() { return fmt::format("t{}", ++last_name_); }
  std::string Weight(const Array& values, ScalarType dtype = ScalarType::Float);

  // With new weights, in NCHW. They keep the image's size, and about keep the values'.
  std::string Conv(const std::string& x, int64_t channels, int64_t filters, int kernel = 1,
                   int64_t groups = 1);
  std::string BatchNorm(const std::string& x, int64_t channels);

  NetDef net;
  NamedTensors weights;

 private:
  int last_name_ = 0;
};

void ExpectSameNumbers(const Tensor& got, const Tensor& expected);

class Twins {
 public:
  // The arena is poisoned, unless `replays`, which that would prevent.
  Twins(Workspace& root, Device device, const NetBuilder& builder, Signature signature,
        CompileOptions options = {}, bool replays = false);

  void Feed(const std::string& name, const Array& values);

  // Runs both, and expects the same outputs.
  CompileReport Run();

  CompiledNet& compiled() { return compiled_; }
  Workspace& workspace() { return *compiled_blobs_; }

 private:
  Signature signature_;
  std::unique_ptr<Workspace> plain_blobs_, compiled_blobs_;
  Net plain_;
  CompiledNet compiled_;
};

}  // namespace doppio::testing
