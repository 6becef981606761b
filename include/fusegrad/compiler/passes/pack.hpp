// Packs tasks into kernels. The tasks of one level do not depend on each other, so the short ones share a launch, each
// taking a range of its work-groups.
#pragma once

#include <fusegrad/compiler/module.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A rough measure of time, in elements moved through memory.
inline double cost_of(const Task& task, const SizeValues& sizes) {
  constexpr double multiply_adds_per_element = 32;
  return task.domain.positions(sizes) / (task.domain.schedule == Schedule::matmul ? multiply_adds_per_element : 1);
}

/// Adds the tasks of a level to a fused MLP's kernel, if all are so small that their launch would be their main cost.
inline bool add_tiny_tasks(Kernel& mlp, std::span<const Task> tasks, const TargetInfo& target,
                           const Settings& settings) {
  constexpr double tiny_task = 1 << 12;
  constexpr std::size_t most_tasks = 4;
  const auto can_join = [&](const Task& task) {
    return mlp.mlp && target.can_host(*mlp.mlp) && target.can_share(task.domain, task.tiling) &&
           task.domain.schedule != Schedule::attention && cost_of(task, settings.sizes) <= tiny_task;
  };
  if (tasks.empty() || tasks.size() > most_tasks || !std::ranges::all_of(tasks, can_join)) return false;
  Kernel joined = mlp;
  for (const Task& task : tasks) joined.add(task);
  if (std::ssize(joined.tensors) > settings.most_buffers) return false;
  mlp = std::move(joined);
  return true;
}

/// Large kernels build slowly, so only tasks of a few instructions come in great numbers.
inline bool has_room(const Kernel& kernel) {
  constexpr std::size_t most_tasks = 16;
  constexpr std::size_t few_instructions = 256;
  std::size_t instructions = 0;
  for (const Task& task : kernel.tasks) instructions += std::max<std::size_t>(task.values.size(), 8);
  return kernel.tasks.size() < most_tasks || instructions < few_instructions;
}

/// Appends the kernels for one level.
inline void pack_level(std::vector<Task> tasks, std::vector<Kernel> mlps, const TargetInfo& target,
                       const Settings& settings, std::vector<Kernel>& kernels) {
  if (!mlps.empty() && add_tiny_tasks(mlps[0], tasks, target, settings)) tasks.clear();
  std::ranges::move(mlps, std::back_inserter(kernels));

  constexpr double long_task = 1 << 22;  // gains nothing by sharing a launch, and would lose registers and local memory
  std::multimap<double, Task, std::greater<>> longest_first;
  for (Task& task : tasks) longest_first.emplace(cost_of(task, settings.sizes), std::move(task));

  Kernel shared;
  for (auto& [cost, task] : longest_first) {
    const bool solitary =
        cost >= long_task || task.domain.schedule == Schedule::attention || !target.can_share(task.domain, task.tiling);
    Kernel alone;
    alone.add(std::move(task));
    if (solitary) {
      kernels.push_back(std::move(alone));
    } else if (shared.tasks.empty() ||
               (has_room(shared) && std::ssize(shared.tensors) + std::ssize(alone.tensors) <= settings.most_buffers)) {
      shared.add(std::move(alone.tasks[0]));
    } else {
      kernels.push_back(std::exchange(shared, std::move(alone)));
    }
  }
  if (!shared.tasks.empty()) kernels.push_back(std::move(shared));
}

/// The groups are sorted by level, and `tasks` has an entry for each.
inline std::vector<Kernel> pack_levels(std::span<const Group> groups, std::vector<std::optional<Task>> tasks,
                                       std::vector<Kernel> mlps, const TargetInfo& target, const Settings& settings) {
  std::vector<Kernel> kernels;
  std::vector<Task> level;
  std::vector<Kernel> level_mlps;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (const std::optional<std::size_t> mlp = groups[i].mlp)
      level_mlps.emplace_back(std::move(mlps[*mlp])).tasks[0].why_unfused = groups[i].why_unfused;
    if (std::optional<Task>& task = tasks[i]) level.push_back(std::move(*task));
    if (!settings.fuse || i + 1 == groups.size() || groups[i + 1].level != groups[i].level)
      pack_level(std::exchange(level, {}), std::exchange(level_mlps, {}), target, settings, kernels);
  }
  return kernels;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
