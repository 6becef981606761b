#pragma once

#include <algorithm>
#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/loops.hpp>
#include <fusegrad/autodiff/tangents.hpp>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {
namespace rules {

/// The nodes from which a derivative can flow to the `outputs`, each after its operands.
inline std::vector<Value> sources_of(std::span<const Value> outputs) {
  std::vector<Value> order = ir::topological_order(outputs);
  std::unordered_set<const ir::Node*> sources;
  for (const Value& output : outputs) sources.insert(output.get());
  for (std::size_t position = order.size(); position-- > 0;) {
    const ir::Node& node = *order[position];
    for (std::size_t i = 0; i < node.operands.size() && sources.contains(&node); ++i) {
      if (flows(node, i)) sources.insert(node.operands[i].get());
    }
  }
  std::erase_if(order, [&](const Value& value) { return !sources.contains(value.get()); });
  return order;
}

}  // namespace rules

FUSEGRAD_FUNC ir::Value push_forward(std::span<const Seed> seeds, const ir::Value& output) {
  rules::require_real(output);
  return push_forward(seeds, std::span(&output, 1)).front();
}

FUSEGRAD_FUNC std::vector<ir::Value> push_forward(std::span<const Seed> seeds, std::span<const ir::Value> outputs) {
  std::unordered_map<const ir::Node*, ir::Value> tangents;
  const auto add = [&](const ir::Value& node, const ir::Value& tangent) {
    ir::Value& total = tangents[node.get()];
    total = rules::plus(total, tangent);
  };
  for (const auto& [variable, tangent] : seeds) {
    rules::require_real(variable);
    rules::require_fit("tangent", tangent, variable);
    add(variable, tangent);
  }

  const auto tangent_of = [&](const ir::Value& node) { return tangents[node.get()]; };
  std::unordered_map<const ir::Node*, rules::Bundle> loops;
  for (const ir::Value& value : rules::sources_of(outputs)) {
    const ir::OriginScope origin(value->origin.place);
    if (const auto* result = value->as<ir::op::Result>()) {
      const ir::Value& loop = value->operands[0];
      const auto [known, fresh] = loops.try_emplace(loop.get());
      if (fresh) known->second = rules::at_node(loop, [&] { return rules::loop_tangents(loop, tangent_of); });
      add(value, known->second[result->index]);
    }
    std::vector<ir::Value> incoming(value->operands.size());
    for (std::size_t i = 0; i < incoming.size(); ++i) {
      if (rules::flows(*value, i)) incoming[i] = tangents[value->operands[i].get()];
    }
    add(value, rules::tangent_through(value, std::move(incoming)));
  }
  std::vector<ir::Value> found(outputs.size());
  std::ranges::transform(outputs, found.begin(), tangent_of);
  return found;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
