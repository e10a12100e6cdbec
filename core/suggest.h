#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// " (did you mean 'x'?)" for the known name that `name` could be a misspelling of, or else nothing.
std::string DidYouMean(std::string_view name, const std::vector<std::string>& known);

}  // namespace doppio
