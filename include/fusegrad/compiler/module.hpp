// The passes in order: from a graph to kernels of tile programs over known buffers.
#pragma once

#include <fusegrad/compiler/deliver.hpp>
#include <fusegrad/compiler/expand.hpp>
#include <fusegrad/compiler/limits.hpp>
#include <fusegrad/compiler/memory.hpp>
#include <fusegrad/compiler/order.hpp>
#include <fusegrad/compiler/schedule.hpp>
#include <fusegrad/compiler/simplify.hpp>
#include <fusegrad/compiler/split_sums.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Settings {
  std::int64_t batch = 1;         ///< To tune for.
  std::int64_t most_buffers = 0;  ///< Among one kernel's arguments.
  bool fuse = true;
};

struct Module {
  std::vector<ir::Value> inputs{};  ///< These two as in the source graph, where some may be unused.
  std::vector<ir::Value> states{};
  ir::Graph graph{};  ///< Simplified. Its kept nodes are the checks.
  std::vector<Group> groups{};
  std::vector<Kernel> kernels{};
  Homes homes{};
  std::vector<plan::Scratch> scratch{};
  Limits limits{};
};

/// Lists the leaves of `source`, and houses those of the module's graph, and its outputs.
inline void house_ports(const ir::Graph& source, Module& module) {
  using Role = plan::Argument::Role;
  std::unordered_map<std::string_view, std::size_t> inputs;
  std::unordered_map<const detail::Cell*, std::size_t> states;
  for (const ir::Graph* graph : {&source, &std::as_const(module.graph)}) {
    for (const ir::Value& value : ir::topological_order(*graph)) {
      if (const auto* input = value->as<ir::op::Input>()) {
        if (inputs.try_emplace(input->name, inputs.size()).second) module.inputs.push_back(value);
        if (graph != &source) module.homes[value.get()] = {Role::input, inputs[input->name]};
      } else if (const auto* state = value->as<ir::op::State>()) {
        if (states.try_emplace(state->cell.get(), states.size()).second) module.states.push_back(value);
        if (graph != &source) module.homes[value.get()] = {Role::state, states[state->cell.get()]};
      }
    }
  }
  for (std::size_t i = 0; i < module.graph.outputs.size(); ++i) {
    module.homes[module.graph.outputs[i].get()] = {Role::output, i};
  }
}

/// The outputs, and what a group reads of another.
inline Anchors stored_anchors(const Module& module) {
  Anchors stored;
  for (const ir::Value& output : module.graph.outputs) stored.insert(output.get());
  for (const Group& group : module.groups) {
    for (const Tensor tensor : group.reads) {
      if (std::ranges::find(group.members, tensor) == group.members.end()) stored.insert(tensor);
    }
  }
  return stored;
}

inline Module compile(const ir::Graph& source, const Machine& machine, const Settings& settings) {
  ir::validate(source);
  const ir::Graph simple = simplify(source);
  Module module{.graph = start_scatters(split_sums(simplify(expand(simple)), machine))};
  Anchors results = claim_results(module.graph);
  const std::vector<ir::Value> nodes = ir::topological_order(module.graph);
  house_ports(source, module);
  module.limits = limits_of(nodes, settings.batch);
  module.limits.min_batch = limits_of(ir::topological_order(simple), settings.batch).min_batch;

  Anchors anchors = choose_anchors(nodes, std::move(results), settings.most_buffers / 2, settings.fuse);
  module.groups = order(fuse(nodes, anchors, settings.most_buffers, settings.fuse), module.graph.updates, anchors);

  const Anchors stored = stored_anchors(module);
  std::vector<Task> level;
  for (auto group = module.groups.begin(); group != module.groups.end(); ++group) {
    if (std::optional<Task> task = schedule(*group, anchors, stored, machine)) level.push_back(std::move(*task));
    if (!settings.fuse || group + 1 == module.groups.end() || group[1].level != group->level) {
      pack(std::exchange(level, {}), machine, settings.most_buffers, settings.batch, module.kernels);
    }
  }
  module.scratch = assign_scratch(module.kernels, settings.batch, module.homes);
  return module;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
