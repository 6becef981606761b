#pragma once

#include <boost/algorithm/string/replace.hpp>
#include <boost/endian/conversion.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/csv_labels.hpp>
#include <fusegrad/io/csv_layout.hpp>
#include <fusegrad/io/file_kind.hpp>
#include <set>

#ifdef FUSEGRAD_WITH_ZLIB
#include <fusegrad/io/inflate.hpp>
#endif

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail::csv {

inline void require_valid(const CsvOptions& options) {
  const auto require = [](bool holds, const std::string& rule) {
    if (!holds) throw Error(ErrorCode::invalid_option, "read_csv: " + rule);
  };
  require(options.decimal.value_or('.') == '.' || options.decimal == ',', "decimal must be '.' or ','");
  require(options.separator != '"' && options.separator != '\n' && options.separator != '\r',
          "separator cannot be a quote or a line end");
  require(options.skip_lines.value_or(0) >= 0, "skip_lines cannot be negative");
}

inline std::string read_bytes(InputFile& file, const CsvOptions& options) {
  const bool is_packed = file.peek(2) == "\x1f\x8b";
  if (!is_packed) require_kind(file, file_kind::text);
  if (std::cmp_greater(file.remaining(), options.max_bytes))
    file.fail(fmt::format("it is over max_bytes = {}", options.max_bytes));
  if (!is_packed) return file.read_text(file.remaining(), "the text");
#ifdef FUSEGRAD_WITH_ZLIB
  std::string text = gunzip(file, {options.max_bytes, options.max_ratio});
  if (const auto why = other_kind(std::string_view(text).substr(0, file_kind_bytes), file_kind::text))
    file.fail("unpacked, " + *why);
  return text;
#else
  file.fail("it is packed with gzip: unpack it first, or build fusegrad with -DFUSEGRAD_WITH_ZLIB and link zlib");
#endif
}

/// In UTF-8, with '\n' between its lines.
inline std::string read_text(InputFile& file, const CsvOptions& options) try {
  std::string text = read_bytes(file, options);
  if (text.starts_with("\xfe\xff") || text.starts_with("\xff\xfe")) {
    if (text.size() % 2 != 0) file.fail("it is cut short inside a UTF-16 character");
    std::u16string units(text.size() / 2, u'\0');
    text.copy(reinterpret_cast<char*>(units.data()), text.size());
    if (units[0] != u'\ufeff') std::ranges::for_each(units, boost::endian::endian_reverse_inplace<char16_t>);
    const std::u8string utf8 = std::filesystem::path(units).u8string();  // the one converter that is not deprecated
    text.assign(utf8.begin(), utf8.end());
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) file.fail("it has zero bytes, so it is not text: save it as CSV in UTF-8");
  // Python's csv module ends lines with the first on Windows, in a file that was opened as text.
  for (const char* end : {"\r\r\n", "\r\n", "\r"}) boost::replace_all(text, end, "\n");
  text.erase(text.find_last_not_of(" \n") + 1);
  return text;
} catch (const std::system_error&) {
  file.fail("it is not the UTF-16 that its byte order mark announces");
}

inline std::vector<std::string> column_names(std::vector<std::string> names, std::size_t width) {
  names.resize(width);
  if (names[0].starts_with("# ")) names[0].erase(0, 2);  // as NumPy writes a header
  const std::set<std::string> given(names.begin(), names.end());
  for (std::size_t column = 0; column < width; ++column) {
    if (names[column].empty() && !given.contains(std::to_string(column))) names[column] = std::to_string(column);
  }
  return names;
}

/// Whether a row starts as the sum under a spreadsheet's table does.
inline bool is_total(std::string_view first_field) {
  if (first_field.ends_with(':')) first_field.remove_suffix(1);
  return spells(first_field, "total") || spells(first_field, "totals") || spells(first_field, "grand total");
}

}  // namespace detail::csv

