#include <map>

#include "doppio/core/checkpoint.h"
#include "doppio/core/operator.h"
#include "doppio/core/step.h"

namespace doppio {
namespace {

class FileStep : public ControlStep {
 public:
  FileStep(const Arguments& args, Workspace& workspace, const Placement& placement)
      : ControlStep(args.def(), workspace, placement),
        from_root_(!args.Flag("absolute_path")),
        prefix_(args.String("strip_prefix", "")) {
    Enforce(args.String("db_type", "") == "minidb", "db_type is {}, and only minidb is supported",
            Quoted{args.String("db_type", "")});
  }

  static void Declare(OperatorSchema& schema) {
    schema.Arg("db", "The file, which must be below the workspace's root.")
        .Arg("db_type", "Only minidb.")
        .Arg("absolute_path", "Whether the path is taken as it stands, rather than from the root. Default 0.")
        .Arg("strip_prefix", "Names lose all up to the end of this, if they hold it.")
        .Ignores({"db_options"});
  }

 protected:
  std::filesystem::path Reach(const std::string& path) const {
    Enforce(!path.empty() && path.find('\0') == std::string::npos, "db is {}, and must name a file",
            Quoted{path});
    return workspace_.Reach(path, from_root_);
  }

  std::string Stripped(const std::string& name) const {
    const size_t at = name.find(prefix_);
    return at == std::string::npos ? name : name.substr(at + prefix_.size());
  }

 private:
  bool from_root_;
  std::string prefix_;
};

class LoadStep final : public FileStep {
 public:
  LoadStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : LoadStep(Arguments(def), workspace, placement) {}

  // No blob changes unless all can be read.
  void Run() override {
    std::map<std::string, Tensor> loaded;
    for (const std::string& file : files_) {
      const auto wanted = [&](const std::string& name) {
        return loads_all_ || outputs_by_name_.contains(Renamed(name));
      };
      for (auto& [name, tensor] : ReadCheckpoint(Reach(file), wanted))
        Enforce(loaded.emplace(Renamed(name), std::move(tensor)).second, "{} is stored twice",
                Quoted{Renamed(name)});
    }
    for (const auto& [name, output] : outputs_by_name_)
      Enforce(may_lack_ || loaded.contains(name), "there is no tensor {} in {}", Quoted{name},
              Quoted{files_.back()});
    for (auto& [name, tensor] : loaded)
      workspace_.Feed(loads_all_ ? name : outputs_by_name_.at(name),
                      workspace_.To(std::exchange(tensor, {}), device_));
  }

 private:
  LoadStep(const Arguments& args, Workspace& workspace, const Placement& placement)
      : FileStep(args, workspace, placement),
        files_(args.Strings("dbs")),
        added_prefix_(args.String("add_prefix", "")),
        loads_all_(args.Flag("load_all")),
        may_lack_(args.Flag("allow_incomplete") && !loads_all_) {
    if (files_.empty()) files_ = {args.String("db", "")};
    std::vector<std::string> names = args.Strings("source_blob_names");
    Enforce(names.empty() || (names.size() == outputs_.size() && !loads_all_),
            "source_blob_names needs a name for each output, and no load_all");
    if (names.empty()) names = outputs_;
    for (size_t index = 0; index < names.size(); ++index)
      Enforce(outputs_by_name_.emplace(names[index], outputs_[index]).second, "it loads {} twice",
              Quoted{names[index]});
  }

  std::string Renamed(const std::string& name) const { return added_prefix_ + Stripped(name); }

  std::vector<std::string> files_;
  std::string added_prefix_;
  bool loads_all_;
  bool may_lack_;
  std::map<std::string, std::string> outputs_by_name_;
};

class SaveStep final : public FileStep {
 public:
  SaveStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : SaveStep(Arguments(def), workspace, placement) {}

  void Run() override {
    NamedTensors tensors;
    for (size_t index = 0; index < names_.size(); ++index)
      tensors.emplace_back(names_[index], workspace_.Fetch(inputs_[index]));
    WriteCheckpoint(Reach(file_), tensors, chunk_);
  }

 private:
  SaveStep(const Arguments& args, Workspace& workspace, const Placement& placement)
      : FileStep(args, workspace, placement),
        file_(args.String("db", "")),
        names_(args.Strings("blob_name_overrides")),
        chunk_(args.Int("chunk_size", -1)) {
    Enforce(names_.empty() || names_.size() == inputs_.size(),
            "blob_name_overrides needs a name for each input");
    while (names_.size() < inputs_.size()) names_.push_back(Stripped(inputs_[names_.size()]));
    if (chunk_ <= 0) chunk_ = chunk_ == 0 ? INT64_MAX : kUsualChunk;
  }

  std::string file_;
  std::vector<std::string> names_;
  int64_t chunk_;
};

class StringFillStep final : public ControlStep {
 public:
  StringFillStep(const OperatorDef& def, Workspace& workspace, const Placement& placement)
      : ControlStep(def, workspace, placement),
        strings_(Tensor::OfStrings(Arguments(def).Ints("shape"), Arguments(def).Strings("values"))) {}

  void Run() override { workspace_.Feed(outputs_[0], strings_); }

 private:
  Tensor strings_;
};

DOPPIO_CONTROL_OPERATOR(Load, LoadStep)
    .Doc("Reads tensors from minidb files. If any cannot be read, no blob changes.")
    .Outputs({"[blobs]..."})
    .With(FileStep::Declare)
    .Arg("dbs", "Several files, in the place of db.")
    .Arg("add_prefix", "Names then get this in front.")
    .Arg("source_blob_names", "The name of each output's tensor. Default: the output's own.")
    .Arg("load_all", "Whether to make a blob of every tensor. Default 0.")
    .Arg("allow_incomplete", "Whether an output may be missing from the files. Default 0.")
    .Ignores({"keep_device", "shape"})
    .MakesUnlistedBlobs("load_all")
    .Impure();

DOPPIO_CONTROL_OPERATOR(Save, SaveStep)
    .Doc(
        "Writes tensors to a minidb file. It takes the old file's place only once it is whole, and only if "
        "that is a minidb.")
    .Inputs({"blobs..."})
    .With(FileStep::Declare)
    .Arg("blob_name_overrides", "The name to store each input under. Default: its own.")
    .Arg("chunk_size", "The most elements in a record; 0 for no limit. Default 1000000.")
    .Impure();

DOPPIO_CONTROL_OPERATOR(GivenTensorStringFill, StringFillStep)
    .Doc("A tensor of the listed strings. Only Save, Print and Alias take strings.")
    .Outputs({"Y"})
    .Arg("shape", "Default: a scalar.")
    .Arg("values", "The elements, in row-major order.")
    .Ignores({"dtype"});

}  // namespace
}  // namespace doppio
