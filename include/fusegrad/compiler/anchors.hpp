// Chooses the anchors: the nodes that are computed exactly once, by one task. Every other node is computed wherever an
// anchor needs it. An anchor reaches memory only if another task reads it.
#pragma once

#include <algorithm>
#include <fusegrad/compiler/rewrite.hpp>
#include <ranges>
#include <span>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

using Anchors = std::unordered_set<const ir::Node*>;

namespace anchoring {

inline bool widens_leaf(const ir::Node& node) {
  return node.is<ir::op::Cast>() && is_given(*node.operands[0]) &&
         bytes_of(node.operands[0]->element()) < bytes_of(node.element());
}

/// The nodes that cost less to compute again than to load, with their counts of operations: cheap functions of scalars,
/// positions and stretched tensors. Nothing inexact is among them, so a value is the same wherever it is used.
inline NodeMap<int> find_light(std::span<const ir::Value> order) {
  constexpr int most_operations = 8;
  NodeMap<int> light;
  for (const ir::Value& value : order) {
    const auto* map = value->as<ir::op::Map>();
    const bool cheap = map != nullptr ? map->function->cheap : value->is<ir::op::Select, ir::op::Cast>();
    if (value->is<ir::op::Constant, ir::op::Iota, ir::op::SizeOf, ir::op::Broadcast>() ||
        (is_given(*value) && value->count() == 1) || widens_leaf(*value)) {
      light[value.get()] = 0;
    } else if (cheap || is_view(*value)) {
      int cost = cheap ? 1 : 0;
      for (const ir::Value& operand : value->operands) {
        cost += light.contains(operand.get()) ? light[operand.get()] : most_operations + 1;
      }
      if (cost <= most_operations) light[value.get()] = cost;
    }
  }
  return light;
}

/// Anchors what would otherwise be computed more than once for each of its elements.
inline void anchor_shared(std::span<const ir::Value> order, Anchors& anchors) {
  const NodeMap<int> light = find_light(order);
  NodeMap<const ir::Node*> reader;  // the anchor or view that sets a node's coordinates; null if there are several
  for (const ir::Value& value : std::views::reverse(order)) {
    const ir::Node& node = *value;
    const ir::Node* context = reader[&node];
    if (context == nullptr && !is_view(node) && !is_given(node) && !light.contains(&node)) anchors.insert(&node);
    if (anchors.contains(&node) || (context != nullptr && is_view(node))) context = &node;
    if (node.is<ir::op::Broadcast, ir::op::Concat, ir::op::Matmul>() || overlaps(node)) context = nullptr;
    for (const ir::Value& operand : node.operands) {
      const ir::Node* const own = node.is<ir::op::Gather>() && operand == node.operands[0] ? nullptr : context;
      const auto [known, first] = reader.try_emplace(operand.get(), own);
      if (!first && known->second != own) known->second = nullptr;
    }
  }
}

/// Bounds each anchor's expression: its loads must fit a kernel's arguments, its depth the stack, and its indices,
/// which can grow manyfold with each reshape, a line.
inline void anchor_large(std::span<const ir::Value> order, std::int64_t most_nodes, Anchors& anchors) {
  constexpr int most_reshapes = 4;
  struct Weight {
    std::int64_t nodes = 1;
    int reshapes = 0;
  };
  NodeMap<Weight> weights;
  const auto weight_of = [&](const ir::Value& x) { return anchors.contains(x.get()) ? Weight{} : weights[x.get()]; };
  for (const ir::Value& value : order) {
    std::vector<ir::Value> operands = value->operands;
    std::ranges::sort(operands, {}, [&](const ir::Value& x) { return weight_of(x).nodes; });
    // Windows are cut from their operand rather than after the reshape that follows, which would store them unfolded.
    const int reshapes = overlaps(*value) ? most_reshapes - 1 : most_reshapes;
    Weight weight;
    for (const ir::Value& operand : operands) {
      const Weight own = weight_of(operand);
      if ((own.nodes > 1 && weight.nodes + own.nodes > most_nodes) || own.reshapes >= reshapes) {
        anchors.insert(operand.get());
      }
      weight = {weight.nodes + weight_of(operand).nodes, std::max(weight.reshapes, weight_of(operand).reshapes)};
    }
    weight.reshapes += value->is<ir::op::Reshape>() ? 1 : 0;
    weights[value.get()] = weight;
  }
}

}  // namespace anchoring

/// `order` is topological, and `anchors` holds the nodes that the step must deliver.
inline Anchors choose_anchors(std::span<const ir::Value> order, Anchors anchors, std::int64_t most_nodes, bool fuse) {
  for (const ir::Value& value : order) {
    const bool computes = !value->operands.empty() && !is_view(*value);
    if (is_sum(*value) || (computes && !fuse)) anchors.insert(value.get());
    if (value->is<ir::op::Scatter>()) anchors.insert({value.get(), value->operands[2].get()});
  }
  anchoring::anchor_shared(order, anchors);
  anchoring::anchor_large(order, most_nodes, anchors);
  return anchors;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
