// Folders of cases; docs/runner.md has the format.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "doppio/cli/commands.h"
#include "doppio/core/files.h"
#include "doppio/core/spelling.h"
#include "doppio/core/tensor_proto.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

struct Tolerance {
  double relative;
  double absolute;

  bool Admits(double got, double expected) const {
    if (!std::isfinite(expected)) return got == expected || (std::isnan(got) && std::isnan(expected));
    return std::abs(got - expected) <= absolute + relative * std::abs(expected);
  }
};

Tolerance ToleranceFor(ScalarType dtype, const nlohmann::json& settings) {
  const Tolerance usual = dtype == ScalarType::Half     ? Tolerance{1e-2, 1e-3}
                          : dtype == ScalarType::Double ? Tolerance{1e-9, 1e-12}
                                                        : Tolerance{1e-4, 1e-5};
  return {settings.value("rtol", usual.relative), settings.value("atol", usual.absolute)};
}

void Compare(const Tensor& got, const Tensor& expected, const nlohmann::json& settings) {
  Enforce(got.type() == expected.type(), "it is {}, and should be {}", got.type(), expected.type());
  if (got.dtype() == kString) return Enforce(got.strings() == expected.strings(), "its strings differ");
  const Tolerance tolerance = ToleranceFor(got.dtype(), settings);
  const int64_t count = got.count();
  Dispatch(kAllTypes, got.dtype(), [&]<class T>() {
    const T* ours = got.data<T>();
    const T* theirs = expected.data<T>();
    int64_t wrong = 0;
    int64_t first = 0;
    for (int64_t i = count; i-- > 0;) {
      if (std::is_integral_v<T> ? ours[i] == theirs[i] : tolerance.Admits(ours[i], theirs[i])) continue;
      ++wrong;
      first = i;
    }
    if (wrong == 0) return;
    Fail("{} of {} values differ; at flat index {} is {}, and should be {}", wrong, count, first,
         +Wide<T>(ours[first]), +Wide<T>(theirs[first]));
  });
}

NamedTensors RunCase(const fs::path& folder, Workspace& workspace, const DeviceOptions& options) {
  const auto if_present = [&](const char* name) {
    return fs::exists(folder / name) ? folder / name : fs::path();
  };
  workspace.set_root(options.root.value_or(folder));
  Model model({folder / "net.pbtxt", if_present("init.pb"), if_present("inputs.pb")}, workspace, options);
  model.Run();
  return model.FetchOutputs();
}

void CheckRefusal(const fs::path& folder, Workspace& workspace, const DeviceOptions& options) {
  std::string message;
  try {
    RunCase(folder, workspace, options);
  } catch (const std::exception& error) {
    message = error.what();
  }
  Enforce(!message.empty(), "it ran, and should have been refused");
  // The folder's name holds the operator's, and quoting that does not count.
  const std::string prefix = (folder / "").string();
  for (size_t at = 0; (at = message.find(prefix, at)) != std::string::npos;) message.erase(at, prefix.size());
  std::istringstream lines(ReadFile(folder / "error.txt"));
  for (std::string word; std::getline(lines >> std::ws, word);) {
    word.erase(word.find_last_not_of(" \t\r") + 1);
    Enforce(UpperCase(message).find(UpperCase(word)) != std::string::npos, "its message lacks {}: {}",
            Quoted{word}, message);
  }
}

void CheckOutputs(const fs::path& folder, Workspace& workspace, const DeviceOptions& options) {
  const NamedTensors got = RunCase(folder, workspace, options);
  const NamedTensors expected = ReadTensors(folder / "expected.pb");
  const fs::path path = folder / "case.json";
  const auto settings = fs::exists(path)
                            ? WithinFile(path, [&] { return nlohmann::json::parse(ReadFile(path)); })
                            : nlohmann::json::object();
  Enforce(got.size() == expected.size(), "it has {} outputs, and should have {}", got.size(),
          expected.size());
  for (const auto& entry : expected) {
    const auto found =
        std::find_if(got.begin(), got.end(), [&](const auto& output) { return output.first == entry.first; });
    Enforce(found != got.end(), "it has no output {}", Quoted{entry.first});
    Within([&] { return Printable(entry.first); },
           [&] { Compare(InStorableType(found->second), entry.second, settings); });
  }
}

std::set<fs::path> FindCases(const std::vector<std::string>& folders) {
  std::set<fs::path> cases;
  for (const std::string& folder : folders) {
    Enforce(fs::is_directory(folder), "{} is not a folder", Quoted{folder});
    bool found = false;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.path().filename() != "net.pbtxt") continue;
      cases.insert(entry.path().parent_path());
      found = true;
    }
    Enforce(found, "there is no net.pbtxt below {}", Quoted{folder});
  }
  return cases;
}

}  // namespace

bool Check(const std::vector<std::string>& folders, const DeviceOptions& options) {
  const std::set<fs::path> cases = FindCases(folders);
  Workspace root(options.threads);  // its children share its contexts, which are slow to make
  root.context(options.device.value_or(kHost));
  size_t failed = 0;
  for (const fs::path& folder : cases) {
    try {
      (fs::exists(folder / "error.txt") ? CheckRefusal : CheckOutputs)(folder, *root.NewChild(), options);
    } catch (const std::exception& error) {
      ++failed;
      fmt::print("FAIL {}: {}\n", Printable(folder.string()), error.what());
    }
  }
  fmt::print("{} passed, {} failed\n", cases.size() - failed, failed);
  return failed == 0;
}

}  // namespace doppio::cli
