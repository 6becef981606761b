#pragma once

#include <algorithm>
#include <fusegrad/autodiff/forward.hpp>
#include <fusegrad/autodiff/tangents.hpp>
#include <unordered_map>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff {
namespace rules {

/// The nodes from which a derivative can flow to `output`, each after its operands.
inline std::vector<Value> sources_of(const Value& output) {
  std::vector<Value> order = ir::topological_order(std::span(&output, 1));
  std::unordered_set<const ir::Node*> sources{output.get()};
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
  std::unordered_map<const ir::Node*, ir::Value> tangents;
  const auto add = [&](const ir::Value& node, const ir::Value& tangent) {
    ir::Value& total = tangents[node.get()];
    total = total ? total + tangent : tangent;
  };
  for (const auto& [variable, tangent] : seeds) {
    rules::require_real(variable);
    rules::require_fit("tangent", tangent, variable);
    add(variable, tangent);
  }

  for (const ir::Value& value : rules::sources_of(output)) {
    std::vector<ir::Value> incoming(value->operands.size());
    for (std::size_t i = 0; i < incoming.size(); ++i) {
      if (rules::flows(*value, i)) incoming[i] = tangents[value->operands[i].get()];
    }
    if (std::ranges::all_of(incoming, [](const ir::Value& tangent) { return !tangent; })) continue;
    if (const ir::Value tangent = rules::apply(rules::Tangent(value, std::move(incoming)), value)) add(value, tangent);
  }
  return tangents[output.get()];
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff
