// The passes in order: from a graph to kernels of tile programs over known buffers.
#pragma once

#include <fusegrad/compiler/analysis/limits.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/passes/buffer_assignment.hpp>
#include <fusegrad/compiler/passes/expand.hpp>
#include <fusegrad/compiler/passes/matmul_operands.hpp>
#include <fusegrad/compiler/passes/order.hpp>
#include <fusegrad/compiler/passes/results.hpp>
#include <fusegrad/compiler/passes/schedule.hpp>
#include <fusegrad/compiler/passes/simplify.hpp>
#include <fusegrad/compiler/passes/split_k.hpp>
#include <fusegrad/compiler/patterns/convolution/layout.hpp>
#include <fusegrad/compiler/patterns/convolution/pool.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/loss_checks.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/rematerialize.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/slots.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/stages.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Lists the leaves of `source`, and houses those of the module's graph, and its outputs.
inline void house_ports(const ir::Graph& source, Module& module) {
  using Role = plan::Argument::Role;
  std::unordered_map<std::string_view, std::size_t> inputs;
  std::unordered_map<const detail::Cell*, std::size_t> states;
  for (const ir::Graph* graph : {&source, &std::as_const(module.graph)}) {
    for (const ir::Value& value : ir::topological_order(*graph)) {
      if (const auto* input = value->as<ir::op::Input>()) {
        if (inputs.try_emplace(input->name, inputs.size()).second) module.inputs.push_back(value);
        if (graph != &source) module.buffers[value.get()] = {Role::input, inputs[input->name]};
      } else if (const auto* state = value->as<ir::op::State>()) {
        if (states.try_emplace(state->cell.get(), states.size()).second) module.states.push_back(value);
        if (graph != &source) module.buffers[value.get()] = {Role::state, states[state->cell.get()]};
      }
    }
  }
  for (std::size_t i = 0; i < module.graph.outputs.size(); ++i) {
    module.buffers[module.graph.outputs[i].get()] = {Role::output, i};
  }
}

/// The outputs, and what a group reads of another.
inline NodeSet stored_anchors(const Module& module) {
  NodeSet stored;
  for (const ir::Value& output : module.graph.outputs) stored.insert(output.get());
  for (const Group& group : module.groups) {
    for (const Tensor tensor : group.reads) {
      if (std::ranges::find(group.members, tensor) == group.members.end()) stored.insert(tensor);
    }
  }
  return stored;
}

inline constexpr int most_stages = 128;  // longer kernels build slowly
inline constexpr int least_depth = 4;    // of a piece of a region that saves enough

inline bool is_cut(const Regions& regions) { return !regions.members.empty() && regions.most_depth < most_stages; }

/// The first cut adds a third to the products, so only a deep wave gains by it. Further cuts add none.
inline bool gains_by_cut(std::span<const ir::Value> members, const Regions& regions) {
  const int tolerated = is_cut(regions) ? least_depth + 1 : 3 * least_depth;
  return std::ranges::any_of(members, [&](const ir::Value& x) { return regions.find(*x)->depth > tolerated; });
}

/// The waves that a machine has no room for.
struct Declined {
  std::set<int> waves;
  std::int64_t excess = 1;  ///< By at least this factor, one has too many stages or buffers.
};

/// The kernel for one wave, if the machine has enough room for it.
inline std::optional<Kernel> resident_kernel(std::span<const ir::Value> members, const Regions& regions,
                                             const NodeSet& anchors, const NodeSet& earlier, const TargetInfo& machine,
                                             const Settings& settings, std::int64_t& excess) {
  std::optional<Kernel> best;
  std::int64_t tallest = 0;
  for (const bool thrifty : {false, true}) {  // computing more is only worth a taller tile
    std::optional<Kernel> kernel = stages_of(members, regions, anchors, earlier, thrifty);
    if (!kernel || !kernel->mlp) break;
    const std::int64_t stages = std::ssize(kernel->tasks);
    const std::int64_t buffers = std::ssize(kernel->tensors);
    if (!thrifty) excess = std::max({excess, stages / most_stages, buffers / settings.most_buffers});
    if (stages > most_stages || buffers > settings.most_buffers) break;
    LocalMemoryPlan& floor = *kernel->mlp;
    trace_lives(kernel->tasks, floor.slots);
    if (!machine.plan_local_memory(*kernel, floor) || floor.tile_rows <= tallest) continue;
    tallest = floor.tile_rows;
    const bool is_final = tallest == floor.most_rows;
    best = std::move(kernel);
    if (is_final) break;
  }
  return best && best->mlp && best->mlp->is_occupancy_limited && gains_by_cut(members, regions) ? std::nullopt : best;
}

