// Lifts range checks out of loops. For each check, a new state remembers the first value that lay outside the range,
// and that state is checked after the loop. The checks in the body can then be dropped.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>
#include <fusegrad/ir/loop.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline ir::Graph lift_checks(const ir::Graph& graph);

/// Returns the loop with those new states after its own, and adds their checks to `lifted`.
inline ir::Value watch_checks(const ir::Value& loop, std::vector<ir::Value>& lifted) {
  const ir::Graph body = lift_checks({.outputs = loop->body()->results});
  std::vector<ir::Value> checks = ir::topological_order(body);
  std::erase_if(checks, [](const ir::Value& value) { return !value->is<ir::op::Check>(); });

  ir::LoopParts parts = ir::parts_of(*loop);
  const auto outputs = body.outputs.begin() + std::ssize(parts.nexts);
  parts.nexts.assign(body.outputs.begin(), outputs);
  parts.outputs.assign(outputs, body.outputs.end());
  for (const ir::Value& check : checks) {
    const ir::Value held = ir::argument(check->type);
    const ir::Value wide = ir::cast(held, ElementType::int64);
    const ir::Value below = ir::less(wide, ir::size_of(check->as<ir::op::Check>()->limit, ElementType::int64));
    parts.states.push_back({ir::constant_like(held, 0), held});
    parts.nexts.push_back(ir::select(ir::less(wide, ir::constant_like(wide, 0)), held, ir::select(below, check, held)));
  }
  const ir::Value watched = ir::loop(*loop->as<ir::op::Loop>(), loop->operands[0], parts);
  for (std::size_t i = 0; i < checks.size(); ++i) {
    lifted.push_back(with_operands(checks[i], {ir::result(watched, loop->body()->states + i)}));
  }
  return watched;
}

inline ir::Graph lift_checks(const ir::Graph& graph) {
  std::vector<ir::Value> lifted;
  ir::Graph result = rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (const auto* taken = old->as<ir::op::Result>(); taken != nullptr && old->operands[0]->body() != nullptr) {
      const std::size_t states = old->operands[0]->body()->states;
      const std::size_t added = operands[0]->body()->states - states;
      return ir::result(operands[0], taken->index + (taken->index < states ? 0 : added));
    }
    const ir::Value node = with_operands(old, std::move(operands));
    return node->is<ir::op::Loop>() ? watch_checks(node, lifted) : node;
  });
  result.kept.insert(result.kept.end(), lifted.begin(), lifted.end());
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
