#pragma once

#include <filesystem>
#include <memory>
#include <mutex>

#include "doppio/compiler/compiled_net.h"
#include "doppio/core/saved_model.h"

namespace doppio {

struct PredictorOptions {
  std::optional<Device> device{};  // overrides the saved options
  int threads = 0;                 // that one call may use on the CPU; 0 means all
  bool optimize = true;
  CompileOptions compile{};
  std::filesystem::path root = ".";  // the only folder that Load and Save may reach
};

// A model that is loaded once, and run from any number of threads with any shapes. Calls share the weights,
// and nothing else. Only if the net has a state, such as a counter or a random fill, do they take turns and
// share that.
class Predictor {
 public:
  explicit Predictor(SavedModel model, PredictorOptions options = {});
  explicit Predictor(const std::filesystem::path& model, PredictorOptions options = {})
      : Predictor(ReadModel(model), std::move(options)) {}
  ~Predictor();

  // `outputs` may be any blobs; default: the net's external_output. They are on the host, and never change.
  NamedTensors Run(const NamedTensors& inputs, const std::vector<std::string>& outputs = {});

  // Replaces a weight or a state, for the calls that start afterwards.
  void Feed(const std::string& name, const Tensor& tensor);

  // Frees the plans, packed weights, arenas and outputs that no running call uses. The next call compiles
  // anew.
  void ReleaseMemory();

 private:
  struct Instance;
  struct Analysis;

  std::shared_ptr<const Analysis> analysis();
  std::unique_ptr<Instance> Borrow();
  NamedTensors RunOn(Instance& instance, const Analysis& analysis, const NamedTensors& inputs,
                     const std::vector<std::string>& outputs) const;

  PredictorOptions options_;
  NetDef net_;

  std::mutex home_mutex_;
  std::unique_ptr<Instance> home_;    // where the init net ran, and the state is
  std::vector<std::string> weights_;  // its blobs that the others get

  std::mutex idle_mutex_;
  std::vector<std::unique_ptr<Instance>> idle_;
  std::shared_ptr<const Analysis> analysis_;  // replaced under both locks
  int64_t feeds_ = 0;                         // so far; changed under both locks
};

}  // namespace doppio
