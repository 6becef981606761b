#pragma once

#include <algorithm>
#include <concepts>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/graph.hpp>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

template <std::movable T>
using NodeMap = std::unordered_map<const ir::Node*, T>;

using NodeSet = std::unordered_set<const ir::Node*>;

/// Null stands for a result of the step.
using Users = NodeMap<std::vector<const ir::Node*>>;

inline Users users_of(const ir::Graph& graph, std::span<const ir::Value> order) {
  Users users;
  for (const ir::Value& value : order) {
    users.try_emplace(value.get());
    for (const ir::Value& operand : value->operands) users[operand.get()].push_back(value.get());
  }
  for (const ir::Value& output : graph.outputs) users[output.get()].push_back(nullptr);
  for (const ir::Value& kept : graph.kept) users[kept.get()].push_back(nullptr);
  for (const ir::Update& update : graph.updates) users[update.next.get()].push_back(nullptr);
  return users;
}

/// Builds a graph anew from the leaves up. `rule` gets each old node with its new operands and returns the new node.
template <std::invocable<const ir::Value&, std::vector<ir::Value>> Rule>
ir::Graph rewrite(ir::Graph graph, Rule rule) {
  const std::vector<ir::Value> order = ir::topological_order(graph);
  NodeMap<ir::Value> image;
  for (const ir::Value& value : order) {
    std::vector<ir::Value> operands = value->operands;
    for (ir::Value& operand : operands) operand = image.at(operand.get());
    image.emplace(value.get(), rule(value, std::move(operands)));
  }
  for (ir::Value& output : graph.outputs) output = image.at(output.get());
  for (ir::Value& kept : graph.kept) kept = image.at(kept.get());
  for (ir::Update& update : graph.updates) {
    update.state = image.at(update.state.get());
    update.next = image.at(update.next.get());
  }
  return graph;
}

/// A leaf stays itself.
inline ir::Value with_operands(const ir::Value& old, std::vector<ir::Value> operands) {
  return operands.empty() ? old : ir::make(old->operation, std::move(operands), old->type);
}

/// Whether each result depends on many elements along an axis.
inline bool is_sum(const ir::Node& node) { return node.is<ir::op::Reduce, ir::op::Matmul, ir::op::Cumsum>(); }

inline bool is_view(const ir::Node& node) {
  return node.is<ir::op::Reshape, ir::op::Transpose, ir::op::Broadcast, ir::op::Slice, ir::op::Flip, ir::op::Window>();
}

/// Whether each element comes from those at the same place of the operands.
inline bool is_elementwise(const ir::Node& node) {
  return node.is<ir::op::Map, ir::op::Select, ir::op::Cast, ir::op::Reshape>();
}

/// Whether the node swaps the last two axes, and no others.
inline bool turns_matrices(const ir::Node& node) {
  const auto* transpose = node.as<ir::op::Transpose>();
  return transpose != nullptr && node.rank() >= 2 &&
         transpose->order == ir::transpose(node.operands[0])->as<ir::op::Transpose>()->order;
}

/// Whether the node makes a float of a 16-bit real, which is what loading one does.
inline bool widens(const ir::Node& node) {
  return node.is<ir::op::Cast>() && is_short_real(node.operands[0]->element()) &&
         node.element() == ElementType::float32;
}

/// Whether the node is a sum over the scores of attention.
inline bool sums_scores(const ir::Node& node, const NodeSet& scores) {
  return is_sum(node) && scores.contains(node.operands[0].get());
}

/// Whether the node is a view of windows that overlap.
inline bool overlaps(const ir::Node& node) {
  const auto* window = node.as<ir::op::Window>();
  return window != nullptr && (node.shape()[window->axis + 1].factor() - 1) * window->dilation >= window->stride;
}

/// Whether the node may read an element of this operand many times. A concatenation reads every piece at every
/// position, which matters little if the piece is most of it and a concatenation too, as in padding along several axes.
inline bool repeats(const ir::Node& node, const ir::Node& operand) {
  if (node.is<ir::op::Concat>()) return !operand.is<ir::op::Concat>() || !node.count().at_most(operand.count() * 2);
  return node.is<ir::op::Broadcast, ir::op::Matmul>() || overlaps(node) ||
         (node.is<ir::op::Gather>() && &operand == node.operands[0].get());
}

inline bool has_constant_operand(const ir::Node& node) {
  return std::ranges::any_of(node.operands, [](const ir::Value& x) { return x->is<ir::op::Constant>(); });
}

/// Whether the value is in a buffer when the step begins.
inline bool is_given(const ir::Node& node) { return node.is<ir::op::Input, ir::op::State>(); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
