// A region that is too deep for the chip is cut into waves, and each wave of the backward pass would read the
// activations of all its layers from memory. It reads the first alone instead, and computes the others again.
#pragma once

#include <functional>
#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>
#include <ranges>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Replay {
 public:
  Replay(const ir::Graph& graph, const Regions& regions) : regions_(&regions) {
    const std::vector<ir::Value> order = ir::topological_order(graph);
    const NodeSet computed = computed_among(order);
    const NodeSet compared = compared_among(order);
    std::map<int, std::vector<const ir::Node*>> reads;
    for (const ir::Value& value : order) {
      const Member* member = regions.find(*value);
      if (member != nullptr) {
        by_rows_[value.get()] = read_by_rows(*value, member->part, regions.rows, computed);
        if (!sums_rows(member->part) && !compared.contains(value.get())) repeatable_.insert(value.get());
      }
      if (is_view(*value)) continue;
      for (const ir::Value& operand : value->operands) {
        const ir::Node& source = behind_views(*operand);
        if (!is_row(source) || (member != nullptr && regions.holds(member->wave, source))) continue;
        if (member != nullptr && by_rows_.at(value.get()).contains(&source)) {
          reads[member->wave].push_back(&source);
        } else {
          stored_.insert(&source);
        }
      }
    }
    for (const ir::Value& output : graph.outputs) stored_.insert(&behind_views(*output));
    for (const auto& [wave, sources] : reads) choose(wave, sources);
  }

  /// The new node for `old`. Its wave gets copies of what it repeats.
  ir::Value make(const ir::Value& old, std::vector<ir::Value> operands) {
    const Member* member = regions_->find(*old);
    if (member != nullptr) operands = repeated_operands(*old, std::move(operands), member->wave);
    const ir::Value node = images_[old.get()] = with_operands(old, std::move(operands));
    if (member != nullptr) members_[node.get()] = *member;
    return node;
  }

  NodeMap<Member> members() && { return std::move(members_); }

 private:
  /// Two kernels may round a sum differently, so what is compared with another variable must keep its very bits. So
  /// must the source of an extremum, as in `x - max(x) == 0`.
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
    return regions_->find(node) != nullptr && !sums_rows(regions_->find(node)->part);
  }

  static std::ptrdiff_t products_among(const NodeSet& members) {
    return std::ranges::count_if(members, [](const ir::Node* node) { return node->is<ir::op::Matmul>(); });
  }

  /// A wave repeats those of its sources that lie at most one product behind the others, unless they are stored anyway.
  void choose(int wave, std::span<const ir::Node* const> sources) {
    const NodeSet at_hand(sources.begin(), sources.end());
    NodeSet& repeats = repeats_[wave];
    for (const ir::Node* source : sources) {
      if (repeats.contains(source)) continue;
      NodeSet way;
      const bool has_room = products_among(repeats) <= regions_->most_depth;
      if (has_room && !stored_.contains(source) && trace_back(*source, at_hand, way)) {
        repeats.merge(way);
      } else {
        stored_.insert(source);
      }
    }
  }

  /// Collects the `way` to `end` from what is at hand, and tells whether that is short.
  bool trace_back(const ir::Node& end, const NodeSet& at_hand, NodeSet& way) const {
    constexpr std::size_t longest = 64;
    for (std::vector pending{&end}; !pending.empty();) {
      const ir::Node* const node = pending.back();
      pending.pop_back();
      if (!way.insert(node).second) continue;
      if (products_among(way) > 1 || way.size() > longest || !repeatable_.contains(node)) return false;
      std::ranges::copy_if(by_rows_.at(node), std::back_inserter(pending),
                           [&](const ir::Node* source) { return is_row(*source) && !at_hand.contains(source); });
    }
    return true;
  }

  std::vector<ir::Value> repeated_operands(const ir::Node& reader, std::vector<ir::Value> operands, int wave) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const ir::Node* const source = &behind_views(*reader.operands[i]);
      if (repeats_[wave].contains(source) && by_rows_.at(&reader).contains(source))
        operands[i] = repeated(reader.operands[i], wave);
    }
    return operands;
  }

  ir::Value repeated(const ir::Value& old, int wave) {
    if (is_view(*old)) return with_operands(old, {repeated(old->operands[0], wave)});
    ir::Value& copy = copies_[{wave, old.get()}];
    if (copy) return copy;
    copy = with_operands(old, repeated_operands(*old, images_.at(old.get())->operands, wave));
    members_[copy.get()] = {.wave = wave, .part = regions_->find(*old)->part, .is_replayed = true};
    return copy;
  }

  const Regions* regions_;
  NodeMap<NodeSet> by_rows_;  ///< For each member.
  NodeSet repeatable_;
  NodeSet stored_;
  std::map<int, NodeSet> repeats_;  ///< For each wave.
  NodeMap<ir::Value> images_;
  std::map<std::pair<int, const ir::Node*>, ir::Value> copies_;
  NodeMap<Member> members_;
};

/// Leaves in `regions` the members of the new graph.
inline ir::Graph replay(const ir::Graph& graph, Regions& regions) {
  Replay pass(graph, regions);
  ir::Graph result = rewrite(graph, std::bind_front(&Replay::make, &pass));
  NodeMap<Member> members = std::move(pass).members();
  regions.members.clear();
  for (const ir::Value& value : ir::topological_order(result)) regions.members.insert(members.extract(value.get()));
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