FUSEGRAD_FUNC Table read_csv(const std::filesystem::path& path, const CsvOptions& options) {
  namespace csv = detail::csv;
  csv::require_valid(options);
  detail::InputFile file(path);
  const std::string text = csv::read_text(file, options);
  csv::Cursor cursor{text};
  while (cursor.line <= options.skip_lines && !cursor.rest.empty())
    cursor.take(std::min(cursor.rest.find('\n'), cursor.rest.size()) + 1);
  const csv::Layout layout(file, cursor, options);

  Table table;
  table.path_ = path;
  table.options_ = options;
  table.options_.separator = layout.separator;
  table.columns_ = csv::column_names(layout.header, layout.width);
  // Files that were joined repeat their header. A row could equal one that has a single name, or only numbers.
  const bool may_repeat = layout.width > 1 && !std::ranges::all_of(layout.header, csv::is_number);
  std::size_t totals = 0;
  while (!cursor.rest.empty()) {
    const csv::Record record = cursor.take_record(layout.separator);
    if (record.line < layout.first_line || layout.is_comment(record)) continue;
    if (may_repeat && record.fields == layout.header) continue;
    if (record.filled == 0 && (!options.empty_rows || !layout.fits(record))) continue;
    layout.require_fit(file, record);
    if (csv::is_total(record.fields[0])) ++totals;
    table.lines_.push_back(record.line);
    for (const std::string& field : std::span(record.fields).first(layout.width)) {
      table.text_ += field;
      table.bounds_.push_back(table.text_.size());
    }
  }
  if (const std::size_t last = table.lines_.size() - 1;
      !options.last_row && totals == 1 && csv::is_total(table.field(last, 0))) {
    table.fail(last, 0, "may start a sum and not a sample. Set .last_row to false to drop it, or to true to keep it");
  }
  if (options.last_row == false && !table.lines_.empty()) table.lines_.pop_back();
  if (table.lines_.empty()) file.fail("it has a header and no rows");
  return table;
}

FUSEGRAD_FUNC std::vector<std::string> Table::columns_except(const std::vector<std::string>& names) const {
  const std::vector<std::size_t> found = find(names);
  const std::set<std::size_t> left_out(found.begin(), found.end());
  std::vector<std::string> rest;
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    if (!left_out.contains(column)) rest.push_back(columns_[column]);
  }
  return rest;
}

FUSEGRAD_FUNC std::vector<std::string_view> Table::texts(std::string_view name) const {
  const std::size_t column = find(std::vector{std::string(name)}).front();
  std::vector<std::string_view> fields(lines_.size());
  for (std::size_t row = 0; row < fields.size(); ++row) fields[row] = field(row, column);
  return fields;
}

FUSEGRAD_FUNC bool Table::is_numeric(std::string_view name) const { return detail::csv::are_numbers(texts(name)); }

FUSEGRAD_FUNC HostArray Table::numbers_of(ElementType element, const std::vector<std::string>& names) const {
  const std::vector<std::size_t> columns = find(names);
  const char decimal = decimal_for(columns);
  return detail::visit_element(element, [&]<Element T>(T) {
    std::vector<T> values;
    values.reserve(lines_.size() * columns.size());
    for (std::size_t row = 0; row < lines_.size(); ++row) {
      for (const std::size_t column : columns) {
        const double real = number(row, column, decimal);
        if (!detail::is_value_of<T>(real)) fail(row, column, fmt::format("is no value of {}", name_of(element)));
        if (std::integral<T> && std::abs(real) >= 0x1p53) fail(row, column, "is too large to be read exactly");
        values.push_back(detail::cast_element<T>(real));
      }
    }
    return HostArray::of(values, {rows(), std::ssize(columns)});
  });
}

FUSEGRAD_FUNC std::vector<std::string> Table::classes_in(std::size_t column, char decimal) const {
  std::set<std::string_view> seen;
  std::map<decltype(detail::csv::Label::key), bool> is_sure;
  std::vector<std::string> classes;
  for (std::size_t row = 0; row < lines_.size(); ++row) {
    const std::string_view text = field(row, column);
    if (!seen.insert(text).second) continue;
    const auto require = [&](bool holds, std::string_view why) {
      if (!holds) fail(row, column, fmt::format("{}. Correct the file, or pass labels() the classes", why));
    };
    require(!detail::csv::is_missing(text), "is a missing label");
    const detail::csv::Label label(text, decimal);
    const auto [same, is_new] = is_sure.emplace(label.key, label.is_sure);
    require(is_new || (label.is_sure && same->second), "may be an earlier label in another case or encoding");
    if (is_new) classes.emplace_back(text);
  }
  const auto value = [&](std::string_view text) { return detail::csv::parse_number(text, decimal).value_or(HUGE_VAL); };
  std::ranges::sort(classes, {}, [&](std::string_view text) { return std::pair(value(text), text); });
  return classes;
}

