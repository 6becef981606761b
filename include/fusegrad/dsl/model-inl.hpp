#pragma once

#include <fusegrad/core/hash.hpp>
#include <fusegrad/dsl/model.hpp>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<Member> distinct(std::vector<Member> members) {
  std::unordered_set<const Cell*> seen;
  std::vector<Member> kept;
  for (Member& member : members) {
    Cell& cell = cell_of(member.variable.node);
    if (!seen.insert(&cell).second) continue;
    if (member.path.empty()) member.path = cell.name;
    if (cell.name == unnamed) cell.name = member.path;
    kept.push_back(std::move(member));
  }
  return kept;
}

FUSEGRAD_FUNC void redraw(const std::vector<Member>& members, std::uint64_t seed) {
  for (std::size_t i = 0; i < members.size(); ++i) {
    Initializer initial = members[i].variable.initial;
    initial.seed = mix(mix(seed, 0), i);
    write(cell_of(members[i].variable.node), std::move(initial));
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
