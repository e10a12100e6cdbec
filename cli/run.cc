#include <cmath>
#include <numeric>
#include <sstream>

#include "doppio/cli/commands.h"
#include "doppio/core/files.h"
#include "doppio/core/spelling.h"
#include "doppio/core/tensor_proto.h"
#include "doppio/core/tensor_text.h"
#include "doppio/utils/math/order.h"

namespace doppio::cli {
namespace {

template <class T>
void PrintRange(const T* values, int64_t count) {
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

void PrintSummary(const std::string& name, const Tensor& tensor) {
  constexpr int64_t kShown = 10;
  fmt::print("{}: {}\n", Printable(name), tensor.type());
  if (tensor.count() > 0) fmt::print("  {}\n", ElementsText(tensor, kShown));
  if (tensor.count() <= kShown || tensor.dtype() == kString) return;
  const Tensor numbers = InStorableType(tensor);
  Dispatch(kAllTypes, numbers.dtype(), [&]<class T>() { PrintRange(numbers.data<T>(), numbers.count()); });
}

std::vector<std::string> ReadLabels(const std::filesystem::path& path) {
  return WithinFile(path, [&] {
    std::istringstream lines(std::string(Utf8Text(ReadFile(path))));
    std::vector<std::string> labels;
    for (std::string line; std::getline(lines, line);)
      labels.push_back(line.erase(line.find_last_not_of(" \t\r") + 1));
    while (!labels.empty() && labels.back().empty()) labels.pop_back();
    Enforce(!labels.empty(), "it holds no labels");
    return labels;
  });
}

// A tensor's first axis counts examples, unless it is the only one.
int64_t ClassesOf(const Tensor& scores) {
  return scores.dims().size() > 1 ? scores.type().row_count() : scores.count();
}

template <class T>
void PrintTop(const T* scores, int64_t classes, int64_t count, const std::vector<std::string>& labels) {
  std::vector<int64_t> order(classes);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int64_t index) { return math::FallingKeyOf<double>(scores[index]); });
  order.resize(std::min(count, classes));
  for (const int64_t index : order) {
    fmt::print("  {:>11}  {:>5}{}\n", ElementText(scores[index]), index,
               labels.empty() ? "" : "  " + Printable(labels[index]));
  }
}

void PrintTop(const NamedTensors& outputs, const TopClasses& top, const std::vector<std::string>& labels) {
  bool any_fits = false;
  for (const auto& [name, tensor] : outputs) {
    const Tensor scores = InStorableType(tensor);
    const int64_t classes = ClassesOf(scores);
    if (scores.dtype() == kString || (!labels.empty() && classes != labels.size())) continue;
    any_fits = true;
    if (scores.count() == 0) fmt::print("{}: no scores\n", Printable(name));
    for (int64_t start = 0; start < scores.count(); start += classes) {
      fmt::print("{}{}:\n", Printable(name),
                 scores.count() > classes ? fmt::format(", row {}", start / classes) : "");
      Dispatch(kAllTypes, scores.dtype(),
               [&]<class T>() { PrintTop(scores.data<T>() + start, classes, top.count, labels); });
    }
  }
  Enforce(any_fits || labels.empty(), "{}: it has {} labels, and no output has rows of that many scores",
          Printable(top.labels.string()), labels.size());
}

}  // namespace

void WriteOutputs(const ModelFiles& files, const NamedTensors& outputs) {
  const std::string& out = files.out;
  if (out.ends_with('/') || std::filesystem::is_directory(out)) return WriteNpyFolder(out, outputs);
  const std::string extension = UpperCase(std::filesystem::path(out).extension().string());
  Enforce(extension != ".NPZ", "{}: .npz is not supported; name a folder for .npy files", Printable(out));
  for (const char* image : {".JPG", ".JPEG", ".BMP", ".GIF", ".TIF", ".TIFF", ".WEBP"})
    Enforce(extension != image, "{}: images are written only as .png", Printable(out));
  if (extension != ".NPY" && extension != ".PNG") return WriteTensors(out, outputs);
  Enforce(outputs.size() == 1,
          "{}: a {} file holds one tensor, and there are {} outputs; fetch one, or name a folder",
          Printable(out), extension == ".NPY" ? ".npy" : ".png", outputs.size());
  if (extension == ".NPY") return WriteNpy(out, outputs[0].second);
  WithinFile(out, [&] {
    PendingFile(std::filesystem::weakly_canonical(out),
                {EncodePng(PictureOf(outputs[0].second, files.image))})
        .Commit();
  });
}

void Run(const ModelFiles& files, const DeviceOptions& options, const TopClasses& top) {
  const std::vector<std::string> labels =
      top.labels.empty() ? std::vector<std::string>() : ReadLabels(top.labels);
  Workspace workspace(options.threads, options.root.value_or("."));
  Model model(files, workspace, options);
  model.Run();
  const NamedTensors outputs = model.FetchOutputs();
  if (top.count > 0) PrintTop(outputs, top, labels);
  if (!files.out.empty()) return WriteOutputs(files, outputs);
  for (const auto& [name, tensor] : outputs) {
    if (top.count == 0) PrintSummary(name, tensor);
  }
}

}  // namespace doppio::cli
