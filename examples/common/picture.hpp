#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace example {

struct Picture {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> pixels{};  ///< Red, green and blue for each, row by row from the top.
};

/// PNG, JPEG, BMP, GIF, TGA or binary PNM. Grey becomes colour, and transparency is dropped.
Picture read_picture(const std::string& path);
void write_png(const std::string& path, const Picture& picture);

}  // namespace example
