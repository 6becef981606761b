// Moves groups that have slack to later levels, to save launches and memory. The number of levels stays the same.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/module.hpp>
#include <ranges>
#include <set>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Each group comes with its earliest level, and `order` is sorted by that. A short group, such as an update of
/// weights, waits a little for a level in which other short ones need a launch anyway. One that only fills a large
/// tensor waits for its first reader, and so does a large copy of weights that only the backward pass reads.
inline void assign_levels(std::span<Group> groups, std::span<const std::set<std::size_t>> successors,
                          std::span<const std::size_t> order, const SizeValues& sizes) {
  constexpr double long_task = 1 << 22;
  constexpr double large_tensor = 1 << 20;
  constexpr int longest_wait = 8;
  if (order.empty()) return;
  const auto is_short = [&](const Group& group) {
    const Schedule schedule = group.domain.schedule;
    return (schedule == Schedule::pointwise || schedule == Schedule::reduction) &&
           group.domain.positions(sizes) < long_task;
  };
  const auto is_fill = [&](const Group& group) {
    return group.reads.empty() && group.domain.positions(sizes) >= large_tensor;
  };
  const auto is_copy_for_backward = [&](const Group& group) {
    return group.members[0]->origin.is_backward && group.domain.positions(sizes) >= large_tensor &&
           std::ranges::all_of(group.reads, [](Tensor x) { return is_given(*x); });
  };

  std::vector<int> latest(groups.size(), groups[order.back()].level);
  std::set<int> launches;  // the levels that have a short group
  for (const std::size_t index : std::views::reverse(order)) {
    int first_reader = latest[index] + 1;
    for (const std::size_t later : successors[index]) {
      latest[index] = std::min(latest[index], latest[later] - 1);
      first_reader = std::min(first_reader, groups[later].level);
    }
    if (is_fill(groups[index])) groups[index].level = first_reader - 1;
    if (is_short(groups[index]) && latest[index] == groups[index].level) launches.insert(latest[index]);
  }
  for (const std::size_t index : order) {
    int& level = groups[index].level;
    if (is_short(groups[index]) && is_copy_for_backward(groups[index])) {
      int first_reader = latest[index] + 1;
      for (const std::size_t later : successors[index]) first_reader = std::min(first_reader, groups[later].level);
      if (const auto after = launches.lower_bound(first_reader); after != launches.begin())
        level = std::max(level, *std::prev(after));
    }
    if (is_short(groups[index])) {
      const auto next = launches.lower_bound(level);
      if (level > 0 && next != launches.end() && *next <= std::min(latest[index], level + longest_wait)) level = *next;
      launches.insert(level);
    }
    for (const std::size_t later : successors[index]) groups[later].level = std::max(groups[later].level, level + 1);
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
