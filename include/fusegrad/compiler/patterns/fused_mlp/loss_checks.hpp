// If a fused MLP computes the terms of a loss, checks that those are finite instead of the loss. Updates wait for every
// check, and the loss is only ready in the launch that updates, so checking it would cost one more launch.
#pragma once

#include <cmath>
#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// The operands that make the node NaN or infinite if any of their elements is. Only sums and arithmetic have such.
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

/// The checks that replace `check`. Those on rows join their regions. If none would, `check` itself is returned.
inline std::vector<ir::Value> checks_of_terms(const ir::Value& check, MlpRegions& regions) {
  std::vector<ir::Value> checks;
  bool gains = false;
  NodeSet seen;
  for (std::vector<ir::Value> pending = check->operands; !pending.empty();) {
    const ir::Value value = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(value.get()).second) continue;
    const Member* member = regions.find(*value);
    const bool is_row = member != nullptr && !sums_rows(member->role);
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
    if (is_row) regions.members[checks.back().get()] = {member->partition, MlpRole::rowwise, member->depth};
    gains = gains || is_row;
  }
  return gains ? checks : std::vector{check};
}

inline AnalyzedGraph move_loss_checks(const AnalyzedGraph& source, MlpRegions& regions) {
  ir::Graph graph = *source;
  for (const ir::Value& check : std::exchange(graph.kept, {})) {
    const std::vector<ir::Value> checks =
        is_real(check->element()) ? checks_of_terms(check, regions) : std::vector{check};
    graph.kept.insert(graph.kept.end(), checks.begin(), checks.end());
  }
  if (graph.kept == source->kept) return source;
  AnalyzedGraph result(std::move(graph));
  regions.keep_only(result);
  return result;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
