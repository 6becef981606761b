// What one kernel computes from its arguments, as a graph that the host can evaluate.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/print.hpp>
#include <fusegrad/compiler/tile/trace_types.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline std::vector<std::string> operations_of(const Kernel& kernel) {
  std::vector<std::string> names;
  for (const Task& task : kernel.tasks) {
    for (const Instruction& value : task.values) {
      const bool computes = value.is<tile::LocalMatmul, tile::WeightGradient>() ||
                            (!value.operands.empty() &&
                             !value.is<tile::Load, tile::Position, tile::Store, tile::LocalLoad, tile::LocalStore>());
      if (computes && std::ranges::count(names, operation_name(value)) == 0) names.push_back(operation_name(value));
    }
  }
  return names;
}

/// The pairs of a row and a position along K that no mask removes.
inline Size unmasked_terms(const Task& task) {
  const auto& [ahead, behind] = task.band;
  const Domain& domain = task.domain;
  if ((!ahead && !behind) || !domain.m.is_fixed() || !domain.k.is_fixed()) return domain.batch * domain.m * domain.k;
  const std::int64_t length = domain.k.factor();
  std::int64_t count = 0;
  for (std::int64_t m = 0; m < domain.m.factor(); ++m) {
    const std::int64_t end = ahead ? std::min(m + ahead->distance + 1, length) : length;
    count += std::max<std::int64_t>(end - (behind ? std::max<std::int64_t>(m - behind->distance, 0) : 0), 0);
  }
  return domain.batch * count;
}

/// The bytes of a tensor that a kernel's loads or stores can reach. A gather or a slice may need far less than all.
template <std::predicate<const Instruction&> Test>
Size bytes_reached(const Kernel& kernel, Tensor tensor, const SizeValues& sizes, Test is_counted) {
  Size reached = 0;
  for (const Task& task : kernel.tasks) {
    for (const Instruction& value : task.values) {
      if (value.tensor() != tensor || !is_counted(value)) continue;
      const bool is_along_k = value.axes.contains(Axis::k);
      const Schedule schedule = task.domain.schedule;
      const bool reaches_all =
          kernel.mlp || schedule == Schedule::attention || (schedule == Schedule::pointwise && is_along_k);
      const Tensor own = value.is<tile::Store>() ? value.as<tile::Store>()->root : tensor;
      reached = reached + (reaches_all ? own->count() : task.domain.results() * (is_along_k ? task.domain.k : 1));
    }
  }
  return (reached.at(sizes) < tensor->count().at(sizes) ? reached : tensor->count()) * bytes_of(tensor->element());
}

/// Fills in the trace's schedules, its reasons for not fusing, and its counts of arithmetic and memory traffic.
inline void account_for(const Kernel& kernel, const SizeValues& sizes, KernelTrace& trace) {
  const auto add_once = [](std::vector<std::string>& list, std::string_view text) {
    if (!text.empty() && std::ranges::count(list, text) == 0) list.emplace_back(text);
  };
  if (kernel.mlp) add_once(trace.schedules, "fused_mlp");
  for (const Task& task : kernel.independent()) add_once(trace.schedules, name_of(task.domain.schedule));
  for (const Task& task : kernel.tasks) {
    add_once(trace.why_unfused, task.why_unfused);
    const Size results = task.domain.results() / task.domain.splits;
    const Size terms = unmasked_terms(task);
    for (const Instruction& value : task.values) {
      if (value.is<tile::Dot, tile::WeightGradient>()) trace.multiply_adds.push_back(terms * task.domain.n);
      if (const auto* scores = value.as<tile::Scores>()) trace.multiply_adds.push_back(terms * scores->length);
      if (const auto* matmul = value.as<tile::LocalMatmul>()) trace.multiply_adds.push_back(results * matmul->k);
    }
  }
  for (const Tensor tensor : kernel.tensors) {
    for (const bool writes : {false, true}) {
      const Size bytes =
          bytes_reached(kernel, tensor, sizes, [&](const Instruction& x) { return x.writes() == writes; });
      if (bytes != 0) trace.bytes.push_back(bytes);
    }
  }
}

inline const ir::Node* node_written_by(const Instruction& effect) {
  if (const auto* store = effect.as<tile::Store>()) return store->root;
  const auto* scatter = effect.as<tile::Accumulate>();
  return scatter != nullptr ? scatter->tensor : effect.tensor();
}

inline void add_output(const Module& module, const ir::Node* node, std::size_t argument, KernelTrace& trace) {
  if (const ir::Value* part = module.pieces.get(node)) trace.parts[trace.written.size()] = *part;
  trace.graph.outputs.push_back(module.roots.at(node));
  trace.written.push_back(argument);
}

inline KernelTrace trace(const Module& module, const Kernel& kernel, const TensorNames& names) {
  const auto argument_of = [&](const Instruction& value) {
    return static_cast<std::size_t>(std::ranges::find(kernel.tensors, value.tensor()) - kernel.tensors.begin());
  };

  KernelTrace result;
  result.operations = operations_of(kernel);
  account_for(kernel, module.sizes, result);
  NodeMap<std::size_t> loaded;
  for (const Tensor tensor : kernel.tensors) result.arguments.push_back({names(tensor), tensor->type});
  for (const Task& task : kernel.tasks) {
    std::ranges::copy(describe(task, names), std::back_inserter(result.formulas));
    for (const Instruction& value : task.values) {
      const bool is_fresh = task.is_fused_pool && kernel.writes(value.tensor());
      if (const auto* load = value.as<tile::Load>(); load != nullptr && !is_fresh)
        loaded[load->tensor] = argument_of(value);
      if (value.is<tile::Store>() && assigns(*node_written_by(value))) loaded[value.tensor()] = argument_of(value);
      if (const auto* matmul = value.as<tile::LocalMatmul>()) loaded[matmul->tensor] = argument_of(value);
      if (value.writes()) add_output(module, node_written_by(value), argument_of(value), result);
    }
  }
  // The traversal stops at what the kernel loads, so its cost does not grow with the rest of the graph.
  NodeSet nodes;
  std::vector<ir::Value> images;
  const auto replace = [&](ir::Value& value) { value = images[nodes.position(value.get())]; };
  for (const ir::Value& old : ir::topological_order(result.graph.outputs, loaded.keys(), nodes)) {
    if (const std::size_t* argument = loaded.get(old.get())) {
      images.push_back(ir::input(result.arguments[*argument].name, old->type));
      continue;
    }
    std::vector<ir::Value> operands = old->operands;
    std::ranges::for_each(operands, replace);
    // A leaf that the kernel does not load lies behind a view that never reaches it.
    images.push_back(is_given(*old) ? ir::constant(0.0, old->type) : with_operands(old, std::move(operands)));
  }
  std::ranges::for_each(result.graph.outputs, replace);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
