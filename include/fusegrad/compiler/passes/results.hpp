// Makes each of a step's results a node of its own that a task can store.
#pragma once

#include <fusegrad/compiler/analysis/graph.hpp>
#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline ir::Value copy_of(const ir::Value& x) { return ir::reshape(x, x->shape()); }

/// Results lose their outer reshapes, which move no element, and updates of empty state are dropped.
inline AnalyzedGraph separate_results(const AnalyzedGraph& source) {
  ir::Graph graph = *source;
  NodeSet taken;
  const auto separate = [&](ir::Value& result) {
    while (result->is<ir::op::Reshape>()) result = ir::Value(result->operands[0]);
    if (result->operands.empty() || (result->is<ir::op::Scatter>() && !assigns(*result)) ||
        taken.contains(result.get()))
      result = copy_of(result);
    taken.insert(result.get());
  };
  std::erase_if(graph.updates, [](const ir::Update& update) { return update.state->count() == 0; });
  for (ir::Value& output : graph.outputs) separate(output);
  for (ir::Update& update : graph.updates) separate(update.next);
  return ir::roots_of(graph) == ir::roots_of(*source) ? source : AnalyzedGraph(std::move(graph));
}

/// The nodes that the step must deliver. An empty output needs no work.
inline NodeSet results_of(const ir::Graph& graph) {
  NodeSet results;
  for (const ir::Value& output : graph.outputs) {
    if (output->count() != 0) results.insert(output.get());
  }
  for (const ir::Update& update : graph.updates) results.insert(update.next.get());
  for (const ir::Value& check : graph.kept) results.insert(check.get());
  return results;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
