// Finds the table in a text, from its first records. Where they can be read in two ways, it throws.
#pragma once

#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/csv_number.hpp>
#include <fusegrad/io/csv_records.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

inline bool has_number(const Record& record) { return std::ranges::any_of(record.fields, is_number); }

/// What a separator makes of the first records, without blank lines.
struct Sample {
  Sample(Cursor cursor, char between) : separator(between) {
    std::map<std::size_t, std::size_t> counts;
    for (std::size_t fields = 0; !cursor.rest.empty() && records.size() < 1000 && fields < 3 * max_columns;) {
      Record record = cursor.take_record(separator);
      const std::size_t own = record.fields.size();
      if (own == 1 && trimmed(std::string(record.text)).empty()) continue;
      if (!record.misquoted && !record.starts_with_hash() &&
          std::pair(++counts[own], own) > std::pair(counts[size], size))
        size = own;
      fields += own;
      records.push_back(std::move(record));
    }
    score = size > 1 ? counts[size] : 0;
  }

  char separator;
  std::vector<Record> records;
  std::size_t size = 1;   ///< The commonest number of fields.
  std::size_t score = 0;  ///< The records that have so many, if that is more than one.
};

/// Blanks are common inside fields, so they count only where nothing else does, and only between numbers.
inline Sample find_separator(const InputFile& file, Cursor start, std::optional<char> decimal) {
  const std::array samples{Sample(start, '\t'), Sample(start, ';'), Sample(start, ','), Sample(start, '|')};
  const Sample& commas = samples[2];
  const Sample& best = *std::ranges::max_element(samples, {}, &Sample::score);
  const auto has_text_comma = [](const Record& record) {
    return std::ranges::any_of(
        record.fields, [](std::string_view x) { return x.find(',') != std::string_view::npos && !is_number(x); });
  };
  if (&best < &commas && best.score > 0) {
    if (commas.score < best.score || std::ranges::none_of(best.records, has_text_comma)) return best;
    file.fail(fmt::format("its fields may lie between commas or {}. Set .separator",
                          &best == samples.data() ? "tabs" : "semicolons"));
  }
  const auto is_fraction = [](const Record& x) {
    return x.filled == 2 && !x.fields[0].empty() && parse_number(x.text, ',');
  };
  const auto is_one_field = [&](const Record& x) {
    return x.fields.size() == 1 || x.starts_with_hash() || is_fraction(x);
  };
  if (const auto doubt = std::ranges::find_if(commas.records, is_fraction);
      decimal != '.' && doubt != commas.records.end() && std::ranges::all_of(commas.records, is_one_field)) {
    if (decimal) return samples[1];
    file.fail(
        fmt::format("line {}: {} may be two numbers, or one with a decimal comma. Set .separator = ',' for two "
                    "columns, or .separator = ';' for one",
                    doubt->line, excerpt(doubt->text)));
  }
  if (best.score > 0) return best;
  const Sample blanks(start, ' ');
  const bool most =
      std::cmp_greater(2 * blanks.score, std::ranges::count(blanks.records, false, &Record::starts_with_hash));
  const auto is_row = [&](const Record& record) { return record.fields.size() == blanks.size && has_number(record); };
  return most && std::ranges::any_of(blanks.records, is_row) ? blanks : commas;
}

/// The fields of a column that are not missing, in the rows that differ from the first.
inline std::vector<std::string_view> fields_below_first(std::span<const Record> table, std::size_t column) {
  std::vector<std::string_view> fields;
  for (const Record& row : table) {
    if (row.filled > column && row.text != table.front().text && !is_missing(row.fields[column]))
      fields.emplace_back(row.fields[column]);
  }
  return fields;
}

inline std::map<std::string_view, int> count_each(std::span<const std::string_view> fields) {
  std::map<std::string_view, int> counts;
  for (const std::string_view field : fields) ++counts[field];
  return counts;
}

