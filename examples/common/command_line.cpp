#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <concepts>
#include <cstdlib>

namespace example {

void parse_command_line(int argc, char** argv, const std::string& description, const std::vector<Option>& options) {
  CLI::App app(description + " FUSEGRAD_DEVICE picks the device.");
  const auto above_zero = [](const std::string& text) {
    return std::strtod(text.c_str(), nullptr) > 0 ? "" : text + " is no number above 0";
  };
  for (const Option& option : options) {
    const auto add = [&]<class T>(T* value) {
      if constexpr (std::same_as<T, bool>) {
        app.add_flag(option.name, *value, option.help);
      } else {
        CLI::Option* added = app.add_option(option.name, *value, option.help)->capture_default_str();
        added->required(!option.name.starts_with('-'));
        if constexpr (!std::same_as<T, std::string>) added->check(above_zero);
      }
    };
    std::visit(add, option.value);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));  // NOLINT(concurrency-mt-unsafe): no other thread has started
  }
}

}  // namespace example
