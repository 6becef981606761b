// Chooses the anchors: the nodes that are computed exactly once, by one task. Every other node is computed wherever an
// anchor needs it. An anchor reaches memory only if another task reads it.
#pragma once

#include <algorithm>
#include <fusegrad/compiler/passes/rematerialize.hpp>
#include <ranges>
#include <set>
#include <span>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

namespace anchoring {

inline bool widens_leaf(const ir::Node& node) {
  return node.is<ir::op::Cast>() && is_given(*node.operands[0]) &&
         bytes_of(node.operands[0]->element()) < bytes_of(node.element());
}

/// The positions of gathers and scatters, the terms of scatters, and the elementwise work that leads to those.
inline NodeSet find_addressing(std::span<const ir::Value> order) {
  NodeSet found;
  for (const ir::Value& value : std::views::reverse(order)) {
    if (value->is<ir::op::Gather>()) found.insert(value->operands[1].get());
    const bool leads = found.contains(value.get()) && !is_sum(*value) && !value->is<ir::op::Gather>();
    if (!leads && !value->is<ir::op::Scatter>()) continue;
    for (const ir::Value& operand : value->operands) found.insert(operand.get());
  }
  return found;
}

/// The nodes that cost less to compute again than to load, with their counts of operations: cheap functions of scalars,
/// positions and stretched tensors. Nothing inexact is among them, so a value is the same wherever it is used.
inline NodeMap<int> find_light(std::span<const ir::Value> order) {
  const NodeSet addressing = find_addressing(order);
  NodeMap<int> light;
  for (const ir::Value& value : order) {
    const int most_operations = addressing.contains(value.get()) ? 128 : 8;  // scattered accesses leave time to spare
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
inline void anchor_shared(std::span<const ir::Value> order, const NodeMap<int>& light, const NodeSet& scores,
                          NodeSet& anchors) {
  NodeMap<const ir::Node*> reader;  // the anchor or view that sets a node's coordinates; null if there are several
  for (const ir::Value& value : std::views::reverse(order)) {
    const ir::Node& node = *value;
    const ir::Node* context = reader[&node];
    const bool free =
        is_view(node) || is_given(node) || widens(node) || light.contains(&node) || scores.contains(&node);
    if (context == nullptr && !free) anchors.insert(&node);
    if (anchors.contains(&node) || (context != nullptr && (is_view(node) || node.is<ir::op::Concat>())))
      context = &node;

    for (const ir::Value& operand : node.operands) {
      const ir::Node* const own = repeats(node, *operand) ? nullptr : context;
      const auto [known, first] = reader.try_emplace(operand.get(), own);
      if (!first && known->second != own) known->second = nullptr;
    }
  }
}

/// Bounds each anchor's expression: its tensors must fit a kernel's arguments, its operations a kernel and the stack,
/// and its indices, which can grow manyfold with each reshape, a line.
inline void anchor_large(std::span<const ir::Value> order, std::size_t most_tensors, const NodeSet& scores,
                         NodeSet& anchors) {
  constexpr int most_reshapes = 4;
  constexpr std::int64_t most_operations = 256;
  struct Weight {
    std::set<const ir::Node*> tensors{};
    std::int64_t operations = 0;
    int reshapes = 0;
  };
  NodeMap<Weight> weights;
  const auto weight_of = [&](const ir::Value& x) {
    return anchors.contains(x.get()) || is_given(*x) ? Weight{{x.get()}} : weights[x.get()];
  };
  for (const ir::Value& value : order) {
    std::vector<ir::Value> operands = value->operands;
    std::ranges::sort(operands, {}, [&](const ir::Value& x) { return weight_of(x).operations; });
    // Windows are cut from their operand rather than after the reshape that follows, which would store them unfolded.
    const int reshapes = overlaps(*value) ? most_reshapes - 1 : most_reshapes;
    Weight weight{.operations = operands.empty() || value->is<ir::op::Broadcast, ir::op::Reshape>() ? 0 : 1};
    for (const ir::Value& operand : operands) {
      Weight own = weight_of(operand);
      own.tensors.insert(weight.tensors.begin(), weight.tensors.end());
      const bool heavy = own.tensors.size() > most_tensors || weight.operations + own.operations > most_operations;
      if (((own.operations > 0 && heavy) || own.reshapes >= reshapes) && !scores.contains(operand.get()))
        anchors.insert(operand.get());
      own = weight_of(operand);
      weight.tensors.merge(own.tensors);
      weight.operations += own.operations;
      weight.reshapes = std::max(weight.reshapes, own.reshapes);
    }
    weight.reshapes += value->is<ir::op::Reshape>() ? 1 : 0;
    weights[value.get()] = std::move(weight);
  }
}

}  // namespace anchoring

/// What the passes before have settled.
struct Roles {
  NodeSet results{};   ///< The step must deliver them.
  NodeSet scores{};    ///< They are never anchors.
  NodeSet resident{};  ///< Resident kernels have their own ways of keeping them.
};

/// `order` is topological.
inline NodeSet choose_anchors(std::span<const ir::Value> order, Roles roles, std::int64_t most_tensors, bool fuse) {
  NodeSet anchors = roles.results;
  for (const ir::Value& value : order) {
    const bool computes = !value->operands.empty() && !is_view(*value);
    if ((is_sum(*value) && !roles.scores.contains(value.get())) || (computes && !fuse)) anchors.insert(value.get());
    if (value->is<ir::op::Scatter>()) anchors.insert({value.get(), value->operands[2].get()});
  }
  roles.resident.insert(anchors.begin(), anchors.end());
  const NodeMap<int> light = anchoring::find_light(order);
  anchoring::anchor_shared(order, light, roles.scores, anchors);
  Recomputation(order, light, std::move(roles.resident), anchors).run();
  anchoring::anchor_large(order, static_cast<std::size_t>(most_tensors), roles.scores, anchors);
  return anchors;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
