#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// For comparing names whatever their letter case. Only ASCII changes.
std::string UpperCase(std::string text);

// Without a byte order mark. Refuses UTF-16.
std::string_view Utf8Text(std::string_view text);

// " (did you mean 'x'?)" for the known name that `name` could be a misspelling of, or else nothing.
std::string DidYouMean(std::string_view name, const std::vector<std::string>& known);

}  // namespace doppio
