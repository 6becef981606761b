#pragma once

#include <algorithm>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/program/graph_of.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// Whether this is the key of some random tensor, and nothing moves it on yet.
inline bool is_idle_key(const ir::Value& value, const ir::Graph& graph) {
  const auto* state = value->as<ir::op::State>();
  return state != nullptr && state->cell->streams > 0 &&
         std::ranges::count(graph.updates, value, &ir::Update::state) == 0;
}

/// Folds what each Track node has seen into its state, unless the graph gives that a next value already.
inline void update_tracked(ir::Graph& graph) {
  std::vector<ir::Update> updates;
  for (const ir::Value& value : ir::topological_order(graph)) {
    const auto* track = value->as<ir::op::Track>();
    if (track == nullptr || std::ranges::count(graph.updates, track->state, &ir::Update::state) != 0) continue;
    auto update = std::ranges::find(updates, track->state, &ir::Update::state);
    if (update == updates.end()) update = updates.insert(update, {track->state, track->state});
    update->next = track->fold(update->next, value->operands[1]);
  }
  graph.updates.insert(graph.updates.end(), updates.begin(), updates.end());
}

FUSEGRAD_FUNC ir::Graph finish_graph(ir::Graph graph) {
  update_tracked(graph);
  const std::vector<ir::Value> given = graph.kept;
  for (const ir::Value& value : ir::topological_order(graph)) {
    if (value->is<ir::op::Input, ir::op::Check>() && std::ranges::count(given, value) == 0) graph.kept.push_back(value);
    if (is_idle_key(value, graph)) graph.updates.push_back({value, value + ir::constant_like(value, 1)});
  }
  for (const ir::Value& guard : std::exchange(graph.guards, {})) {
    for (ir::Update& update : graph.updates) update.next = ir::select(guard, update.next, update.state);
  }
  ir::validate(graph);
  return graph;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
