#pragma once

#include <fusegrad/core/file.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/io/file_kind.hpp>
#include <fusegrad/io/tuning.hpp>
#include <sstream>

namespace fusegrad::inline FUSEGRAD_ABI {
namespace detail {

inline constexpr std::string_view tuning_header = "fusegrad tuning 1";

}  // namespace detail

FUSEGRAD_FUNC void write_tuning(const std::filesystem::path& path, const Tuning& tuning) {
  detail::AtomicFile file(path);
  file.write_text(fmt::format("{}\n", detail::tuning_header));
  for (const auto& [matmul, rows, columns, stages, split_k] : tuning.choices) {
    if (matmul.empty() || matmul.find_first_of(" \t\r\n\v\f") != std::string::npos)
      file.fail(fmt::format("the matmul {} is not one word", detail::excerpt(matmul)));
    file.write_text(fmt::format("{} {} {} {} {}\n", matmul, rows, columns, stages, split_k));
  }
  file.commit();
}

FUSEGRAD_FUNC Tuning read_tuning(const std::filesystem::path& path) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  detail::InputFile file(path);
  const std::string start = file.peek(detail::file_kind_bytes);
  std::istringstream text(file.read_text(file.remaining(), "the tuning"));
  Tuning tuning;
  bool has_header = false;
  std::size_t number = 0;
  for (std::string line; std::getline(text, line);) {
    if (++number == 1 && line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    if (!std::exchange(has_header, true)) {
      if (line == detail::tuning_header) continue;
      if (const auto why = detail::other_kind(start, detail::file_kind::tuning)) file.fail(*why);
      file.fail(fmt::format("it starts with {}, and not with \"{}\"", detail::excerpt(line), detail::tuning_header));
    }
    std::istringstream words(line);
    words.imbue(std::locale::classic());
    auto& [matmul, rows, columns, stages, split_k] = tuning.choices.emplace_back();
    if (!(words >> matmul >> rows >> columns >> stages >> split_k) || !words.eof())
      file.fail(fmt::format("line {} is not a matmul and four whole numbers: {}", number, detail::excerpt(line)));
  }
  if (!has_header) file.fail("it is empty");
  return tuning;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI
