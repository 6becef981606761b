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

class Packer {
 public:
  Packer(const TargetInfo& target, const Settings& settings) : target_(&target), settings_(&settings) {}

  /// Appends the kernels for one level.
  void add_level(std::vector<Task> tasks, std::vector<Kernel> mlps) {
    if (!mlps.empty() && add_tiny_tasks(mlps[0], tasks, *target_, *settings_)) tasks.clear();
    std::ranges::move(mlps, std::back_inserter(kernels_));

    std::multimap<double, Task, std::greater<>> longest_first;
    for (Task& task : tasks) longest_first.emplace(cost_of(task, settings_->sizes), std::move(task));

    Kernel shared;
    std::optional<std::size_t> unpaired;  // the latest kernel that is one matmul
    for (auto& [cost, task] : longest_first) {
      const Schedule schedule = task.domain.schedule;
      const bool solitary =
          cost >= long_task || schedule == Schedule::attention || !target_->can_share(task.domain, task.tiling);
      Kernel alone;
      alone.add(std::move(task));
      if (!solitary) {
        if (!shared.tasks.empty() && !(has_room(shared) && have_arguments(shared, alone)))
          kernels_.push_back(std::exchange(shared, {}));
        shared.add(std::move(alone.tasks[0]));
      } else if (schedule == Schedule::matmul && unpaired && pair_up(kernels_[*unpaired], alone)) {
        unpaired.reset();
      } else {
        if (schedule == Schedule::matmul) unpaired = kernels_.size();
        kernels_.push_back(std::move(alone));
      }
    }
    if (!shared.tasks.empty()) kernels_.push_back(std::move(shared));
  }

  [[nodiscard]] std::vector<Kernel> kernels() && { return std::move(kernels_); }

 private:
  [[nodiscard]] bool have_arguments(const Kernel& a, const Kernel& b) const {
    return std::ssize(a.tensors) + std::ssize(b.tensors) <= settings_->most_buffers;
  }

  /// Moves the task of `other` into the kernel, if that pays. The one with the longer tiles goes first, so that the
  /// compute units end together.
  bool pair_up(Kernel& kernel, Kernel& other) {
    if (!have_arguments(kernel, other)) return false;
    Task* first = kernel.tasks.data();
    Task* second = other.tasks.data();
    const auto length = [&](const Task* task) { return task->domain.k.at(settings_->sizes) / task->domain.splits; };
    if (length(first) < length(second)) std::swap(first, second);
    const auto [known, is_new] = tilings_.try_emplace({first->equivalence_class, second->equivalence_class});
    if (is_new) known->second = target_->tile_pair(*first, *second);
    const std::optional<std::pair<Tiling, Tiling>>& pair = known->second;
    if (!pair) return false;
    std::tie(first->tiling, second->tiling) = *pair;
    Kernel both;
    both.add(std::move(*first));
    both.add(std::move(*second));
    kernel = std::move(both);
    return true;
  }

  const TargetInfo* target_;
  const Settings* settings_;
  std::vector<Kernel> kernels_;
  std::map<std::pair<std::size_t, std::size_t>, std::optional<std::pair<Tiling, Tiling>>> tilings_;
};

/// The groups are sorted by level, and `tasks` has an entry for each.
inline std::vector<Kernel> pack_levels(std::span<const Group> groups, std::vector<std::optional<Task>> tasks,
                                       std::vector<Kernel> mlps, const TargetInfo& target, const Settings& settings) {
  Packer packer(target, settings);
  std::vector<Task> level;
  std::vector<Kernel> level_mlps;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (const std::optional<std::size_t> mlp = groups[i].mlp)
      level_mlps.emplace_back(std::move(mlps[*mlp])).tasks[0].why_unfused = groups[i].why_unfused;
    if (std::optional<Task>& task = tasks[i]) level.push_back(std::move(*task));
    if (!settings.fuse || i + 1 == groups.size() || groups[i + 1].level != groups[i].level)
      packer.add_level(std::exchange(level, {}), std::exchange(level_mlps, {}));
  }
  return std::move(packer).kernels();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
