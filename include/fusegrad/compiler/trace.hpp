// What one kernel computes from its arguments, as a graph that the host can evaluate.
#pragma once

#include <fusegrad/compiler/print.hpp>
#include <fusegrad/compiler/trace_types.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline std::vector<std::string> operations_of(const Kernel& kernel) {
  std::vector<std::string> names;
  for (const Task& task : kernel.tasks) {
    for (const Instruction& value : task.values) {
      const bool computes = !value.operands.empty() && !value.is<tile::Load, tile::Position, tile::Store>();
      if (computes && std::ranges::count(names, operation_name(value)) == 0) names.push_back(operation_name(value));
    }
  }
  return names;
}

inline KernelTrace trace(const Module& module, const Kernel& kernel, const TensorNames& names) {
  NodeMap<ir::Value> handles;
  for (const ir::Value& value : ir::topological_order(module.graph)) handles[value.get()] = value;
  for (const Group& group : module.groups) {
    for (const ir::Update& update : group.updates) handles[update.next.get()] = update.next;
  }
  const auto argument_of = [&](const Instruction& value) {
    return static_cast<std::size_t>(std::ranges::find(kernel.tensors, value.tensor()) - kernel.tensors.begin());
  };

  KernelTrace result;
  result.operations = operations_of(kernel);
  NodeMap<std::size_t> loaded;
  for (const Tensor tensor : kernel.tensors) result.arguments.push_back({names(tensor), tensor->type});
  for (const Task& task : kernel.tasks) {
    std::ranges::copy(describe(task, names), std::back_inserter(result.formulas));
    for (const Instruction& value : task.values) {
      if (const auto* load = value.as<tile::Load>()) loaded[load->tensor] = argument_of(value);
      if (value.writes()) {
        const auto* store = value.as<tile::Store>();
        result.graph.outputs.push_back(
            handles.at(store != nullptr ? store->anchor : value.as<tile::Accumulate>()->tensor));
        result.written.push_back(argument_of(value));
      }
    }
  }
  result.graph = rewrite(result.graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (loaded.contains(old.get())) return ir::input(result.arguments[loaded[old.get()]].name, old->type);
    // A leaf that the kernel does not load lies behind a view that never reaches it.
    return is_given(*old) ? ir::constant(0.0, old->type) : with_operands(old, std::move(operands));
  });
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
