#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// For comparing names whatever their letter case. Only ASCII changes.
std::string UpperCase(std::string text);

// " (did you mean 'x'?)" for the known name that `name` could be a misspelling of, or else nothing.
std::string DidYouMean(std::string_view name, const std::vector<std::string>& known);

}  // namespace doppio
