// The command line, apart from main.cpp because CLI11 is slow to compile.
#pragma once

#include <cstdint>
#include <fusegrad/io/csv.hpp>
#include <optional>
#include <string>
#include <vector>

struct Options {
  std::string file;
  std::string target;
  std::vector<std::string> ignore;
  std::optional<bool> classify;  ///< Left out, the target's values decide.
  double validation = 0.2;
  std::int64_t steps = 2000;
  std::uint64_t seed = 0;
  fusegrad::CsvOptions csv;
};

/// Ends the program after --help or a mistake.
Options parse_options(int argc, char** argv);
