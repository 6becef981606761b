// Lets a large result overwrite an operand that nothing reads afterwards, as the gradient of logits does the logits.
#pragma once

#include <fusegrad/compiler/passes/buffer_assignment.hpp>
#include <fusegrad/compiler/passes/schedule.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The effects that come after all loads at their position.
inline std::vector<ValueId> final_effects(const Task& task) {
  if (task.domain.schedule != Schedule::pointwise && task.domain.schedule != Schedule::reduction) return {};
  std::vector<ValueId> effects = task.epilogue;
  if (!task.loops.empty()) effects.insert(effects.end(), task.loops.back().begin(), task.loops.back().end());
  return effects;
}

/// Whether each element of the store's tensor is written once, by the worker at its position.
inline bool stores_in_order(const Task& task, const tile::Store& store) {
  if (store.tensor != store.root) return false;  // it is one piece of a concatenation
  if (task.jam > 1) return !task.repeats_stores;
  return store.index == place_of(*store.root, task.domain) && !is_stack(*store.root, task.domain);
}

/// Whether the task reads `source` only where it writes `result`, and neither is in place yet.
inline bool can_overwrite(const Task& task, Tensor result, Tensor source) {
  if (source->element() != result->element() || source->count() != result->count()) return false;
  const auto is_written = [&](const Index& index) {
    return std::ranges::any_of(task.values, [&](const Instruction& x) {
      return x.is<tile::Store>() && x.tensor() == result && *x.index() == index;
    });
  };
  return std::ranges::all_of(task.values, [&](const Instruction& value) {
    if (value.is_in_place() && (value.as<tile::Store>()->overwrites == source || value.tensor() == result))
      return false;
    return value.tensor() != source || (value.is<tile::Load>() && is_written(*value.index()));
  });
}

/// Comes after all buffers but the scratch have been assigned. Smaller tensors are left alone: they hardly count, and a
/// kernel is freer to move its loads if it does not write what they read.
inline void overwrite_operands(Module& module, const TargetInfo& target, const SizeValues& sizes) {
  NodeSet excluded = module.buffers.keys();
  excluded.merge(module.hoisted);
  const NodeMap<LiveRange> ranges = live_ranges(module.kernels, excluded);
  std::int64_t largest = 0;
  for (const Kernel& kernel : module.kernels) {
    for (const Tensor tensor : kernel.tensors) largest = std::max(largest, byte_count(tensor->type).at(sizes));
  }

  std::vector<tile::Store*> stores;
  for (std::size_t now = 0; now < module.kernels.size(); ++now) {
    Kernel& kernel = module.kernels[now];
    if (kernel.tasks.size() != 1 || kernel.mlp) continue;
    Task& task = kernel.tasks[0];
    for (const ValueId id : final_effects(task)) {
      auto* const store = std::get_if<tile::Store>(&task.values[id].operation);
      if (store == nullptr || !ranges.contains(store->tensor) || !stores_in_order(task, *store) ||
          4 * byte_count(store->tensor->type).at(sizes) < largest)
        continue;
      const auto source = std::ranges::find_if(kernel.tensors, [&](Tensor x) {
        return ranges.contains(x) && ranges.at(x).last == now && can_overwrite(task, store->tensor, x);
      });
      if (source != kernel.tensors.end()) stores.emplace_back(store)->overwrites = *source;
    }
  }
  // Longer live ranges leave fewer gaps for other tensors, so this can lose.
  const std::int64_t in_place = stores.empty() ? 0 : scratch_bytes(module, sizes);
  std::vector<Tensor> sources(stores.size());
  const auto swap_sources = [&] {
    for (std::size_t i = 0; i < stores.size(); ++i) std::swap(stores[i]->overwrites, sources[i]);
  };
  swap_sources();
  if (stores.empty() || in_place >= scratch_bytes(module, sizes)) return;
  swap_sources();
  for (Kernel& kernel : module.kernels) {
    Task& task = kernel.tasks[0];
    if (std::ranges::any_of(task.values, &Instruction::is_in_place))
      task.tiling = target.tiling(task.domain, scheduling::traits_of(task));
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
