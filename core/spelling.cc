#include "doppio/core/spelling.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "doppio/utils/error.h"

namespace doppio {
namespace {

// Levenshtein's, blind to letter case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t change = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j])) ? 0 : 1;
      diagonal = std::exchange(row[j + 1], std::min({row[j + 1] + 1, row[j] + 1, diagonal + change}));
    }
  }
  return row.back();
}

}  // namespace

std::string UpperCase(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return text;
}

std::string_view Utf8Text(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  Enforce(!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff"),
          "it is UTF-16 text; save it as UTF-8");
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::string DidYouMean(std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestTyped = 200;
  if (name.size() > kLongestTyped) return "";
  const std::string* nearest = nullptr;
  size_t least = std::min<size_t>(name.size() / 3, 3) + 1;
  for (const std::string& candidate : known) {
    if (const size_t distance = EditDistance(name, candidate); distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? fmt::format(" (did you mean {}?)", Quoted{*nearest}) : "";
}

}  // namespace doppio
