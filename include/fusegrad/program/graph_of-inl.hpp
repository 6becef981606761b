#pragma once

#include <algorithm>
#include <fusegrad/program/graph_of.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

FUSEGRAD_FUNC ir::Graph finish_graph(ir::Graph graph) {
  const std::vector<ir::Value> given = graph.kept;
  for (const ir::Value& value : ir::topological_order(graph)) {
    if (value->is<ir::op::Input, ir::op::Check>() && std::ranges::count(given, value) == 0) graph.kept.push_back(value);
  }
  ir::validate(graph);
  return graph;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
