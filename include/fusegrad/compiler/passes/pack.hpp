// Packs tasks into kernels. The tasks of one level do not depend on each other, so the short ones share a launch, each
// taking a range of its work-groups.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// A rough measure of time, in elements moved through memory.
inline double weight_of(const Task& task, std::int64_t batch) {
  constexpr double products_per_element = 32;
  const Domain& domain = task.domain;
  const double positions =
      static_cast<double>((domain.results() / domain.splits).at(batch)) * static_cast<double>(domain.k.at(batch));
  return domain.schedule == Schedule::matmul ? positions / products_per_element : positions;
}

/// Lets a resident kernel take in the tasks of its level, if all are so small that their launch would be all they cost.
inline bool take_in(Kernel& resident, std::span<const Task> tasks, const TargetInfo& machine, std::int64_t most_buffers,
                    std::int64_t batch) {
  constexpr double tiny_task = 1 << 12;
  constexpr std::size_t most_guests = 4;
  Kernel host = resident;
  for (const Task& task : tasks) {
    const bool welcome = host.mlp && machine.can_host(*host.mlp) && machine.can_share(task.domain, task.tiling);
    if (!welcome || task.domain.schedule == Schedule::attention || weight_of(task, batch) > tiny_task ||
        tasks.size() > most_guests)
      return false;
    host.add(task);
  }
  if (std::ssize(host.tensors) > most_buffers) return false;
  resident = std::move(host);
  return true;
}

/// Appends the kernels for one level.
inline void pack(std::vector<Task> tasks, std::vector<Kernel> residents, const TargetInfo& machine,
                 std::int64_t most_buffers, std::int64_t batch, std::vector<Kernel>& kernels) {
  if (!residents.empty() && take_in(residents[0], tasks, machine, most_buffers, batch)) tasks.clear();
  std::ranges::move(residents, std::back_inserter(kernels));

  // A long task gains nothing by company, which would cost it registers and local memory. Many tasks build slowly.
  constexpr double long_task = 1 << 22;
  constexpr std::size_t most_tasks = 16;
  std::multimap<double, Task, std::greater<>> longest_first;
  for (Task& task : tasks) longest_first.emplace(weight_of(task, batch), std::move(task));

  Kernel shared;
  for (auto& [weight, task] : longest_first) {
    const bool solitary = weight >= long_task || task.domain.schedule == Schedule::attention ||
                          !machine.can_share(task.domain, task.tiling);
    Kernel alone;
    alone.add(std::move(task));
    if (solitary) {
      kernels.push_back(std::move(alone));
    } else if (shared.tasks.empty() || (shared.tasks.size() < most_tasks &&
                                        std::ssize(shared.tensors) + std::ssize(alone.tensors) <= most_buffers)) {
      shared.add(std::move(alone.tasks[0]));
    } else {
      kernels.push_back(std::exchange(shared, std::move(alone)));
    }
  }
  if (!shared.tasks.empty()) kernels.push_back(std::move(shared));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
