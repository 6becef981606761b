// Moves groups that have slack to later levels, to save launches and memory. The number of levels stays the same.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/module.hpp>
#include <limits>
#include <ranges>
#include <set>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

namespace slack {

inline bool is_short(const Group& group, const SizeValues& sizes) {
  const Schedule schedule = group.domain.schedule;
  return (schedule == Schedule::pointwise || schedule == Schedule::reduction) &&
         group.domain.positions(sizes) < long_task;
}

inline bool is_large(const Group& group, const SizeValues& sizes) { return group.domain.positions(sizes) >= 1 << 20; }

inline bool is_fill(const Group& group, const SizeValues& sizes) {
  return group.reads.empty() && is_large(group, sizes);
}

inline bool is_copy_for_backward(const Group& group, const SizeValues& sizes) {
  return group.members[0]->origin.is_backward && is_large(group, sizes) &&
         std::ranges::all_of(group.reads, [](Tensor x) { return is_given(*x); });
}

inline int last_before(const std::set<int>& levels, int end) {
  const auto after = levels.lower_bound(end);
  return after == levels.begin() ? std::numeric_limits<int>::min() : *std::prev(after);
}

}  // namespace slack

/// Each group comes with its earliest level, and `order` is sorted by that. A short group, such as an update of
/// weights, waits a little for a level in which other short ones need a launch anyway. One that only fills a large
/// tensor waits for its first reader, and so does a large copy of weights that only the backward pass reads.
inline void assign_levels(std::span<Group> groups, std::span<const std::set<std::size_t>> successors,
                          std::span<const std::size_t> order, const SizeValues& sizes) {
  constexpr int longest_wait = 8;
  if (order.empty()) return;

  std::vector<int> latest(groups.size(), groups[order.back()].level);
  std::set<int> launches;  // the levels that have a short group
  const auto first_reader = [&](std::size_t index) {
    int level = latest[index] + 1;
    for (const std::size_t later : successors[index]) level = std::min(level, groups[later].level);
    return level;
  };
  for (const std::size_t index : std::views::reverse(order)) {
    if (slack::is_fill(groups[index], sizes)) groups[index].level = first_reader(index) - 1;
    for (const std::size_t later : successors[index]) latest[index] = std::min(latest[index], latest[later] - 1);
    if (slack::is_short(groups[index], sizes) && latest[index] == groups[index].level) launches.insert(latest[index]);
  }
  for (const std::size_t index : order) {
    int& level = groups[index].level;
    if (slack::is_short(groups[index], sizes)) {
      if (slack::is_copy_for_backward(groups[index], sizes))
        level = std::max(level, slack::last_before(launches, first_reader(index)));
      const auto next = launches.lower_bound(level);
      if (level > 0 && next != launches.end() && *next <= std::min(latest[index], level + longest_wait)) level = *next;
      launches.insert(level);
    }
    for (const std::size_t later : successors[index]) groups[later].level = std::max(groups[later].level, level + 1);
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
