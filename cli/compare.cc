// Runs a model in two ways, and looks at each operator's results as they are made.
#include <cmath>
#include <map>

#include "doppio/cli/commands.h"
#include "doppio/core/tensor_proto.h"

namespace doppio::cli {
namespace {

// The numbers of a tensor of any type.
std::vector<double> NumbersOf(const Tensor& tensor) {
  std::vector<double> numbers;

  const Tensor stored = InStorableType(tensor);
  Dispatch(kAllTypes, stored.dtype(),
           [&]<class T>() { numbers.assign(stored.data<T>(), stored.data<T>() + stored.count()); });
  return numbers;
}

// An error counts against an element's size plus the typical one, so a sum that happens to cancel is no
// difference.
std::optional<std::string> Difference(const Tensor& got, const Tensor& expected, double tolerance) {
  if (got.dims() != expected.dims() || WideType(got.dtype()) != WideType(expected.dtype()))
    return fmt::format("is {}, and in the reference {}", got.type(), expected.type());
  if (got.dtype() == kString)
    return got.strings() == expected.strings() ? std::nullopt : std::optional("has other strings");
  const std::vector<double> ours = NumbersOf(got), theirs = NumbersOf(expected);
  const auto nans_of = [](const std::vector<double>& numbers) {
    return std::ranges::count_if(numbers, [](double x) { return std::isnan(x); });
  };
  if (const int64_t here = nans_of(ours), there = nans_of(theirs); here + there > 0)
    return fmt::format("has NaN in {} of its {} values, and in the reference in {}", here, got.count(),
                       there);
  double squares = 0;
  for (const double number : theirs) squares += std::isfinite(number) ? number * number : 0;
  const double typical = std::sqrt(squares / static_cast<double>(theirs.size()));
  const double allowed = c10::isIntegralType(expected.dtype(), /*includeBool=*/true) ? 0 : tolerance;
  const double rounding = expected.dtype() == ScalarType::Byte ? 1 : 0;  // of a pixel
  int64_t wrong = 0;
  size_t worst = 0;
  const auto gap = [&](size_t i) { return std::abs(ours[i] - theirs[i]); };
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i] ||
        (std::isfinite(theirs[i]) && gap(i) <= rounding + allowed * (std::abs(theirs[i]) + typical)))
      continue;
    if (wrong++ == 0 || gap(i) > gap(worst)) worst = i;
  }
  if (wrong == 0) return std::nullopt;
  return fmt::format(
      "differs in {} of its {} values; at flat index {} it is {:.7g}, and in the reference {:.7g}", wrong,
      got.count(), worst, ours[worst], theirs[worst]);
}

// Hands on each result under a key that both runs share: the operators around it, its own, and its turn.
class Results final : public Observer {
 public:
  using Take = std::function<void(const std::string& key, const std::string& where, const Tensor&)>;

  explicit Results(Take take) : take_(std::move(take)) {}

  void Begin(const Activity& activity) override { open_.push_back(&activity); }
  void End(const Activity& /*activity*/) override { open_.pop_back(); }
  bool wants_results() const override { return true; }

  void See(int index, const std::string& blob, const Tensor& tensor) override {
    std::string key, where;
    for (const Activity* activity : open_) {
      key += fmt::format("{} ", activity == open_.back() ? index : activity->index);
      where += activity->Describe() + ": ";
    }
    key += blob;
    take_(fmt::format("{} {}", turns_[key]++, key), fmt::format("{}{}", where, Quoted{blob}), tensor);
  }

 private:
  Take take_;
  std::vector<const Activity*> open_;
  std::map<std::string, int64_t> turns_;
};

void Watch(const ModelFiles& files, const DeviceOptions& options, const Results::Take& take) {
  Results results(take);
  Workspace workspace(options.threads, options.root.value_or("."));
  Model model(files, workspace, options);
  for (const auto& [name, tensor] : model.inputs())
    take("input " + name, fmt::format("the input {}", Quoted{name}), workspace.To(tensor, kHost));
  workspace.set_observer(&results);
  model.Run();
  for (const auto& [name, tensor] : model.FetchOutputs())
    take("output " + name, fmt::format("the output {}", Quoted{name}), tensor);
}

struct Verdict {
  int64_t compared = 0;
  std::optional<std::string> first_difference;
};

Verdict Judge(const ModelFiles& files, const DeviceOptions& options, const Comparison& comparison) {
  std::map<std::string, Tensor> expected;
  Within([] { return "the reference"; },
         [&] {
           Watch(files, comparison.reference,
                 [&](const std::string& key, const std::string& /*where*/, const Tensor& tensor) {
                   expected[key] = tensor;
                 });
         });
  Verdict verdict;
  try {
    Watch(files, options, [&](const std::string& key, const std::string& where, const Tensor& tensor) {
      const auto found = expected.find(key);
      if (verdict.first_difference || found == expected.end()) return;
      ++verdict.compared;
      if (const auto difference = Difference(tensor, found->second, *comparison.tolerance))
        verdict.first_difference = fmt::format("{} {}", where, *difference);
    });
  } catch (const Error&) {
    if (!verdict.first_difference) throw;  // which is the likely cause
  }
  return verdict;
}

std::string Describe(const DeviceOptions& options) {
  return fmt::format("{} in {}{}", options.optimize ? "compiled" : "plain",
                     kPrecisionNames[static_cast<int>(options.compile.precision)],
                     options.device ? " on " + options.device->str() : "");
}

// Pieces hide what passes within them.
DeviceOptions WithoutPieces(DeviceOptions options) {
  options.compile.skipped_passes.insert({"batches", "chains"});
  return options;
}

}  // namespace

bool Compare(const ModelFiles& files, const DeviceOptions& options, const Comparison& given) {
  constexpr std::array kUsualTolerances = {1e-3, 2e-2, 2e-2, 2e-1};  // for each precision
  const double tolerance =
      given.tolerance.value_or(kUsualTolerances[static_cast<int>(options.compile.precision)]);
  Enforce(tolerance >= 0, "--tolerance is {}, but must be 0 or more", tolerance);
  const Comparison comparison{given.reference, tolerance};
  fmt::print("{}, against the reference, {}\n", Describe(options), Describe(comparison.reference));
  const Verdict whole =
      Judge(files, WithoutPieces(options), {WithoutPieces(comparison.reference), comparison.tolerance});
  const bool may_have_pieces = options.optimize || comparison.reference.optimize;
  const auto difference = whole.first_difference || !may_have_pieces
                              ? whole.first_difference
                              : Judge(files, options, comparison).first_difference;
  fmt::print("{}\n",
             difference.value_or(fmt::format("{} results agree within {}", whole.compared, tolerance)));
  return !difference;
}

}  // namespace doppio::cli
