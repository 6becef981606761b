// Marks the kernels that differ from an earlier one only in their buffers, so that a target lowers each kind once.
#pragma once

#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/tile/kernel.hpp>
#include <fusegrad/ir/key.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline void find_equal_kernels(std::span<Kernel> kernels) {
  ir::Interner numbers;
  std::vector<std::size_t> firsts;
  ir::Key key;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    Kernel& kernel = kernels[index];
    NodeSet arguments;
    key.clear().add(kernel.stages().size());
    for (const Task& task : kernel.tasks) {
      key.add(task.equivalence_class, task.is_fused_pool);
      for (const Instruction& value : task.values) {
        if (const Tensor tensor = value.tensor()) key.add(arguments.insert(tensor).first, value.is_in_place());
        if (const auto* store = value.as<tile::Store>())
          add_to(key, store->index);  // which a later pass may have moved
        if (value.is_in_place()) key.add(arguments.insert(value.as<tile::Store>()->overwrites).first);
        if (const auto* check = value.as<tile::Check>()) key.add(check->check);  // each reports its own number
      }
    }
    if (const auto [number, is_new] = numbers.intern(key); is_new) {
      firsts.push_back(index);
    } else {
      kernel.equal_to = firsts[number];
    }
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
