// What timm's config.json says of a network.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

namespace resnet {

/// Of the pictures that the network sees.
inline constexpr int side = 224;

struct Config {
  int classes = 0;
  std::vector<std::string> names{};  ///< Of the classes. Those of ImageNet are not in the file.
  double crop = 1;                   ///< The share of a picture's shorter side that is kept.
  std::array<float, 3> mean{0, 0, 0};
  std::array<float, 3> deviation{1, 1, 1};
};

Config read_config(const std::filesystem::path& folder);

}  // namespace resnet
