#include "config.hpp"

#include <algorithm>
#include <common/json.hpp>
#include <stdexcept>

namespace resnet {

Config read_config(const std::filesystem::path& folder) {
  return example::read_json(folder / "config.json", [](const nlohmann::json& file) {
    if (!file.contains("pretrained_cfg")) throw std::runtime_error("it has no pretrained_cfg, as timm's files do");
    example::require_settings(file, {{"architecture", "resnet18"}, {"global_pool", "avg"}});
    const nlohmann::json& pictures = file.at("pretrained_cfg");
    example::require_settings(pictures,
                              {{"input_size", {3, side, side}}, {"interpolation", "bicubic"}, {"crop_mode", "center"}});
    Config config{file.at("num_classes"), file.value("label_names", std::vector<std::string>()),
                  pictures.at("crop_pct"), pictures.at("mean"), pictures.at("std")};
    if (config.classes < 1) throw std::runtime_error("num_classes must be at least 1");
    if (config.crop < 0.01 || config.crop > 1) throw std::runtime_error("crop_pct must lie in [0.01, 1]");
    if (std::ranges::min(config.deviation) <= 0) throw std::runtime_error("std must be above 0");
    return config;
  });
}

}  // namespace resnet
