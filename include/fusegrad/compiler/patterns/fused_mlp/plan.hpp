// Plans a kernel for each partition of the fused MLPs, and cuts them smaller where the target has no room.
#pragma once

#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/rematerialize.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/slots.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/stages.hpp>
#include <fusegrad/compiler/patterns/fused_mlp/work.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class MlpPlanner {
 public:
  MlpPlanner(const AnalyzedGraph& graph, const TargetInfo& target, Settings settings)
      : graph_(graph),
        target_(&target),
        settings_(std::move(settings)),
        finder_(graph, target),
        regions_(finder_.find(most_stages)) {}

  /// The graph and its regions as they stand before any later pass. Partitions of a region that was cut recompute
  /// activations.
  [[nodiscard]] std::pair<AnalyzedGraph, MlpRegions> partition() {
    if (!is_cut(regions_)) return {graph_, regions_};
    return rematerialize_activations(graph_, regions_, finder_.locality());
  }

  /// A kernel for each partition, in the order of `steps`. If some do not fit, it returns nothing, and the next call of
  /// `partition` gives smaller ones.
  std::optional<std::vector<Kernel>> plan(std::span<const Step> steps, const MlpRegions& regions,
                                          const NodeSet& roots) {
    std::vector<Kernel> kernels;
    std::set<int> declined;
    std::set<int> unprofitable;
    std::int64_t excess = 1;
    NodeSet earlier;
    for (const auto& [partition, nodes] : steps) {
      if (partition) {
        std::optional<Kernel> kernel = cached_kernel(nodes, regions, roots, earlier, excess);
        if (kernel && !pays(*kernel, regions)) {
          unprofitable.insert(*partition);
        } else if (kernel && !(kernel->mlp && kernel->mlp->is_occupancy_limited && gains_by_cut(nodes, regions))) {
          kernels.push_back(std::move(*kernel));
        } else {
          declined.insert(*partition);
        }
      }
      for (const ir::Node* node : nodes) {
        if (roots.contains(node)) earlier.insert(node);
      }
    }
    if (declined.empty() && unprofitable.empty()) return kernels;
    declined.empty() ? give_up(unprofitable) : shrink(declined, excess);
    return std::nullopt;
  }

 private:
  static constexpr int most_stages = 128;  ///< Longer kernels build slowly.
  static constexpr int least_depth = 4;    ///< A partition with fewer matmuls in a row saves too little.

  static bool is_cut(const MlpRegions& regions) { return !regions.members.empty() && regions.most_depth < most_stages; }

  /// The first cut adds a third to the matmuls, so only a deep partition gains by it. Further cuts add none.
  static bool gains_by_cut(std::span<const ir::Node* const> members, const MlpRegions& regions) {
    const int tolerated = is_cut(regions) ? least_depth + 1 : 3 * least_depth;
    return std::ranges::any_of(members, [&](const ir::Node* x) { return regions.find(*x)->depth > tolerated; });
  }

  /// Cuts the regions to at most half the depth of the `declined` partitions, or gives those up if that is too shallow.
  void shrink(const std::set<int>& declined, std::int64_t excess) {
    int depth = 0;
    for (const auto& [node, member] : regions_.members) {
      if (declined.contains(member.partition)) depth = std::max(depth, member.depth);
    }
    if (depth > least_depth) {
      regions_ = finder_.find(std::max(static_cast<int>(ceil_div(depth, 2 * floor_pow2(excess))), least_depth));
    } else if (regions_.config.rounds && excess == 1 && are_narrow(declined)) {
      finder_.stop_rounding();
      kernels_ = {};
      regions_ = finder_.find(most_stages);
    } else {
      give_up(declined);
    }
  }

  [[nodiscard]] bool are_narrow(const std::set<int>& partitions) const {
    return std::ranges::all_of(graph_.order(), [&](const ir::Value& x) {
      const Member* const member = regions_.find(*x);
      return member == nullptr || member->role != MlpRole::matmul || !partitions.contains(member->partition) ||
             x->operands[1]->count().at_most(regions_.config.largest_unrounded);
    });
  }

  void give_up(const std::set<int>& partitions) {
    regions_.members.erase_if([&](const ir::Node*, const Member& x) { return partitions.contains(x.partition); });
  }

  /// A cut region is judged as a whole, before the cut.
  [[nodiscard]] bool pays(const Kernel& kernel, const MlpRegions& regions) const {
    if (is_cut(regions) || !kernel.mlp) return true;
    const LocalMemoryPlan& memory = *kernel.mlp;
    const MlpWork work = work_of(kernel, memory.config);
    return saves_traffic(kernel, memory.rows, memory.config, work) && target_->mlp_pays(memory, work);
  }

  /// Raises `excess` to the factor by which the kernel has too many stages or buffers.
  std::optional<Kernel> cached_kernel(std::span<const ir::Node* const> members, const MlpRegions& regions,
                                      const NodeSet& roots, const NodeSet& earlier, std::int64_t& excess) {
    Subgraph subgraph(members, [&](const ir::Node* node) { return earlier.contains(node); });
    for (const ir::Node* node : members)
      subgraph.key.add(regions.find(*node)->role, regions.find(*node)->is_recomputed, roots.contains(node));
    subgraph.key.add(is_cut(regions));
    return kernels_.get(subgraph, [&](std::size_t number) {
      NodeSet loaded;
      for (const ir::Node* node : subgraph.nodes) {
        if (earlier.contains(node)) loaded.insert(node);
      }
      std::optional<Kernel> best = best_kernel(members, regions, roots, loaded, excess);
      if (best) best->tasks[0].equivalence_class = number;
      return best;
    });
  }

  std::optional<Kernel> best_kernel(std::span<const ir::Node* const> members, const MlpRegions& regions,
                                    const NodeSet& roots, const NodeSet& loaded, std::int64_t& excess) const {
    std::optional<Kernel> best;
    std::int64_t tallest = 0;
    for (const bool rematerialize : {false, true}) {  // recomputing values is only worth it for a taller tile
      std::optional<Kernel> kernel = stages_of(members, regions, roots, loaded, rematerialize);
      if (!kernel || !kernel->mlp) break;
      const std::int64_t stages = std::ssize(kernel->tasks);
      const std::int64_t buffers = std::ssize(kernel->tensors);
      if (!rematerialize) excess = std::max({excess, stages / most_stages, buffers / settings_.most_buffers});
      if (stages > most_stages || buffers > settings_.most_buffers) break;
      if (!rematerialize && !pays(*kernel, regions)) return kernel;
      LocalMemoryPlan& memory = *kernel->mlp;
      find_slot_ranges(kernel->tasks, memory.slots);
      if (!target_->plan_local_memory(*kernel, memory) || memory.tile_rows <= tallest) continue;
      tallest = memory.tile_rows;
      const bool is_final = tallest == memory.most_rows;
      best = std::move(kernel);
      if (is_final) break;
    }
    return best;
  }

  AnalyzedGraph graph_;
  const TargetInfo* target_;
  Settings settings_;
  RegionFinder finder_;
  MlpRegions regions_;  ///< Of `graph_`.
  SubgraphCache<std::optional<Kernel>> kernels_;
};

/// The fusion group of the `index`-th planned kernel.
inline Group group_of_mlp(const Kernel& kernel, std::size_t index) {
  Group group{.domain = {.schedule = Schedule::mlp_stage, .m = kernel.tasks[0].domain.m},
              .why_unfused = "a fused MLP cannot start until large matmuls and sums over the whole batch are finished",
              .is_closed = true,
              .mlp = index};
  for (const Task& stage : kernel.tasks) {
    for (const Instruction& value : stage.values) {
      if (const auto* load = value.as<tile::Load>()) group.reads.insert(load->tensor);
      if (const auto* matmul = value.as<tile::LocalMatmul>()) group.reads.insert(matmul->tensor);
      if (const auto* check = value.as<tile::Check>()) group.members.push_back(check->check);
      if (value.writes() && std::ranges::count(group.members, value.tensor()) == 0)
        group.members.push_back(value.tensor());
    }
  }
  return group;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
