// Makes each of a step's results a node of its own that a task can store.
#pragma once

#include <fusegrad/compiler/passes/fusion_roots.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline ir::Value copy_of(const ir::Value& x) { return ir::reshape(x, x->shape()); }

/// Returns the nodes to deliver. Results lose their outer reshapes, which move no element; empty ones need no work.
inline NodeSet claim_results(ir::Graph& graph) {
  NodeSet claimed;
  const auto claim = [&](ir::Value& result) {
    while (result->is<ir::op::Reshape>()) result = ir::Value(result->operands[0]);
    if (result->operands.empty() || result->is<ir::op::Scatter>() || claimed.contains(result.get()))
      result = copy_of(result);
    if (result->count() != 0) claimed.insert(result.get());
  };
  std::erase_if(graph.updates, [](const ir::Update& update) { return update.state->count() == 0; });
  for (ir::Value& output : graph.outputs) claim(output);
  for (ir::Update& update : graph.updates) claim(update.next);
  for (const ir::Value& check : graph.kept) claimed.insert(check.get());
  return claimed;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