inline Roles cast_roles(ir::Graph& graph, const Regions& regions, const TargetInfo& machine, const Settings& settings) {
  Roles roles{.results = claim_results(graph)};
  roles.results.merge(weights_of(regions));
  if (settings.fuse) roles.scores = find_scores(graph, machine, regions);
  for (const auto& [node, member] : regions.members) {
    roles.resident.insert(node);
    for (const ir::Value& operand : node->operands) roles.resident.insert(&behind_views(*operand));
  }
  return roles;
}

/// Gives the module its graph and its groups, unless there are waves that the machine declines: those are returned.
inline Declined form_groups(ir::Graph graph, Regions regions, const TargetInfo& machine, const Settings& settings,
                            Module& module, NodeSet& anchors) {
  if (is_cut(regions)) graph = replay(graph, regions);
  module.graph =
      split_sums(settings.fuse ? prepare_factors(graph, machine, regions, settings.batch) : graph, machine, regions);
  move_loss_checks(module.graph, regions);
  const Roles roles = cast_roles(module.graph, regions, machine, settings);
  const std::vector<ir::Value> nodes = ir::topological_order(module.graph);
  anchors = choose_anchors(nodes, roles, settings.most_buffers / 4, settings.fuse);
  anchor_borders(nodes, regions, roles.results, anchors);

  Fuser fuser(anchors, roles.scores, machine, settings, nodes);
  NodeSet earlier;
  Declined declined;
  for (const auto& [turn, run] : sort_by_wave(nodes, regions)) {
    const Member* wave = regions.find(*run[0]);
    if (wave != nullptr) {
      std::optional<Kernel> kernel =
          resident_kernel(run, regions, anchors, earlier, machine, settings, declined.excess);
      if (!kernel) declined.waves.insert(wave->wave);
      if (kernel && declined.waves.empty()) fuser.add(std::move(*kernel));
    }
    for (const ir::Value& value : run) {
      if (!anchors.contains(value.get())) continue;
      earlier.insert(value.get());
      if (wave == nullptr && declined.waves.empty()) fuser.add(*value);
    }
  }
  if (declined.waves.empty()) module.groups = order(std::move(fuser).groups(), module.graph.updates, anchors);
  return declined;
}

/// Cuts the regions to half the depth of the `declined` waves or less, or gives those up once pieces would save too
/// little.
inline void retreat(Regions& regions, const Declined& declined, const ir::Graph& graph, const TargetInfo& machine) {
  if (const int depth = regions.depth_of(declined.waves); depth > least_depth) {
    regions = find_regions(graph, machine,
                           std::max(static_cast<int>(ceil_div(depth, 2 * floor_pow2(declined.excess))), least_depth));
  } else {
    regions.dissolve(declined.waves);
  }
}

inline Module compile(const ir::Graph& source, const TargetInfo& machine, const Settings& settings) {
  ir::validate(source);
  const ir::Graph simple = simplify(source);
  const ir::Graph expanded =
      start_scatters(simplify(expand(settings.fuse ? sink_transposes(simple) : simple, machine)));
  Regions regions = settings.fuse ? find_regions(expanded, machine, most_stages) : Regions{};
  Module module;
  NodeSet anchors;
  for (Declined declined;
       !(declined = form_groups(expanded, regions, machine, settings, module, anchors)).waves.empty();) {
    retreat(regions, declined, expanded, machine);
  }
  house_ports(source, module);
  module.limits = limits_of(ir::topological_order(module.graph), settings.batch);
  module.limits.min_batch = limits_of(ir::topological_order(simple), settings.batch).min_batch;

  const NodeSet stored = stored_anchors(module);
  std::vector<Task> level;
  std::vector<Kernel> residents;
  for (auto group = module.groups.begin(); group != module.groups.end(); ++group) {
    if (const std::optional<Kernel>& resident = group->resident) {
      residents.emplace_back(*resident).tasks[0].why_unfused = group->cut;
    } else if (std::optional<Task> task = schedule(*group, anchors, stored, machine)) {
      level.push_back(std::move(*task));
    }
    if (!settings.fuse || group + 1 == module.groups.end() || group[1].level != group->level) {
      pack(std::exchange(level, {}), std::exchange(residents, {}), machine, settings.most_buffers, settings.batch,
           module.kernels);
    }
  }
  if (settings.fuse) join_pools(module.kernels, settings.most_buffers);
  module.scratch = assign_scratch(module.kernels, settings.batch, module.buffers);
  return module;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
