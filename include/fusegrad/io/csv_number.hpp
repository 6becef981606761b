// Numbers as people write them.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <fusegrad/core/config.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

/// Whether the two differ at most in the case of ASCII letters.
inline bool spells(std::string_view text, std::string_view word) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(text, word, {}, lower, lower);
}

inline bool is_missing(std::string_view text) {
  constexpr std::array marks{"", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"};
  return std::ranges::any_of(marks, [&](std::string_view mark) { return spells(text, mark); });
}

/// Takes out the marks that group the first digits in threes: the other of point and comma, spaces and apostrophes.
inline void ungroup(std::string& text, char decimal) {
  const auto digits_from = [&](std::size_t at) {
    return std::min(text.find_first_not_of("0123456789", at), text.size()) - at;
  };
  const std::size_t start = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  std::size_t at = start + digits_from(start);
  if (at == start || at > start + 3 || text[start] == '0' || text.find_first_of("eE") != std::string::npos) return;
  for (const std::string_view mark : {decimal == '.' ? "," : ".", " ", "\xa0", "\xe2\x80\xaf", "'", "\xe2\x80\x99"}) {
    for (; text.compare(at, mark.size(), mark) == 0 && digits_from(at + mark.size()) == 3; at += 3)
      text.erase(at, mark.size());
    if (at > start + 3) return;
  }
}

/// The value of all of `text`, which is never NaN. It takes `strtod`, because libc++ has no `from_chars` for reals.
inline std::optional<double> parse_number(std::string_view text, char decimal) {
  if (spells(text, "true") || spells(text, "false")) return spells(text, "true") ? 1 : 0;
  std::string plain(text);
  if (plain.starts_with("\xe2\x88\x92")) plain.replace(0, 3, "-");  // Unicode's minus
  ungroup(plain, decimal);
  const char* const letters = decimal == '.' ? "0123456789.+-eEinftyINFTY" : "0123456789,+-eEinftyINFTY";
  if (plain.empty() || plain.find_first_not_of(letters) != std::string::npos) return std::nullopt;
  if (const std::size_t at = plain.find(decimal); at != std::string::npos)
    plain.replace(at, 1, std::localeconv()->decimal_point);  // NOLINT(concurrency-mt-unsafe): we never set the locale
  char* end = nullptr;
  errno = 0;
  const double value = std::strtod(plain.c_str(), &end);
  return *end != '\0' || (errno == ERANGE && std::isinf(value)) ? std::nullopt : std::optional(value);
}

inline bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }
inline bool has_mark(std::string_view text) { return text.find_first_of(".,") != std::string_view::npos; }

/// Whether most of the fields that are not missing are numbers.
inline bool are_numbers(std::span<const std::string_view> fields) {
  return 2 * std::ranges::count_if(fields, is_number) > std::ssize(fields) - std::ranges::count_if(fields, is_missing);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
