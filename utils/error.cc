#include "doppio/utils/error.h"

#include <cstdio>
#include <mutex>
#include <unordered_set>

namespace doppio {

void ThrowError(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

void Warn(const std::string& message) {
  static std::mutex mutex;
  static std::unordered_set<std::string> given;
  const std::scoped_lock lock(mutex);
  if (given.insert(message).second) fmt::print(stderr, "doppio: warning: {}\n", message);
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (const unsigned char byte : text) {
    if (byte < 0x20 || byte == 0x7f) {
      printable += fmt::format("\\x{:02x}", byte);
    } else {
      printable += static_cast<char>(byte);
    }
  }
  return printable;
}

std::string Describe(Quoted quoted) { return "'" + Printable(quoted.text) + "'"; }

}  // namespace doppio
