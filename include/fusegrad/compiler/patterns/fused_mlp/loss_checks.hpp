// Moves the test that a loss is finite to the loss's terms, where a resident kernel computes those. Updates wait for
// every check, and the sum of the terms is only ready in the launch that updates, so testing it would cost one more.
#pragma once

#include <cmath>
#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The operands that make the node NaN or infinite if one of their elements is. Null if it is no sum or product.
inline std::optional<std::span<const ir::Value>> terms_of(const ir::Node& node) {
  using enum ir::Arithmetic;
  const auto* reduce = node.as<ir::op::Reduce>();
  if (node.is<ir::op::Reshape>() || (reduce != nullptr && reduce->kind == ir::Reduction::sum)) return node.operands;
  if (node.count() != 1) return std::nullopt;
  if (ir::applies(node, add) || ir::applies(node, subtract) || ir::applies(node, multiply) || ir::applies(node, negate))
    return node.operands;
  if (ir::applies(node, divide) && node.operands[1]->is<ir::op::Constant>()) return std::span(node.operands).first(1);
  return std::nullopt;
}

/// Checks that stand for `check`, of which those on rows join their regions. Only the `check` itself if none would.
inline std::vector<ir::Value> checks_of_terms(const ir::Value& check, Regions& regions) {
  std::vector<ir::Value> checks;
  bool gains = false;
  NodeSet seen;
  for (std::vector<ir::Value> pending = check->operands; !pending.empty();) {
    const ir::Value value = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(value.get()).second) continue;
    const Member* member = regions.find(*value);
    const bool is_row = member != nullptr && !sums_rows(member->part);
    if (const auto terms = terms_of(*value); terms && !is_row) {
      // A long sum outside the regions is cheaper to test than its terms.
      const ir::Node& first = without_reshapes(*terms->front());
      if (first.count() == 1 || regions.find(first) != nullptr || terms_of(first)) {
        pending.insert(pending.end(), terms->begin(), terms->end());
        continue;
      }
    }
    const auto* constant = value->as<ir::op::Constant>();
    if (constant != nullptr && std::isfinite(std::get<double>(constant->value))) continue;
    checks.push_back(ir::make(check->operation, {value}, value->type));
    if (is_row) regions.members[checks.back().get()] = {member->wave, Part::rowwise, member->depth};
    gains = gains || is_row;
  }
  return gains ? checks : std::vector{check};
}

inline void move_loss_checks(ir::Graph& graph, Regions& regions) {
  for (const ir::Value& check : std::exchange(graph.kept, {})) {
    const std::vector<ir::Value> checks =
        is_real(check->element()) ? checks_of_terms(check, regions) : std::vector{check};
    graph.kept.insert(graph.kept.end(), checks.begin(), checks.end());
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
