// The traversal behind every pass from a graph to a graph.
#pragma once

#include <concepts>
#include <functional>
#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/analysis/nodes.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Gets each old node with its new operands, and returns the node that takes its place.
template <class Rule>
concept RewriteRule = std::is_invocable_r_v<ir::Value, Rule&, const ir::Value&, std::vector<ir::Value>>;

/// Applies the rule from the leaves up, and then lets `finish` edit the lists of results. If that changes nothing, the
/// result keeps the analyses of `graph`.
template <RewriteRule Rule, std::invocable<ir::Graph&> Finish = std::identity>
AnalyzedGraph rewrite(const AnalyzedGraph& graph, Rule&& rule, Finish finish = {}) {
  std::vector<ir::Value> images;
  images.reserve(graph.order().size());
  bool has_changed = false;
  const auto replace = [&](ir::Value& value) {
    if (has_changed) value = images[graph.position(value.get())];
  };
  for (const ir::Value& value : graph.order()) {
    std::vector<ir::Value> operands = value->operands;
    std::ranges::for_each(operands, replace);
    const ir::OriginScope origin(value->origin);
    images.push_back(rule(value, std::move(operands)));
    has_changed = has_changed || images.back() != value;
  }

  ir::Graph result = *graph;
  std::ranges::for_each(result.outputs, replace);
  std::ranges::for_each(result.kept, replace);
  for (ir::Update& update : result.updates) {
    replace(update.state);
    replace(update.next);
  }
  static_cast<void>(finish(result));
  return ir::roots_of(result) == ir::roots_of(*graph) ? graph : AnalyzedGraph(std::move(result), images.size());
}

template <RewriteRule Rule>
ir::Graph rewrite(ir::Graph graph, Rule rule) {
  return *rewrite(AnalyzedGraph(std::move(graph)), std::move(rule));
}

/// Returns `old` itself if it already has these operands.
inline ir::Value with_operands(const ir::Value& old, std::vector<ir::Value> operands) {
  const ir::OriginScope origin(old->origin);
  return operands == old->operands ? old : ir::make(old->operation, std::move(operands), old->type);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
