// Reads what a script has recorded: on each line a name and numbers.
#pragma once

#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <support/backends.hpp>

namespace support {

inline std::map<std::string, Reals> read_records(const std::string& path) {
  std::map<std::string, Reals> records;
  std::ifstream file(path);
  REQUIRE(file.is_open());
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    records[name].assign(std::istream_iterator<double>(words), {});
  }
  return records;
}

}  // namespace support
