// Numbers as people write them, read without the locale.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <fusegrad/core/config.hpp>
#include <limits>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

/// Whether the two differ at most in the case of ASCII letters.
inline bool spells(std::string_view text, std::string_view word) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(text, word, {}, lower, lower);
}

inline bool is_missing(std::string_view text) {
  constexpr std::array marks{"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"};
  return std::ranges::any_of(marks, [&](std::string_view mark) { return spells(text, mark); });
}

inline std::size_t leading_digits(std::string_view text) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  return static_cast<std::size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
}

/// Moves the digits before the decimal mark from `text` to `plain`, without what groups them in threes.
inline void take_whole_part(std::string_view& text, char decimal, std::string& plain) {
  const std::size_t digits = leading_digits(text);
  const bool may_group = digits >= 1 && digits <= 3 && text.front() != '0';
  plain += text.substr(0, digits);
  text.remove_prefix(digits);
  if (!may_group) return;
  // The other mark; a space, plain or narrow; an apostrophe, plain or curly.
  const std::array marks{decimal == '.' ? "," : ".", " ", "\xe2\x80\xaf", "'", "\xe2\x80\x99"};
  for (const std::string_view mark : marks) {
    if (!text.starts_with(mark)) continue;
    while (text.starts_with(mark) && leading_digits(text.substr(mark.size())) == 3) {
      plain += text.substr(mark.size(), 3);
      text.remove_prefix(mark.size() + 3);
    }
    // Nobody groups digits before an exponent, so 1.250e3 shows its decimal mark.
    if (text.starts_with('e') || text.starts_with('E')) plain += mark;
    return;
  }
}

/// `parse_plain` where the standard library has no `from_chars` for reals, as on macOS.
inline std::optional<double> parse_by_stream(const std::string& plain) {
  const bool negative = plain.starts_with('-');
  const std::string size = plain.substr(negative ? 1 : 0);
  double value = std::numeric_limits<double>::infinity();
  if (!spells(size, "inf") && !spells(size, "infinity")) {
    if (size.find_first_not_of("0123456789.eE+-") != std::string::npos || size.find_first_of("+-") == 0) return {};
    std::istringstream stream(size);
    stream.imbue(std::locale::classic());
    const bool failed = (stream >> value).fail() && std::fpclassify(value) != FP_SUBNORMAL;
    const bool underflowed = value == 0 && size.find_first_of("123456789") < size.find_first_of("eE");
    if (failed || underflowed || !stream.eof()) return std::nullopt;
  }
  return negative ? -value : value;
}

/// A number with a point, no groups and no plus in front, if a double can hold it.
inline std::optional<double> parse_plain(const std::string& plain) {
#ifdef __cpp_lib_to_chars
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc() || end != plain.data() + plain.size() || std::isnan(value)) return std::nullopt;
  return value;
#else
  return parse_by_stream(plain);
#endif
}

/// The value of all of `text`. It is never NaN.
inline std::optional<double> parse_number(std::string_view text, char decimal) {
  if (spells(text, "true")) return 1;
  if (spells(text, "false")) return 0;
  std::string plain;
  for (const std::string_view sign : {"+", "-", "\xe2\x88\x92"}) {  // the last is Unicode's minus
    if (!text.starts_with(sign)) continue;
    text.remove_prefix(sign.size());
    if (sign != "+") plain = "-";
    break;
  }
  if (text.starts_with('-')) return std::nullopt;
  take_whole_part(text, decimal, plain);
  if (plain.ends_with('.') || text.starts_with(decimal == '.' ? ',' : '.')) return std::nullopt;
  for (const char c : text) plain += c == decimal ? '.' : c;
  return parse_plain(plain);
}

inline bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }
inline bool is_word(std::string_view text) { return !is_missing(text) && !is_number(text); }
inline bool has_mark(std::string_view text) { return text.find_first_of(".,") != std::string_view::npos; }

/// The decimal mark, if `text` is a number with one and not with the other. 1,5 shows it, and 1,500 does not.
inline std::optional<char> decimal_of(std::string_view text) {
  if (!has_mark(text)) return std::nullopt;
  const bool with_point = parse_number(text, '.').has_value();
  if (with_point == parse_number(text, ',').has_value()) return std::nullopt;
  return with_point ? '.' : ',';
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
