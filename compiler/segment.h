// A stretch of a net whose operators only compute, on one device, and whose types follow from those of its
// inputs. It is compiled for each set of those that it meets.
#pragma once

#include <list>

#include "doppio/compiler/program.h"

namespace doppio::compiler {

struct SegmentDef {
  struct Read {
    std::string name;
    bool is_constant;
  };

  std::shared_ptr<const NetDef> net;
  int begin, end;  // of its operators
  Device device;
  bool fell_back_to_host;
  std::vector<Read> inputs{};
  std::vector<std::string> outputs{};
  std::vector<std::string> dropped{};  // would be written, and nothing reads them
};

class Segment {
 public:
  Segment(SegmentDef def, Workspace& workspace, const CompileOptions& options);

  const SegmentDef& def() const { return def_; }

  // Does nothing, and returns false, if an input is missing or a blob that it writes has a second name.
  bool Queue();

  // Of the last run, if that was compiled.
  const CompileReport* report() const { return plans_.empty() ? nullptr : &plans_.front().report; }

  // For the types of the last run, as far as it is still a NetDef. There must be a report.
  std::unique_ptr<Graph> Simplified();

 private:
  struct Source {
    Blob* blob = nullptr;
    Tensor constant;  // that the plans were made with
  };

  struct Target {
    Blob* blob = nullptr;
    bool is_read = false;
  };

  // A buffer's last tensor is used again if its holders have let go of it, or else the one before.
  struct Buffer {
    Tensor current, spare;
    const void* last = nullptr;

    // Set once something else has replaced the blob. Holding on sooner would keep a later operator from
    // updating the blob in place.
    bool is_held = false;
  };

  struct Plan {
    std::vector<TensorType> types;  // of the variables
    CompileReport report;
    Program program;
  };

  bool FindBlobs();
  bool IsRunnable() const;
  Plan& CurrentPlan();
  std::unique_ptr<Graph> Import(ArrayRef<TensorType> types, CompileReport& report);
  void ProvideBuffers(Program& program, DeviceContext& context);
  void Publish(const Program& program);

  SegmentDef def_;
  Workspace& workspace_;
  const CompileOptions& options_;
  bool has_blobs_ = false;
  bool has_twin_names_ = false;
  std::vector<Source> sources_;
  std::vector<Target> targets_;
  std::vector<Blob*> dropped_;
  std::vector<const Blob*> variables_;
  std::vector<Tensor> held_;  // the variables during a run, on the device
  std::vector<Buffer> buffers_;
  std::list<Plan> plans_;  // the last one used is first
  int64_t plans_made_ = 0;
};

}  // namespace doppio::compiler
