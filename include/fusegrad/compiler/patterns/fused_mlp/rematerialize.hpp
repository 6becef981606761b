// A region that is too deep for local memory is cut into partitions. Each partition of the backward pass would then
// read the activations of all its layers from global memory. This pass has it read only the first, and recompute the
// others.
#pragma once

#include <functional>
#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class ActivationRematerializer {
 public:
  ActivationRematerializer(const AnalyzedGraph& graph, const MlpRegions& regions, RowLocality& locality)
      : regions_(&regions), locality_(&locality) {
    const std::span order = graph.order();
    const NodeSet compared = compared_among(order);
    std::map<int, std::vector<const ir::Node*>> reads;
    for (const ir::Value& value : order) {
      const Member* member = regions.find(*value);
      if (member != nullptr && !sums_rows(member->role) && !compared.contains(value.get()))
        recomputable_.insert(value.get());
      if (is_view(*value)) continue;
      for (const ir::Value& operand : value->operands) {
        const ir::Node& source = behind_views(*operand);
        if (!is_row(source) || (member != nullptr && regions.holds(member->partition, source))) continue;
        if (member != nullptr && locality.is_local(*value, member->role, source)) {
          reads[member->partition].push_back(&source);
        } else {
          stored_.insert(&source);
        }
      }
    }
    for (const ir::Value& output : graph->outputs) stored_.insert(&behind_views(*output));
    for (const auto& [partition, sources] : reads) choose(partition, sources);
  }

  /// The new node for `old`, which reads its partition's copies of recomputed members.
  ir::Value make(const ir::Value& old, std::vector<ir::Value> operands) {
    const Member* member = regions_->find(*old);
    if (member != nullptr) operands = recomputed_operands(*old, std::move(operands), member->partition);
    const ir::Value node = images_[old.get()] = with_operands(old, std::move(operands));
    if (member != nullptr) members_[node.get()] = *member;
    return node;
  }

  NodeMap<Member> members() && { return std::move(members_); }

 private:
  /// Two kernels may round a sum differently, so a value that is compared with another variable must not be recomputed.
  /// Nor may the source of an extremum, as in `x - max(x) == 0`.
  static NodeSet compared_among(std::span<const ir::Value> order) {
    NodeSet compared;
    for (const ir::Value& value : std::views::reverse(order)) {
      const auto* map = value->as<ir::op::Map>();
      const auto* reduce = value->as<ir::op::Reduce>();
      const bool compares = (map != nullptr && map->function->predicate && !has_constant_operand(*value)) ||
                            (reduce != nullptr && ir::needs_an_element(reduce->kind));
      if (!compares && (!compared.contains(value.get()) || value->is<ir::op::Matmul>())) continue;
      for (const ir::Value& operand : value->operands) compared.insert(operand.get());
    }
    return compared;
  }

  [[nodiscard]] bool is_row(const ir::Node& node) const {
    return regions_->find(node) != nullptr && !sums_rows(regions_->find(node)->role);
  }

  static std::ptrdiff_t matmuls_among(const NodeSet& members) {
    return std::ranges::count_if(members, [](const ir::Node* node) { return node->is<ir::op::Matmul>(); });
  }

  /// A partition recomputes each source that lies at most one matmul after its other sources, unless it is stored
  /// anyway.
  void choose(int partition, std::span<const ir::Node* const> sources) {
    NodeSet available;
    for (const ir::Node* source : sources) available.insert(source);
    NodeSet& recomputed = recomputed_[partition];
    for (const ir::Node* source : sources) {
      if (recomputed.contains(source)) continue;
      NodeSet path;
      const bool has_room = matmuls_among(recomputed) <= regions_->most_depth;
      if (has_room && !stored_.contains(source) && trace_back(*source, available, path)) {
        recomputed.merge(path);
      } else {
        stored_.insert(source);
      }
    }
  }

  /// Collects the `path` from the `available` nodes to `end`, and tells whether it is short enough to recompute.
  bool trace_back(const ir::Node& end, const NodeSet& available, NodeSet& path) const {
    constexpr std::size_t longest = 64;
    for (std::vector pending{&end}; !pending.empty();) {
      const ir::Node* const node = pending.back();
      pending.pop_back();
      if (!path.insert(node).second) continue;
      if (matmuls_among(path) > 1 || path.size() > longest || !recomputable_.contains(node)) return false;
      std::ranges::copy_if(locality_->local_sources(node, regions_->find(*node)->role), std::back_inserter(pending),
                           [&](const ir::Node* source) { return is_row(*source) && !available.contains(source); });
    }
    return true;
  }

  std::vector<ir::Value> recomputed_operands(const ir::Node& reader, std::vector<ir::Value> operands, int partition) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const ir::Node* const source = &behind_views(*reader.operands[i]);
      if (recomputed_[partition].contains(source) && locality_->is_local(reader, regions_->find(reader)->role, *source))
        operands[i] = recomputed_copy(reader.operands[i], partition);
    }
    return operands;
  }

  ir::Value recomputed_copy(const ir::Value& old, int partition) {
    if (is_view(*old)) return with_operands(old, {recomputed_copy(old->operands[0], partition)});
    ir::Value& copy = copies_[{partition, old.get()}];
    if (copy) return copy;
    copy = ir::make(old->operation, recomputed_operands(*old, images_.at(old.get())->operands, partition), old->type);
    members_[copy.get()] = {.partition = partition, .role = regions_->find(*old)->role, .is_recomputed = true};
    return copy;
  }

  const MlpRegions* regions_;
  RowLocality* locality_;
  NodeSet recomputable_;
  NodeSet stored_;
  std::map<int, NodeSet> recomputed_;  ///< For each partition.
  NodeMap<ir::Value> images_;
  std::map<std::pair<int, const ir::Node*>, ir::Value> copies_;
  NodeMap<Member> members_;
};

/// Returns the new graph with its regions.
inline std::pair<AnalyzedGraph, MlpRegions> rematerialize_activations(const AnalyzedGraph& graph,
                                                                      const MlpRegions& regions,
                                                                      RowLocality& locality) {
  ActivationRematerializer pass(graph, regions, locality);
  const AnalyzedGraph result = rewrite(graph, std::bind_front(&ActivationRematerializer::make, &pass));
  MlpRegions moved{regions.rows, regions.config, std::move(pass).members(), regions.most_depth};
  moved.keep_only(result);
  return {result, std::move(moved)};
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
