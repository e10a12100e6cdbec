#include <fmt/format.h>

#include <cmath>

#include "doppio/cli/commands.h"
#include "doppio/core/spelling.h"

namespace doppio::cli {
namespace {

template <class T>
std::string ElementText(T value) {
  if constexpr (std::is_integral_v<T>) {
    return fmt::format("{}", +value);
  } else {
    return fmt::format("{:.6g}", static_cast<double>(value));
  }
}

template <class T>
void PrintElements(const T* values, int64_t count) {
  constexpr int64_t kShown = 10;
  if (count == 0) return;
  std::vector<std::string> first;
  for (int64_t i = 0; i < std::min(count, kShown); ++i) first.push_back(ElementText(values[i]));
  fmt::print("  {}{}\n", fmt::join(first, " "), count > kShown ? " ..." : "");
  if (count <= kShown) return;
  int64_t lowest = 0;
  int64_t highest = 0;
  int64_t numbers = 0;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::isnan(static_cast<double>(values[i]))) continue;
    if (numbers++ == 0) lowest = highest = i;
    if (values[i] < values[lowest]) lowest = i;
    if (values[i] > values[highest]) highest = i;
    sum += static_cast<double>(values[i]);
  }
  fmt::print("  min {}, mean {:.6g}, max {} at flat index {}{}\n", ElementText(values[lowest]),
             sum / static_cast<double>(numbers), ElementText(values[highest]), highest,
             numbers < count ? fmt::format(", and {} NaN", count - numbers) : "");
}

}  // namespace

void WriteOutputs(const std::string& out, const NamedTensors& outputs) {
  if (out.ends_with('/') || std::filesystem::is_directory(out)) return WriteNpyFolder(out, outputs);
  const std::string name = UpperCase(out);
  Enforce(!name.ends_with(".NPZ"), "{}: .npz is not supported; name a folder for .npy files", Printable(out));
  if (!name.ends_with(".NPY")) return WriteTensors(out, outputs);
  Enforce(outputs.size() == 1,
          "{}: a .npy file holds one tensor, and there are {} outputs; fetch one, or name a folder",
          Printable(out), outputs.size());
  WriteNpy(out, outputs[0].second);
}

void Run(const ModelFiles& files, const DeviceOptions& options) {
  Workspace workspace(options.threads);
  Model model(files, workspace, options.device);
  model.Run();
  const NamedTensors outputs = model.FetchOutputs();
  if (!files.out.empty()) return WriteOutputs(files.out, outputs);
  for (const auto& output : outputs) {
    const Tensor& tensor = output.second;
    fmt::print("{}: {}\n", Printable(output.first), tensor.type());
    Dispatch(kAllTypes, tensor.dtype(), [&]<class T>() { PrintElements(tensor.data<T>(), tensor.count()); });
  }
}

}  // namespace doppio::cli
