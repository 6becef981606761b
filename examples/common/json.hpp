#pragma once

#include <concepts>
#include <exception>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "text.hpp"

namespace example {

/// What `interpret` makes of a JSON file. Any error names the file.
template <std::invocable<const nlohmann::json&> Interpret>
auto read_json(const std::filesystem::path& path, const Interpret& interpret) {
  const std::string text = read_file(path);
  try {
    return interpret(nlohmann::json::parse(text));
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + ": " + printable(error.what()));
  }
}

/// Throws if `object` has another value for one of the `settings`.
inline void require_settings(const nlohmann::json& object, const nlohmann::json& settings) {
  for (const auto& [key, wanted] : settings.items()) {
    if (!object.contains(key) || object[key] == wanted) continue;
    throw std::runtime_error(key + " is " + object[key].dump() + ", and this example needs " + wanted.dump());
  }
}

}  // namespace example
