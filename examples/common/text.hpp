#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || is_directory(path)) throw std::runtime_error(path.string() + " cannot be opened as a file");
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Without the white space at their ends, a byte order mark, and the empty lines at the end.
inline std::vector<std::string> read_lines(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  std::istringstream stream(text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line.erase(line.find_last_not_of(" \t\r") + 1));
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

/// With spaces for the control characters that a terminal would take for commands.
inline std::string printable(std::string text) {
  const auto is_command = [](unsigned char byte) {
    return (byte < ' ' && byte != '\n' && byte != '\t') || byte == 127;
  };
  std::ranges::replace_if(text, is_command, ' ');
  return text;
}

}  // namespace example
