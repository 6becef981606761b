#pragma once

#include <algorithm>
#include <cmath>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/csv_layout.hpp>
#include <fusegrad/io/csv_number.hpp>
#include <map>
#include <numeric>
#include <set>
#include <system_error>
#include <utility>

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

inline std::string utf8_from_utf16(const InputFile& file, std::string_view bytes) {
  if (bytes.size() % 2 != 0) file.fail("it is cut short inside a UTF-16 character");
  const std::size_t high = bytes.starts_with('\xfe') ? 0 : 1;
  std::u16string units;
  for (std::size_t i = 0; i < bytes.size(); i += 2) {
    units += static_cast<char16_t>((static_cast<std::uint8_t>(bytes[i + high]) * 256) +
                                   static_cast<std::uint8_t>(bytes[i + 1 - high]));
  }
  try {
    const std::u8string text = std::filesystem::path(units).u8string();  // the one converter that is not deprecated
    return {text.begin(), text.end()};
  } catch (const std::system_error&) {
    file.fail("it is not the UTF-16 that its byte order mark announces");
  }
}

inline std::string read_text(InputFile& file, std::int64_t max_bytes) {
  if (std::cmp_greater(file.remaining(), max_bytes)) {
    file.fail(fmt::format("it has {} bytes, more than max_bytes = {}", file.remaining(), max_bytes));
  }
  std::string text = file.read_text(file.remaining(), "the text");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = utf8_from_utf16(file, text);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) {
    file.fail("it has zero bytes, as workbooks and packed files do: save it as CSV in UTF-8");
  }
  return text;
}

inline std::vector<std::string> column_names(const Record& header, std::size_t width) {
  std::vector<std::string> names;
  for (std::size_t column = 0; column < width; ++column) {
    std::string_view name = header[column];
    if (column == 0 && name.starts_with("# ")) name.remove_prefix(2);  // as NumPy writes a header
    names.push_back(name.empty() ? std::to_string(column) : std::string(name));
  }
  return names;
}

/// Whether a row starts as the sum under a spreadsheet's table does.
inline bool is_total(std::string_view first_field) {
  if (first_field.ends_with(':')) first_field.remove_suffix(1);
  return spells(first_field, "total") || spells(first_field, "totals") || spells(first_field, "grand total");
}

inline std::vector<std::string> in_class_order(const std::set<std::string_view>& texts) {
  std::vector<std::string> classes(texts.begin(), texts.end());
  std::ranges::sort(classes, {},
                    [](std::string_view text) { return std::pair(parse_number(text, '.').value_or(HUGE_VAL), text); });
  return classes;
}

}  // namespace detail::csv

FUSEGRAD_FUNC Table read_csv(const std::filesystem::path& path, const CsvOptions& options) {
  namespace csv = detail::csv;
  csv::require_valid(options);
  detail::InputFile file(path);
  const std::string text = csv::read_text(file, options.max_bytes);
  const csv::Layout layout = csv::find_layout(file, text, options);
  csv::Records records(text, layout.separator);
  records.skip_lines(layout.lines_above);
  const csv::Record header = layout.has_header ? records.next().value_or(csv::Record()) : csv::Record();

  Table table;
  table.path_ = path;
  table.options_ = options;
  table.options_.separator = layout.separator;
  table.columns_ = csv::column_names(header, layout.width);
  std::size_t totals = 0;
  while (const std::optional<csv::Record> record = records.next()) {
    if (!layout.fits(*record) && csv::is_comment(*record)) continue;
    csv::require_fit(file, layout, *record);
    if (record->fields == header.fields && std::ranges::all_of(header.fields, csv::is_word)) continue;  // joined files
    if (csv::is_total((*record)[0])) ++totals;
    table.lines_.push_back(record->line);
    for (std::size_t column = 0; column < layout.width; ++column) {
      table.text_ += (*record)[column];
      table.bounds_.push_back(table.text_.size());
    }
  }
  if (table.lines_.empty()) file.fail("it has a header and no rows");
  if (const std::size_t last = table.lines_.size() - 1;
      !options.last_row && totals == 1 && csv::is_total(table.field(last, 0))) {
    table.fail(last, 0, "may start a sum and not a sample. Set .last_row to false to drop it, or to true to keep it");
  }
  if (options.last_row == false) table.lines_.pop_back();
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

FUSEGRAD_FUNC bool Table::is_numeric(std::string_view name) const {
  std::int64_t lead = 0;
  for (const std::string_view text : texts(name)) {
    if (!detail::csv::is_missing(text)) lead += detail::csv::is_number(text) ? 1 : -1;
  }
  return lead > 0;
}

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

FUSEGRAD_FUNC Labels Table::labels(std::string_view name, std::vector<std::string> classes) const {
  const std::size_t column = find(std::vector{std::string(name)}).front();
  if (classes.empty()) {
    std::set<std::string_view> texts;
    for (std::size_t row = 0; row < lines_.size(); ++row) {
      if (field(row, column).empty()) fail(row, column, "is no label. Fill it in, or pass \"\" as one of the classes");
      texts.insert(field(row, column));
    }
    classes = detail::csv::in_class_order(texts);
  }
  std::map<std::string_view, std::int32_t> index_of;
  for (std::int32_t index = 0; const std::string& text : classes) index_of.emplace(text, index++);
  std::vector<std::int32_t> indices;
  for (std::size_t row = 0; row < lines_.size(); ++row) {
    const auto found = index_of.find(field(row, column));
    if (found == index_of.end()) fail(row, column, fmt::format("is none of the {} classes given", classes.size()));
    indices.push_back(found->second);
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

FUSEGRAD_FUNC std::optional<char> Table::decimal_shown_by(std::span<const std::size_t> columns) const {
  for (std::size_t row = 0; row < lines_.size(); ++row) {
    for (const std::size_t column : columns) {
      if (const std::optional<char> decimal = detail::csv::decimal_of(field(row, column))) return decimal;
    }
  }
  return std::nullopt;
}

FUSEGRAD_FUNC char Table::decimal_for(std::span<const std::size_t> columns) const {
  if (options_.decimal) return *options_.decimal;
  if (const std::optional<char> decimal = decimal_shown_by(columns)) return *decimal;

  // Any number with a mark now reads both ways. Where commas or blanks separate fields, a point is decimal by custom.
  const bool point_is_decimal = options_.separator == ',' || options_.separator == ' ';
  for (std::size_t row = 0; row < lines_.size(); ++row) {
    for (const std::size_t column : columns) {
      const std::string_view text = field(row, column);
      if (text.find_first_of(point_is_decimal ? "," : ".,") == std::string_view::npos) continue;
      if (!detail::csv::is_number(text)) continue;
      std::vector<std::size_t> all(columns_.size());
      std::iota(all.begin(), all.end(), std::size_t{0});
      if (const std::optional<char> decimal = decimal_shown_by(all)) return *decimal;
      fail(row, column, "may have decimals or thousands. Set .decimal to '.' or ','");
    }
  }
  return '.';
}

FUSEGRAD_FUNC double Table::number(std::size_t row, std::size_t column, char decimal) const {
  const std::string_view text = field(row, column);
  if (const std::optional<double> value = detail::csv::parse_number(text, decimal)) return *value;
  if (detail::csv::is_missing(text)) {
    if (options_.missing) return *options_.missing;
    fail(row, column, "is a missing value. Fill it in, or set .missing to the number that stands for it");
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
