#pragma once

#include <algorithm>
#include <functional>
#include <fusegrad/core/states.hpp>
#include <map>
#include <set>
#include <utility>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// `stem_of` gives the name that a cell asks for.
template <std::invocable<const Cell&> Stem>
std::vector<NamedCell> numbered(std::span<const std::shared_ptr<Cell>> cells, Stem stem_of) {
  std::vector<NamedCell> named;
  std::set<const Cell*> seen;
  std::set<std::string> taken;
  std::map<std::string, int> repeats;
  for (const std::shared_ptr<Cell>& cell : cells) {
    if (!seen.insert(cell.get()).second) continue;
    const std::string stem = std::invoke(stem_of, *cell);
    std::string name = stem;
    while (!taken.insert(name).second) name = stem + '#' + std::to_string(++repeats[stem] + 1);
    named.push_back({std::move(name), cell});
  }
  return named;
}

FUSEGRAD_FUNC std::vector<NamedCell> named_in_order(std::span<const std::shared_ptr<Cell>> cells) {
  return numbered(cells, [](const Cell& cell) {
    const std::size_t mark = cell.name.find_last_not_of("0123456789");
    const bool has_number = mark != std::string::npos && mark + 1 < cell.name.size() && cell.name[mark] == '#';
    return has_number ? cell.name.substr(0, mark) : cell.name;
  });
}

FUSEGRAD_FUNC std::vector<NamedCell> named_apart(std::vector<std::shared_ptr<Cell>> cells) {
  std::ranges::stable_sort(cells, {}, &Cell::serial);
  return numbered(cells, &Cell::name);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
