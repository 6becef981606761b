// Cuts text into records and fields.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

inline constexpr std::size_t max_columns = 1'000'000;

/// With plain spaces for no-break ones, and no blanks at its ends.
inline std::string tidied(std::string_view text) {
  std::string plain;
  for (const char c : text) {
    if (c == '\xa0' && plain.ends_with('\xc2')) {
      plain.back() = ' ';
    } else {
      plain += c;
    }
  }
  plain.erase(plain.find_last_not_of(" \t") + 1);
  plain.erase(0, plain.find_first_not_of(" \t"));
  return plain;
}

struct Record {
  std::int64_t line = 0;
  std::size_t size = 0;               ///< The number of fields, empty ones included.
  std::vector<std::string> fields{};  ///< Up to the last that is not empty.
  bool misquoted = false;             ///< A quote opens a field and does not close it.

  [[nodiscard]] std::string_view operator[](std::size_t column) const {
    return column < fields.size() ? fields[column] : std::string_view();
  }
};

class Records {
 public:
  Records(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  void skip_lines(std::int64_t count) {
    for (; count > 0 && !rest_.empty(); --count) {
      take(rest_.find_first_of("\r\n"));
      end_line();
    }
  }

  /// The next record that has any text. Fields past `max_columns` are only counted.
  std::optional<Record> next() {
    while (!rest_.empty()) {
      Record record{.line = line_};
      do {
        if (std::string text = tidied(field(record)); !text.empty()) {
          record.fields.resize(std::min(record.size, max_columns));
          record.fields.push_back(std::move(text));
        }
        ++record.size;
      } while (end_field());
      end_line();
      if (!record.fields.empty() || record.misquoted) return record;
    }
    return std::nullopt;
  }

 private:
  std::string field(Record& record) {
    skip_blanks();
    if (!accept('"')) return std::string(bare());
    std::string text;
    while (!rest_.empty()) {
      if (accept('"')) {
        if (!accept('"')) {
          if (!tidied(bare()).empty()) record.misquoted = true;
          return text;
        }
        text += '"';
      } else {
        text += end_line() ? "\n" : take(1);
      }
    }
    record.misquoted = true;
    return text;
  }

  std::string_view bare() {
    const auto ends = [&](char c) { return separates(c) || c == '\n' || c == '\r'; };
    return take(static_cast<std::size_t>(std::ranges::find_if(rest_, ends) - rest_.begin()));
  }

  /// Whether another field follows in this record.
  bool end_field() {
    if (separator_ != ' ') return accept(separator_);
    skip_blanks();
    return !rest_.empty() && rest_.front() != '\n' && rest_.front() != '\r';
  }

  bool end_line() {
    const bool had_return = accept('\r');
    const bool ended = accept('\n') || had_return;
    if (ended) ++line_;
    return ended;
  }

  void skip_blanks() { take(rest_.find_first_not_of(separator_ == '\t' ? " " : " \t")); }
  [[nodiscard]] bool separates(char c) const { return c == separator_ || (separator_ == ' ' && c == '\t'); }
  bool accept(char c) { return rest_.starts_with(c) && !take(1).empty(); }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  char separator_;
  std::int64_t line_ = 1;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
