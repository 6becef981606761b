#pragma once

#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI {

/// A string literal as a template argument.
template <std::size_t size>
struct Name {
  // NOLINTBEGIN(*-c-arrays, *-explicit-*): literals convert, and compilers print a plain array as text
  constexpr Name(const char (&literal)[size]) : Name(std::string_view(literal, size - 1)) {}
  constexpr explicit Name(std::string_view letters) {
    for (std::size_t i = 0; i < letters.size(); ++i) text[i] = letters[i];
  }

  [[nodiscard]] constexpr std::string_view view() const { return {text, size - 1}; }

  char text[size]{};
  // NOLINTEND(*-c-arrays, *-explicit-*)
};

namespace detail {

constexpr bool is_identifier(std::string_view text) {
  constexpr std::string_view allowed = "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  return !text.empty() && text.front() > '9' && text.find_first_not_of(allowed) == std::string_view::npos;
}

}  // namespace detail
}  // namespace fusegrad::inline FUSEGRAD_ABI
