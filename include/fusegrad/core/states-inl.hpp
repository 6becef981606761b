#pragma once

#include <cstdint>
#include <fusegrad/core/states.hpp>
#include <map>
#include <set>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<NamedCell> named_apart(std::vector<std::shared_ptr<Cell>> cells) {
  std::map<std::uint64_t, std::shared_ptr<Cell>> by_age;
  for (std::shared_ptr<Cell>& cell : cells) by_age.emplace(cell->serial, std::move(cell));
  std::vector<NamedCell> named;
  std::set<std::string> taken;
  std::map<std::string, int> repeats;
  for (const auto& [serial, cell] : by_age) {
    std::string name = cell->name;
    while (!taken.insert(name).second) name = cell->name + '#' + std::to_string(++repeats[cell->name] + 1);
    named.push_back({std::move(name), cell});
  }
  return named;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
