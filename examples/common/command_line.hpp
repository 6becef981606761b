// Apart from the examples, because CLI11 takes longer to compile than any of them.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace example {

/// A name without dashes is an argument that must be given. Numbers must be above 0, and a `bool` is a flag.
struct Option {
  std::string name;
  std::variant<std::string*, std::int64_t*, double*, bool*> value;
  std::string help;
};

/// Ends the program after --help or a mistake.
void parse_command_line(int argc, char** argv, const std::string& description, const std::vector<Option>& options);

}  // namespace example
