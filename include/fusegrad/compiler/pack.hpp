// Packs tasks into kernels. The tasks of one level do not depend on each other, so the short ones share a launch, each
// taking a range of its work-groups.
#pragma once

#include <fusegrad/compiler/tile.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Kernel {
  std::vector<Task> tasks{};
  std::vector<Tensor> tensors{};  ///< All that the tasks load and store, in order of first use.

  template <std::predicate<const Instruction&> Test>
  [[nodiscard]] bool any_value(Test test) const {
    return std::ranges::any_of(tasks, [&](const Task& task) { return std::ranges::any_of(task.values, test); });
  }

  void add(Task task) {
    for (const Instruction& value : task.values) {
      const Tensor tensor = value.tensor();
      if (tensor != nullptr && std::ranges::find(tensors, tensor) == tensors.end()) tensors.push_back(tensor);
    }
    tasks.push_back(std::move(task));
  }
};

/// A rough measure of time, in elements moved through memory.
inline double weight_of(const Task& task, std::int64_t batch) {
  constexpr double products_per_element = 32;
  const Domain& domain = task.domain;
  const double positions =
      static_cast<double>((domain.results() / domain.parts).at(batch)) * static_cast<double>(domain.depth.at(batch));
  return domain.schedule == Schedule::contraction ? positions / products_per_element : positions;
}

/// Appends the kernels for one level.
inline void pack(std::vector<Task> tasks, const Machine& machine, std::int64_t most_buffers, std::int64_t batch,
                 std::vector<Kernel>& kernels) {
  // A long task gains nothing by company, which would cost it registers and local memory. Many tasks build slowly.
  constexpr double long_task = 1 << 22;
  constexpr std::size_t most_tasks = 16;
  std::multimap<double, Task, std::greater<>> longest_first;
  for (Task& task : tasks) longest_first.emplace(weight_of(task, batch), std::move(task));

  Kernel shared;
  for (auto& [weight, task] : longest_first) {
    const bool solitary = weight >= long_task || !machine.can_share(task.domain, task.tiling);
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
