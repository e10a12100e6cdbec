// Errors and warnings. A message is one sentence that says what was found and what is needed; each layer
// above puts in front of it what only it knows: the file, the operator, the blobs.
#pragma once

#include <c10/util/Exception.h>
#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace doppio {

using Error = c10::Error;

[[noreturn]] void ThrowError(fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void Fail(fmt::format_string<const Args&...> format, const Args&... args) {
  ThrowError(format, fmt::make_format_args(args...));
}

template <class... Args>
void Enforce(bool holds, fmt::format_string<const Args&...> format, const Args&... args) {
  if (!holds) ThrowError(format, fmt::make_format_args(args...));
}

// Runs `body`, and puts "where(): " in front of what it throws.
template <class Where, class Body>
decltype(auto) Within(const Where& where, const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    Fail("{}: {}", where(), error.what());
  }
}

// Writes to stderr, once for each distinct message.
void Warn(const std::string& message);

// Users' text with its control characters escaped, so that it cannot drive a terminal.
std::string Printable(std::string_view text);

// Users' text in a message: printable, and in quotes.
struct Quoted {
  std::string_view text;
};
std::string Describe(Quoted quoted);

// Lets fmt print a T through a function.
template <class T, std::string (*kDescribe)(T)>
struct DescribingFormatter : fmt::formatter<fmt::string_view> {
  auto format(T value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", kDescribe(value));
  }
};

}  // namespace doppio

template <>
struct fmt::formatter<doppio::Quoted> : doppio::DescribingFormatter<doppio::Quoted, doppio::Describe> {};
