// Tables of text: CSV, TSV and their relatives, as people and spreadsheets save them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fusegrad/core/config.hpp>
#include <fusegrad/io/host_array.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI {

/// The first five are found from the file when they are unset. Where it leaves one open, the error names it.
struct CsvOptions {
  std::optional<char> separator{};           ///< A space stands for any run of blanks.
  std::optional<char> decimal{};             ///< '.' or ','.
  std::optional<std::int64_t> skip_lines{};  ///< The lines above the table and its header.
  std::optional<bool> header{};              ///< Whether the table's first row names the columns.
  std::optional<bool> last_row{};            ///< False for a table that ends in a row of sums.
  std::optional<double> missing{};           ///< The number for an empty field, NA, NaN or ?. Unset, they are errors.
  std::int64_t max_bytes = std::int64_t{4} << 30;
  /// False drops the rows whose fields are all empty, which a spreadsheet may have as padding.
  bool empty_rows = true;
  /// A gzipped file may grow past 64 MiB only up to so many times its size, unlike a gzip bomb.
  std::int64_t max_ratio = 100;
};

struct Labels {
  HostArray indices;  ///< int32[rows], into `classes`.
  std::vector<std::string> classes;
};

class Table;

/// Reads UTF-8, or UTF-16 with a byte order mark. The file may be gzipped if the library is built with
/// FUSEGRAD_WITH_ZLIB, which CMake defines if it finds zlib. Throws `bad_file`.
FUSEGRAD_FUNC Table read_csv(const std::filesystem::path& path, const CsvOptions& options = {});

/// A file's fields. A column is interpreted only when it is asked for, so the others may hold anything. Whatever the
/// file cannot give throws `bad_file`, with the line and the column.
class Table {
 public:
  /// A column that has no name is called by its position, from "0". Where no name is exactly the one asked for, case
  /// is ignored.
  [[nodiscard]] const std::vector<std::string>& columns() const { return columns_; }
  [[nodiscard]] FUSEGRAD_FUNC std::vector<std::string> columns_except(const std::vector<std::string>& names) const;
  [[nodiscard]] std::int64_t rows() const { return std::ssize(lines_); }
  /// The line of the file on which a row starts, for messages.
  [[nodiscard]] std::int64_t line(std::int64_t row) const { return lines_.at(static_cast<std::size_t>(row)); }

  /// A column's fields as they are, valid while this lives.
  [[nodiscard]] FUSEGRAD_FUNC std::vector<std::string_view> texts(std::string_view name) const;
  /// Whether most of a column's fields, but for the missing ones, are numbers. A slip in one does not make it text.
  [[nodiscard]] FUSEGRAD_FUNC bool is_numeric(std::string_view name) const;

  /// `[rows, names.size()]`, in the order of `names`.
  template <Element T = float>
  [[nodiscard]] HostArray numbers(const std::vector<std::string>& names) const {
    return numbers_of(element_type_of<T>, names);
  }

  /// Labels of equal value, or that differ only in case or in Unicode form, are one class. Classes are sorted: numbers
  /// by value, then words by their bytes. Given `classes` are used as they are, as to number a test set like a training
  /// set.
  [[nodiscard]] FUSEGRAD_FUNC Labels labels(std::string_view name, std::vector<std::string> classes = {}) const;

 private:
  friend Table read_csv(const std::filesystem::path& path, const CsvOptions& options);
  Table() = default;

  [[nodiscard]] FUSEGRAD_FUNC HostArray numbers_of(ElementType element, const std::vector<std::string>& names) const;
  [[nodiscard]] FUSEGRAD_FUNC std::vector<std::size_t> find(std::span<const std::string> names) const;
  [[nodiscard]] FUSEGRAD_FUNC std::string_view field(std::size_t row, std::size_t column) const;
  [[nodiscard]] FUSEGRAD_FUNC char decimal_for(std::span<const std::size_t> columns) const;
  [[nodiscard]] FUSEGRAD_FUNC double number(std::size_t row, std::size_t column, char decimal) const;
  [[nodiscard]] FUSEGRAD_FUNC std::vector<std::string> classes_in(std::size_t column, char decimal) const;
  [[noreturn]] FUSEGRAD_FUNC void fail(std::size_t row, std::size_t column, std::string_view why) const;

  std::filesystem::path path_;
  CsvOptions options_;
  std::vector<std::string> columns_;
  std::vector<std::int64_t> lines_;     ///< Where each row starts in the file.
  std::string text_;                    ///< All fields end to end, row by row.
  std::vector<std::size_t> bounds_{0};  ///< Where each field starts in `text_`, and where the last ends.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/csv-inl.hpp>
#endif
