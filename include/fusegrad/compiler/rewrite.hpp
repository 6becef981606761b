#pragma once

#include <concepts>
#include <fusegrad/ir/graph.hpp>
#include <unordered_map>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

template <std::movable T>
using NodeMap = std::unordered_map<const ir::Node*, T>;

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
  for (ir::Update& update : graph.updates) update = {image.at(update.state.get()), image.at(update.next.get())};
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

/// Whether the node is a view of windows that overlap.
inline bool overlaps(const ir::Node& node) {
  const auto* window = node.as<ir::op::Window>();
  return window != nullptr && (node.shape()[window->axis + 1].factor() - 1) * window->dilation >= window->stride;
}

/// Whether the value is in a buffer when the step begins.
inline bool is_given(const ir::Node& node) { return node.is<ir::op::Input, ir::op::State>(); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