/// Whether the first row differs from those below it as a header does. None if it may be names or data.
inline std::optional<bool> is_header(std::span<const Record> table) {
  const Record& first = table.front();
  if (table.size() == 1) return !has_number(first);
  bool word_over_numbers = false;
  bool word_recurs = false;
  std::ptrdiff_t labels = 0;  // the most fields below a word that repeat each other, where all but one do
  int numbers = 0;
  bool all_count = true;            // from 0, as pandas names columns
  bool all_large_and_whole = true;  // as years are
  bool all_whole_over_fractions = true;
  bool all_far_larger = true;
  const auto size = [](std::string_view x) {
    return std::abs(parse_number(x, '.').value_or(parse_number(x, ',').value_or(0)));
  };
  for (std::size_t column = 0; column < first.filled; ++column) {
    const std::string& name = first.fields[column];
    const std::vector<std::string_view> below = fields_below_first(table, column);
    const std::map<std::string_view, int> uses = count_each(below);
    if (is_number(name)) {
      const double own = size(name);
      all_count &= name == std::to_string(numbers++);
      all_large_and_whole &= own >= 100 && !has_mark(name);
      all_whole_over_fractions &= !has_mark(name) && !below.empty() && std::ranges::all_of(below, has_mark);
      all_far_larger &= own >= 100 && std::ranges::all_of(below, [&](auto field) { return own > 10 * size(field); });
    } else if (!is_missing(name)) {
      const auto unique = std::ranges::count(uses, 1, [](const auto& use) { return use.second; });
      labels = std::max(labels, unique > 1 ? 0 : std::ssize(below) - unique);
      word_over_numbers |= !below.empty() && 2 * std::ranges::count_if(below, is_number) >= std::ssize(below);
      word_recurs |= uses.contains(name);
    }
  }
  if (numbers == 0) return word_over_numbers || (labels > 0 && !word_recurs) ? std::optional(true) : std::nullopt;
  if (word_recurs && !word_over_numbers) return false;
  if (numbers > 1 && all_whole_over_fractions && (all_count || all_far_larger)) return true;
  const bool is_odd = all_count || all_large_and_whole || all_whole_over_fractions || all_far_larger;
  return is_odd || word_over_numbers || labels > 3 ? std::nullopt : std::optional(false);
}

struct Layout {
  Layout(const InputFile& file, Cursor start, const CsvOptions& options) {
    const Sample sample =
        options.separator ? Sample(start, *options.separator) : find_separator(file, start, options.decimal);
    separator = sample.separator;
    std::vector<std::string_view> first_column;
    for (const Record& record : sample.records) {
      if (record.fields.size() > max_columns) file.fail(fmt::format("it has more than {} columns", max_columns));
      if (record.fields.size() == sample.size) width = std::max(width, record.filled);
      if (!record.starts_with_hash()) first_column.emplace_back(record.fields[0]);
    }
    if (width == 0) file.fail("it has no rows");
    starts_with_numbers = are_numbers(first_column);

    std::span table(sample.records);
    const Record* title = nullptr;
    for (; !options.skip_lines && table.size() > 1 && is_above_table(table[0], table[1]); table = table.subspan(1)) {
      if (!table[0].starts_with_hash() || (fits(table[0]) && !is_comment(table[0]))) title = &table.front();
    }
    const Record& first = table.front();
    require_fit(file, first);
    first_line = first.line;
    const std::optional<bool> has_header = options.header ? options.header : is_header(table);
    if (title != nullptr && title->filled + 1 == width && title->text[0] == '"' && first.text[0] == '"' &&
        has_number(first)) {
      header = title->fields;  // of R's write.table, which has no name for the row names
      header.insert(header.begin(), "");
    } else if (title != nullptr &&
               (has_header == false || has_number(first) || std::ranges::none_of(table, has_number))) {
      // Only words above numbers prove that what stands higher up is a title, and not a broken header or row.
      file.fail(
          fmt::format("line {} fills {} fields, and the table below it has {}, with .separator = '{}'. If it is a "
                      "title, set .skip_lines = {}; if it is a row, set .skip_lines = {}",
                      title->line, title->filled, width, shown_separator(), first.line - 1, title->line - 1));
    } else if (!has_header) {
      file.fail(fmt::format("line {} may be names or data: {}. Set .header to true or false", first.line,
                            excerpt(first.text)));
    } else if (*has_header) {
      header = first.fields;
      ++first_line;
    }
  }

  /// Empty fields past the last column do not count.
  [[nodiscard]] bool fits(const Record& x) const {
    return !x.misquoted && x.fields.size() >= width && x.filled <= width;
  }

  /// Text may start with a hash too, so a comment must be a line that cannot be a row.
  [[nodiscard]] bool is_comment(const Record& x) const {
    return x.starts_with_hash() && !x.misquoted &&
           (starts_with_numbers || separator == ' ' || (x.fields.size() == 1 && width > 1));
  }

  /// NumPy writes its header as the last comment. Spreadsheets pad a title with empty fields.
  [[nodiscard]] bool is_above_table(const Record& record, const Record& next) const {
    if (!fits(record)) return true;
    if (record.starts_with_hash()) return separator == ' ' || next.starts_with_hash() || !has_number(next);
    return 2 * record.filled <= width && !has_number(record);
  }

  [[nodiscard]] std::string shown_separator() const { return separator == '\t' ? "\\t" : std::string{separator}; }

  void require_fit(const InputFile& file, const Record& record) const {
    if (record.misquoted) file.fail(fmt::format("line {}: a quote opens a field and does not close it", record.line));
    if (fits(record)) return;
    file.fail(fmt::format("line {} has {} fields, and the table has {}, with .separator = '{}'", record.line,
                          record.fields.size(), width, shown_separator()));
  }

  char separator = ',';
  std::size_t width = 0;
  bool starts_with_numbers = false;
  std::vector<std::string> header;
  std::int64_t first_line = 0;  ///< No row starts above it.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
