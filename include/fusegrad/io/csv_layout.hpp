// Finds the table in a text: its separator, its width, where it starts, and whether it has a header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <fusegrad/core/config.hpp>
#include <fusegrad/core/file.hpp>
#include <fusegrad/io/csv.hpp>
#include <fusegrad/io/csv_records.hpp>
#include <string_view>

namespace fusegrad::inline FUSEGRAD_ABI::detail::csv {

struct Layout {
  char separator = ',';
  std::size_t width = 0;
  std::int64_t lines_above = 0;
  bool has_header = false;

  /// Empty fields past the last column do not count.
  [[nodiscard]] bool fits(const Record& record) const {
    return !record.misquoted && record.size >= width && record.fields.size() <= width;
  }
};

/// Judges by the first records. It never passes over a row of data unasked: where it is in doubt, it throws.
FUSEGRAD_FUNC Layout find_layout(const InputFile& file, std::string_view text, const CsvOptions& options);

FUSEGRAD_FUNC void require_fit(const InputFile& file, const Layout& layout, const Record& record);

/// Whether a record that does not fit the table is a remark.
inline bool is_comment(const Record& record) {
  return !record.misquoted && (record[0] == "#" || record[0].starts_with("# "));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::csv

#ifndef FUSEGRAD_COMPILED
#include <fusegrad/io/csv_layout-inl.hpp>
#endif
