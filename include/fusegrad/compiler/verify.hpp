// The rules that hold between passes. Each function returns the first violation that it finds, or nothing.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/tile/verify.hpp>
#include <fusegrad/ir/verify.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Nodes are numbered as in the printed graph.
inline std::string verify(const AnalyzedGraph& graph) {
  for (const ir::Value& value : graph.order()) {
    if (const std::string_view rule = ir::broken_rule(*value); !rule.empty())
      return fmt::format("%{} = {} {}", graph.position(value.get()), ir::to_string(value->operation), rule);
  }
  for (const ir::Update& update : graph->updates) {
    if (!update.state->is<ir::op::State>() || update.next->count() != update.state->count() ||
        update.next->element() != update.state->element())
      return fmt::format("the update of %{} does not match its state", graph.position(update.state.get()));
  }
  return {};
}

inline std::string verify(const std::vector<Group>& groups) {
  NodeMap<int> levels;
  for (const Group& group : groups) {
    for (const ir::Node* member : group.members) {
      if (!levels.emplace(member, group.level).second)
        return fmt::format("two groups compute one {}", ir::name_of(member->operation));
    }
  }
  for (const Group& group : groups) {
    for (const Tensor source : group.reads) {
      if (is_given(*source) || std::ranges::count(group.members, source) > 0) continue;
      if (!levels.contains(source) || levels.at(source) >= group.level)
        return fmt::format("a group of level {} reads a {} that no earlier level computes", group.level,
                           ir::name_of(source->operation));
    }
  }
  return {};
}

inline std::string verify(const std::vector<std::optional<Task>>& tasks) {
  for (std::size_t group = 0; const std::optional<Task>& task : tasks) {
    if (const std::string violation = task ? verify(*task) : ""; !violation.empty())
      return fmt::format("in group {}, {}", group, violation);
    ++group;
  }
  return {};
}

/// Runs through the kernels, and follows what each buffer holds.
inline std::string verify_buffers(const Module& module) {
  std::map<std::pair<plan::Argument, Size>, Tensor> contents;
  const auto place_of = [&](Tensor x) { return std::pair(module.buffers.at(x), module.offset_of(x)); };
  for (std::size_t number = 0; const Kernel& kernel : module.kernels) {
    bool were_intact = true;
    for (const Tensor tensor : kernel.tensors) {
      if (!module.buffers.contains(tensor)) return fmt::format("in kernel {}, a tensor has no buffer", number);
      if (kernel.successor_of(tensor) != tensor) were_intact = were_intact && contents[place_of(tensor)] == tensor;
      if (kernel.writes(tensor)) contents[place_of(tensor)] = tensor;
    }
    const auto is_intact = [&](Tensor x) { return is_given(*x) || contents[place_of(x)] == kernel.successor_of(x); };
    if (!were_intact || !std::ranges::all_of(kernel.tensors, is_intact))
      return fmt::format("in kernel {}, two live tensors share a buffer", number);
    ++number;
  }
  return {};
}

/// Buffers are verified once they are assigned.
inline std::string verify(const Module& module) {
  NodeSet written;
  for (std::size_t number = 0; const Kernel& kernel : module.kernels) {
    if (const std::string violation = verify(kernel); !violation.empty())
      return fmt::format("in kernel {}, {}", number, violation);
    for (const Tensor tensor : kernel.tensors) {
      if (kernel.writes(tensor)) written.insert(tensor);
      if (!is_given(*tensor) && !written.contains(tensor))
        return fmt::format("in kernel {}, a tensor is read before any kernel writes it", number);
    }
    ++number;
  }
  return module.buffers.empty() ? "" : verify_buffers(module);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