FUSEGRAD_FUNC Labels Table::labels(std::string_view name, std::vector<std::string> classes) const {
  const std::size_t column = find(std::vector{std::string(name)}).front();
  const char decimal = decimal_for({&column, 1});
  if (classes.empty()) classes = classes_in(column, decimal);
  std::map<std::string_view, std::int32_t> by_text;
  std::multimap<decltype(detail::csv::Label::key), std::int32_t> by_key;
  for (std::int32_t index = 0; const std::string& text : classes) {
    by_text.emplace(text, index);
    by_key.emplace(detail::csv::Label(text, decimal).key, index++);
  }
  std::vector<std::int32_t> indices;
  for (const std::string_view text : texts(name)) {
    if (!by_text.contains(text)) {
      const auto key = detail::csv::Label(text, decimal).key;
      if (by_key.count(key) != 1 || detail::csv::is_missing(text))
        fail(indices.size(), column, "is none of the classes given");
      by_text.emplace(text, by_key.find(key)->second);
    }
    indices.push_back(by_text.at(text));
  }
  return {HostArray::of(indices, {rows()}), std::move(classes)};
}

FUSEGRAD_FUNC std::vector<std::size_t> Table::find(std::span<const std::string> names) const {
  std::multimap<std::string_view, std::size_t> named;
  for (std::size_t column = 0; column < columns_.size(); ++column) named.emplace(columns_[column], column);
  std::vector<std::size_t> found;
  for (const std::string& name : names) {
    const std::size_t before = found.size();
    for (auto [match, end] = named.equal_range(name); match != end; ++match) found.push_back(match->second);
    if (found.size() == before) {
      for (const auto& [other, column] : named) {
        if (detail::csv::spells(other, name)) found.push_back(column);
      }
    }
    if (const std::size_t count = found.size() - before; count != 1) {
      detail::file_error("read", path_,
                         fmt::format("it has {} columns named {}. Its columns are {}", count, detail::excerpt(name),
                                     detail::excerpt(fmt::format("{}", fmt::join(columns_, ", ")))));
    }
  }
  return found;
}

FUSEGRAD_FUNC std::string_view Table::field(std::size_t row, std::size_t column) const {
  const std::size_t index = (row * columns_.size()) + column;
  return std::string_view(text_).substr(bounds_[index], bounds_[index + 1] - bounds_[index]);
}

/// The first number that can have only one decimal mark decides: 1,5 does, and 1,500 does not.
FUSEGRAD_FUNC char Table::decimal_for(std::span<const std::size_t> columns) const {
  if (options_.decimal) return *options_.decimal;
  // Where commas or blanks separate fields, a point is decimal by custom.
  const char* const doubtful = options_.separator == ',' || options_.separator == ' ' ? "," : ".,";
  std::optional<std::pair<std::size_t, std::size_t>> doubt;
  const auto shown_at = [&](std::size_t row, std::size_t column) -> std::optional<char> {
    const std::string_view text = field(row, column);
    if (!detail::csv::has_mark(text)) return std::nullopt;
    const bool point = detail::csv::parse_number(text, '.').has_value();
    if (point != detail::csv::parse_number(text, ',').has_value()) return point ? '.' : ',';
    if (point && !doubt && text.find_first_of(doubtful) != std::string_view::npos) doubt = {row, column};
    return std::nullopt;
  };
  for (std::size_t i = 0; i < lines_.size() * columns.size(); ++i) {
    if (const auto decimal = shown_at(i / columns.size(), columns[i % columns.size()])) return *decimal;
  }
  if (!doubt) return '.';
  for (std::size_t i = 0; i < lines_.size() * columns_.size(); ++i) {
    if (const auto decimal = shown_at(i / columns_.size(), i % columns_.size())) return *decimal;
  }
  fail(doubt->first, doubt->second, "may have decimals or thousands. Set .decimal to '.' or ','");
}

FUSEGRAD_FUNC double Table::number(std::size_t row, std::size_t column, char decimal) const {
  const std::string_view text = field(row, column);
  if (const std::optional<double> value = detail::csv::parse_number(text, decimal)) return *value;
  if (detail::csv::is_missing(text)) {
    if (options_.missing) return *options_.missing;
    fail(row, column,
         "is a missing value. Set .missing to the number that stands for it, or .empty_rows = false to drop rows that "
         "have no values");
  }
  if (detail::csv::is_number(text)) {
    fail(row, column, fmt::format("is not written with .decimal = '{}', which holds for the other numbers", decimal));
  }
  fail(row, column, "is not a number. Correct it, leave the column out, or read it with labels()");
}

FUSEGRAD_FUNC void Table::fail(std::size_t row, std::size_t column, std::string_view why) const {
  detail::file_error("read", path_,
                     fmt::format("line {}, column {}: {} {}", lines_[row], detail::excerpt(columns_[column]),
                                 detail::excerpt(field(row, column)), why));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
