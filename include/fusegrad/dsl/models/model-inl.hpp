#pragma once

#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/core/hash.hpp>
#include <fusegrad/dsl/models/model.hpp>
#include <fusegrad/ir/loop.hpp>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC std::vector<Member> distinct(std::vector<Member> members, const std::string& parent) {
  std::unordered_set<const Cell*> seen;
  std::vector<Member> kept;
  for (Member& member : members) {
    Cell& cell = cell_of(member.variable.node);
    if (!seen.insert(&cell).second) continue;
    if (member.path.empty()) member.path = cell.name;
    if (cell.name == unnamed || cell.name == member.variable.settings->label)
      cell.name = child_path(parent, member.path);
    const auto is_namesake = [&](const Member& other) { return other.path == member.path; };
    if (!member.variable.settings->label.empty() && std::ranges::any_of(kept, is_namesake))
      throw Error(ErrorCode::invalid_option, fmt::format("two members of the model are named \"{}\"", member.path));
    kept.push_back(std::move(member));
  }
  return kept;
}

FUSEGRAD_FUNC void redraw(const std::vector<Member>& members, std::uint64_t seed) {
  for (std::size_t i = 0; i < members.size(); ++i) {
    Cell& cell = cell_of(members[i].variable.node);
    write(cell, members[i].variable.settings->initial.fill(cell.type, mix(mix(seed, 0), i)));
  }
}

FUSEGRAD_FUNC void initialize(const std::vector<Member>& members, const Initializer& initial,
                              const std::function<bool(const NamedValue&)>& chosen) {
  const auto recipe_for = [&](const Variable& x) { return x.settings->is_stack ? for_each_slice(initial) : initial; };
  std::vector<std::pair<Variable, Fill>> fills;  // all are made before any is written, since one may throw
  for (const Member& member : members) {
    const auto& [node, settings] = member.variable;
    const ir::Value seen = settings->is_stack ? ir::step_through(node).argument : node;
    if (!member.trained || (chosen && !chosen({member.path, seen}))) continue;
    fills.emplace_back(member.variable,
                       within([&] { return fmt::format("initialize \"{}\" failed", member.path); },
                              [&] { return recipe_for(member.variable).fill(member.variable.node->type); }));
  }
  if (fills.empty()) throw Error(ErrorCode::invalid_option, "initialize: no parameter is chosen");
  for (auto& [variable, fill] : fills) {
    variable.settings->initial = recipe_for(variable);
    write(cell_of(variable.node), std::move(fill));
  }
}

FUSEGRAD_FUNC void require_same_members(std::string_view operation, const std::vector<Member>& a,
                                        const std::vector<Member>& b) {
  const auto describe = [](const Member& member) {
    return member.path + " of " + to_string(member.variable.node->type);
  };
  const auto [first, second] = std::ranges::mismatch(a, b, {}, describe, describe);
  if (first == a.end() && second == b.end()) return;
  throw Error(ErrorCode::shape_mismatch, fmt::format("{}: one model has {} where the other has {}", operation,
                                                     first == a.end() ? "nothing" : describe(*first),
                                                     second == b.end() ? "nothing" : describe(*second)));
}

FUSEGRAD_FUNC void copy_state(const std::vector<Member>& from, const std::vector<Member>& to) {
  require_same_members("copy_state", from, to);
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i].generator) continue;
    write(cell_of(to[i].variable.node), {.kind = Fill::Kind::bytes, .bytes = read(cell_of(from[i].variable.node))});
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
