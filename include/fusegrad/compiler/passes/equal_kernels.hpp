// Marks the kernels that differ from an earlier one only in their buffers, so that a target lowers each kind once.
#pragma once

#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/ir/key.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// All that the kernel's source depends on.
inline void add_to(ir::Key& key, const Kernel& kernel, const Module& module) {
  key.add(kernel.stages().size(), kernel.tensors.size());
  for (const Tensor tensor : kernel.tensors)  // the tensors of one arena share a parameter
    key.add(module.offsets.contains(tensor) ? module.buffers.at(tensor).index + 1 : 0);
  NodeSet arguments;
  for (const Task& task : kernel.tasks) {
    key.add(task.equivalence_class, task.is_fused_pool);
    for (const Instruction& value : task.values) {
      if (const Tensor tensor = value.tensor()) key.add(arguments.insert(tensor).first, value.is_in_place());
      if (const auto* store = value.as<tile::Store>()) add_to(key, store->index);  // which a later pass may have moved
      if (value.is_in_place()) key.add(arguments.insert(value.as<tile::Store>()->overwrites).first);
      if (const auto* check = value.as<tile::Check>()) key.add(check->check);  // each reports its own number
    }
  }
}

inline void find_equal_kernels(Module& module) {
  ir::Interner numbers;
  std::vector<std::size_t> firsts;
  ir::Key key;
  for (std::size_t index = 0; index < module.kernels.size(); ++index) {
    add_to(key.clear(), module.kernels[index], module);
    if (const auto [number, is_new] = numbers.intern(key); is_new) {
      firsts.push_back(index);
    } else {
      module.kernels[index].equal_to = firsts[number];
      module.kernels[firsts[number]].is_repeated = true;
    }
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
