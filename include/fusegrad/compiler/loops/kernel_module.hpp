// A loop in a kernel as a module of its own, so that it has names, buffers, limits and a trace like any other.
#pragma once

#include <fusegrad/compiler/loops/assembly.hpp>
#include <fusegrad/compiler/tile/trace.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Includes the arguments for the loop's steps, its stride, its tapes and its pauses.
inline std::int64_t count_buffers(const LoopProgram& program) {
  Kernel kernel;
  kernel.add(program.task);
  return std::ssize(kernel.tensors) + 8;
}

/// Fills in what the kernel computes, for checking. `node` is the loop that it implements. Per-row partial sums are
/// left out, because that node has none.
inline void explain_kernel(KernelLoop& kernel, const KernelLoops& family, std::size_t member, const ir::Value& node) {
  const auto means = [&](const ir::Value& leaf, std::size_t index) {
    kernel.meaning.graph.outputs.push_back(ir::result(node, index));
    kernel.meaning.written.push_back(leaf.get());
  };
  for (const OpenLoop::State& state : family.loops[member].states) {
    if (state.last && is_given(*state.first)) means(state.last, state.index);
  }
  for (const OpenLoop::Sequence& output : family.loops[member].outputs) means(output.whole, output.index);

  for (const OpenLoop& loop : family.loops) {
    for (const auto& [first, now, next, last, index] : loop.states) {
      kernel.owned.insert(kernel.owned.end(), {first, next, last ? last : now});
    }
    for (const auto& [whole, slice, index] : loop.inputs) kernel.owned.push_back(whole);
    for (const auto& [whole, slice, index] : loop.outputs) kernel.owned.insert(kernel.owned.end(), {whole, slice});
  }
  kernel.meaning.graph.kept = {ir::forward_of(*node).operands[0]};
}

/// The outputs of its graph are the leaves that the kernel writes. All its tensors lie behind the `roots`.
inline Module module_of(Kernel kernel, std::vector<ir::Value> roots, const LoopMeaning& meaning,
                        const SizeValues& sizes) {
  using Role = plan::Argument::Role;
  // The checker finds the count among the arguments.
  for (const ir::Value& count : ir::topological_order(meaning.graph.kept)) {
    if (is_given(*count) && std::ranges::count(kernel.tensors, count.get()) == 0)
      kernel.tensors.push_back(roots.emplace_back(count).get());
  }
  const std::vector<ir::Value> nodes = ir::topological_order(roots);
  Module module{.limits = limits_of(nodes, sizes), .sizes = sizes};
  for (const Tensor tensor : kernel.tensors) {
    const Role role = kernel.writes(tensor) ? Role::output : tensor->is<ir::op::Input>() ? Role::input : Role::state;
    std::vector<ir::Value>& list = role == Role::output  ? module.graph.outputs
                                   : role == Role::input ? module.inputs
                                                         : module.states;
    module.buffers[tensor] = {role, list.size()};
    list.push_back(*std::ranges::find(nodes, tensor, &ir::Value::get));
  }
  module.kernels.push_back(std::move(kernel));
  return module;
}

inline Module module_of(const KernelLoop& loop, const SizeValues& sizes) {
  Kernel kernel;
  kernel.add(loop.program.task);
  Module module = module_of(kernel, loop.owned, loop.meaning, sizes);
  // A tensor without rows is stored by the worker of the first row, so there must be one.
  const auto has_no_rows = [](const Instruction& x) { return x.writes() && !axes_of(*x.index()).contains(Axis::n); };
  if (!loop.program.task.domain.n.is_fixed() && kernel.any_value(has_no_rows))
    module.limits.add(
        {"a scan with a state for all rows", 1, loop.program.task.domain.n, 1, ErrorCode::reduction_failed});
  return module;
}

/// Fills in the arguments of a trace, and its graph.
inline void add_meaning(const Kernel& kernel, const LoopMeaning& meaning, const TensorNames& names,
                        KernelTrace& result) {
  for (const Tensor tensor : kernel.tensors) result.arguments.push_back({names(tensor), tensor->type});
  const auto argument_of = [&](const ir::Node& leaf) {
    const auto same = [&](Tensor tensor) { return ir::Key().add(tensor->operation) == ir::Key().add(leaf.operation); };
    return static_cast<std::size_t>(std::ranges::find_if(kernel.tensors, same) - kernel.tensors.begin());
  };
  for (const Tensor tensor : meaning.written) result.written.push_back(argument_of(*tensor));
  std::vector<ir::Value> inputs;
  inputs.reserve(result.arguments.size());
  for (const auto& [name, type] : result.arguments) inputs.push_back(ir::input(name, type));
  result.graph =
      rewrite({.outputs = meaning.graph.outputs}, [&](const ir::Value& old, std::vector<ir::Value> operands) {
        if (!is_given(*old)) return with_operands(old, std::move(operands));
        return argument_of(*old) < inputs.size() ? inputs[argument_of(*old)] : ir::constant_like(old, 0);
      });
}

inline KernelTrace trace(const Module& module, const KernelLoop& loop, const TensorNames& names) {
  const Kernel& kernel = module.kernels[0];
  KernelTrace result;
  result.operations = operations_of(kernel);
  account_for(kernel, module.sizes, result);
  result.schedules = {loop.program.backward ? "reverse loop" : "loop"};
  result.formulas = describe(kernel.tasks[0], names);
  add_meaning(kernel, loop.meaning, names, result);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
