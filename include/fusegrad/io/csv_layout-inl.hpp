#pragma once

#include <algorithm>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/csv_layout.hpp>
#include <fusegrad/io/csv_number.hpp>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

inline std::vector<Record> first_records(std::string_view text, char separator, const CsvOptions& options) {
  constexpr std::size_t most_records = 1000;
  Records records(text, separator);
  records.skip_lines(options.skip_lines.value_or(0));
  std::vector<Record> sample;
  for (std::size_t fields = 0; sample.size() < most_records && fields < 3 * max_columns;) {
    std::optional<Record> record = records.next();
    if (!record) break;
    fields += record->size;
    sample.push_back(std::move(*record));
  }
  return sample;
}

/// What a separator makes of the first records.
struct Trial {
  char separator = ',';
  std::size_t number_bytes = 0;
  std::size_t split = 0;
  std::size_t whole = 0;
};

inline Trial try_separator(std::string_view text, char separator, const CsvOptions& options) {
  Trial trial{separator};
  for (const Record& record : first_records(text, separator, options)) {
    if (record.size == 1 || record.misquoted) {
      ++trial.whole;
    } else {
      ++trial.split;
      for (const std::string& field : record.fields) trial.number_bytes += is_number(field) ? field.size() : 0;
    }
  }
  return trial;
}

/// The separator that sets most text free as numbers, and then the one that splits most records. So `1,5;2,5` has
/// semicolons.
inline char find_separator(std::string_view text, const CsvOptions& options) {
  Trial best;
  for (const char separator : {'\t', ';', '|', ','}) {
    const Trial trial = try_separator(text, separator, options);
    if (std::pair(trial.number_bytes, trial.split) > std::pair(best.number_bytes, best.split)) best = trial;
  }
  // Blanks are common inside fields. They count only where nothing else yields a number, or tabs are few among them.
  const bool may_be_blanks = best.number_bytes == 0 || (best.separator == '\t' && best.split < best.whole);
  return may_be_blanks && try_separator(text, ' ', options).number_bytes > best.number_bytes ? ' ' : best.separator;
}

/// How far the records of the commonest size are filled.
inline std::size_t find_width(std::span<const Record> sample) {
  std::map<std::size_t, std::pair<std::size_t, std::size_t>> count_and_width;
  for (const Record& record : sample) {
    auto& [count, width] = count_and_width[record.size];
    ++count;
    width = std::max(width, record.fields.size());
  }
  return std::ranges::max_element(count_and_width, {}, [](const auto& size) { return size.second; })->second.second;
}

inline bool has_number(const Record& record) { return std::ranges::any_of(record.fields, is_number); }

/// Whether the first record stands above the table. Spreadsheets pad a title with empty fields, so it may well fit.
inline bool starts_with_title(std::span<const Record> sample, const Layout& layout) {
  const Record& first = sample.front();
  if (!layout.fits(first)) return true;
  if (first[0].starts_with('#') && sample.size() > 1 && !has_number(sample[1])) return true;
  const auto filled = first.fields.size() - static_cast<std::size_t>(std::ranges::count(first.fields, ""));
  return first.fields.size() < layout.width && filled <= 2 && 2 * filled <= layout.width &&
         std::ranges::any_of(first.fields, is_word);
}

/// Whether the fields read 0, 1, 2, as pandas names columns. It leaves that of its index empty.
inline bool counts_columns(const Record& record) {
  const std::span names = std::span(record.fields).subspan(record[0].empty() ? 1 : 0);
  std::size_t count = 0;
  return record.fields.size() > 2 &&
         std::ranges::all_of(names, [&](const std::string& name) { return name == std::to_string(count++); });
}

/// A header has words where the rows below have numbers.
inline bool starts_with_header(const InputFile& file, std::span<const Record> table) {
  const Record& first = table.front();
  // For each word of the first record, by how many the numbers below it outnumber the words.
  std::map<std::size_t, int> leads;
  for (const Record& record : table.subspan(1)) {
    for (std::size_t column = 0; column < record.fields.size(); ++column) {
      if (is_word(first[column]) && !is_missing(record[column])) leads[column] += is_number(record[column]) ? 1 : -1;
    }
  }
  const bool word_over_numbers = std::ranges::any_of(leads, [](const auto& lead) { return lead.second >= 0; });
  if ((word_over_numbers || table.size() == 1) && !has_number(first)) return true;
  if (!word_over_numbers && has_number(first) && !counts_columns(first)) return false;
  file.fail(fmt::format("line {} may be names or data: {}. Set .header to true or false", first.line,
                        excerpt(fmt::format("{}", fmt::join(first.fields, ", ")))));
}

FUSEGRAD_FUNC Layout find_layout(const InputFile& file, std::string_view text, const CsvOptions& options) {
  Layout layout{.separator = options.separator ? *options.separator : find_separator(text, options)};
  const std::vector<Record> sample = first_records(text, layout.separator, options);
  if (sample.empty()) file.fail("it has no rows");
  layout.width = find_width(sample);
  if (layout.width > max_columns) file.fail(fmt::format("it has more than {} columns", max_columns));

  std::span table(sample);
  const Record* title = nullptr;
  for (; !options.skip_lines && table.size() > 1 && starts_with_title(table, layout); table = table.subspan(1)) {
    const Record& above = table.front();
    if (!is_comment(above) && !above[0].starts_with("sep=")) title = &above;
  }
  const Record& first = table.front();
  require_fit(file, layout, first);
  layout.lines_above = first.line - 1;

  // Only a header proves that what stands above it is a title, and not a broken header or row.
  if (title != nullptr && (has_number(first) || options.header == false)) {
    file.fail(fmt::format(
        "line {} fills {} fields, and the table below it has {}. If it is a title, set .skip_lines = {}; if it is a "
        "row, set .skip_lines = {}{}",
        title->line, title->fields.size(), layout.width, layout.lines_above, title->line - 1,
        layout.separator == ',' && layout.width == 2 ? "; if the commas are decimal, set .separator = ';'" : ""));
  }
  layout.has_header = options.header ? *options.header : starts_with_header(file, table);
  return layout;
}

FUSEGRAD_FUNC void require_fit(const InputFile& file, const Layout& layout, const Record& record) {
  if (layout.fits(record)) return;
  if (record.misquoted) {
    file.fail(fmt::format(
        "line {}: a quote opens a field and does not close it. A quote inside a field is written twice", record.line));
  }
  file.fail(fmt::format("line {} has {} fields, and the table has {}, with .separator = '{}'", record.line, record.size,
                        layout.width, layout.separator == '\t' ? "\\t" : std::string(1, layout.separator)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv
