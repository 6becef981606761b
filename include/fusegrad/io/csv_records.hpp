// Cuts text into records and fields.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

inline constexpr std::size_t max_columns = 1'000'000;

struct Record {
  std::int64_t line = 0;
  std::string_view text{};            ///< As it stands in the file.
  std::vector<std::string> fields{};  ///< At most one more than `max_columns`.
  std::size_t filled = 0;             ///< The fields up to the last that is not empty.
  bool misquoted = false;             ///< A quote opens a field and does not close it.

  [[nodiscard]] bool starts_with_hash() const { return text == "#" || text.starts_with("# "); }
};

/// With plain spaces for no-break ones, and no blanks at its ends.
inline std::string trimmed(std::string text) {
  for (std::size_t at = 0; (at = text.find("\xc2\xa0", at)) != std::string::npos;) text.replace(at, 2, " ");
  text.erase(text.find_last_not_of(" \t") + 1);
  return text.erase(0, text.find_first_not_of(" \t"));
}

/// A place in a text whose lines end in '\n'.
struct Cursor {
  std::string_view rest;
  std::int64_t line = 1;

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    line += std::ranges::count(taken, '\n');
    return taken;
  }

  Record take_record(char separator) {
    const std::string ends{'\n', separator, separator == ' ' ? '\t' : separator};
    const auto skip_blanks = [&] { take(rest.find_first_not_of(separator == '\t' ? " " : " \t")); };
    Record record{.line = line, .text = rest};
    do {
      skip_blanks();
      std::string quoted;  // each stretch between quotes, with the one that closes it
      while (rest.starts_with('"') && !take(1).empty()) quoted += take(std::min(rest.find('"'), rest.size()) + 1);
      std::string bare = trimmed(std::string(take(rest.find_first_of(ends))));
      record.misquoted |= !quoted.empty() && (!quoted.ends_with('"') || !bare.empty());
      record.fields.push_back(quoted.empty() ? std::move(bare) : trimmed(quoted.substr(0, quoted.size() - 1)));
      if (!record.fields.back().empty() || record.misquoted) record.filled = record.fields.size();
      if (separator == ' ') skip_blanks();
    } while (record.fields.size() <= max_columns && !rest.empty() && rest.front() != '\n' &&
             (separator == ' ' || !take(1).empty()));
    record.text.remove_suffix(rest.size());
    take(1);
    return record;
  }
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
