// Chooses the values that a fused MLP materializes, that is, computes exactly once: reductions, matmuls, their
// operands, and what it stores. Other values are recomputed from those wherever they are needed, which costs less than
// the local memory to keep them.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What it takes to recompute a member from the materialized ones.
struct Formula {
  std::set<const ir::Node*> sources{};
  int depth = 0;
  int views = 0;  ///< Views and concatenations, each of which can multiply the length of an index.
  bool costly = false;

  [[nodiscard]] bool is_long() const { return sources.size() > 12 || depth >= 64 || views >= 4; }

  void add(const Formula& operand, bool is_view_or_concat) {
    sources.insert(operand.sources.begin(), operand.sources.end());
    depth = std::max(depth, operand.depth + 1);
    views = std::max(views, operand.views + (is_view_or_concat ? 1 : 0));
    costly = costly || operand.costly;
  }
};

/// Whether the member behind `operand`, which has this formula, should be materialized for `user`.
inline bool must_materialize(const ir::Node& user, const ir::Node& operand, const Formula& formula, Size rows) {
  constexpr std::int64_t reuse = 4;
  const Size count = behind_views(operand).count();
  const bool repeated = (count * reuse).at_most(operand.count());
  // Other work compares with an extremum, or subtracts it, and a driver may round a function differently in another
  // stage.
  const auto* reduce = user.as<ir::op::Reduce>();
  const bool feeds_extremum = reduce != nullptr && ir::needs_an_element(reduce->kind);
  return formula.is_long() || (formula.costly && (repeated || feeds_extremum)) ||
         (repeated && count.at_most(rows * reuse));
}

/// The members that matmuls and weight gradients multiply.
inline NodeSet matmul_operands_among(std::span<const ir::Node* const> members, const MlpRegions& regions) {
  NodeSet operands;
  for (const ir::Node* value : members) {
    const Member& member = *regions.find(*value);
    for (const ir::Node* operand : row_operands(*value, member.role)) {
      if (member.role != MlpRole::batch_sum && regions.holds(member.partition, *operand)) operands.insert(operand);
    }
  }
  return operands;
}

/// The members that elementwise work reads after later matmuls or reductions, as a backward pass reads activations.
inline NodeSet read_late(std::span<const ir::Node* const> members, const MlpRegions& regions) {
  NodeSet late;
  NodeMap<int> sums_before;
  for (const ir::Node* value : members) {
    int most = 0;
    std::vector<const ir::Node*> sources;
    for (const ir::Value& operand : value->operands) {
      const auto* source = sums_before.find(&behind_views(*operand));
      if (source == sums_before.end()) continue;
      most = std::max(most, source->second);
      sources.push_back(source->first);
    }
    sums_before[value] = most + (is_sum(*value) ? 1 : 0);
    for (const ir::Node* source : sources) {
      if (sums_before.at(source) < most && !sums_rows(regions.find(*value)->role)) late.insert(source);
    }
  }
  return late;
}

/// A costly formula and its only source need not both be kept. If an activation's derivative is the only late reader of
/// its source, it is materialized in the source's place. With `rematerialize`, a matmul's operand whose source stays
/// alive anyway is recomputed instead.
inline void trade_costly(const NodeSet& late, const NodeMap<Formula>& formulas, const NodeSet& operands,
                         bool rematerialize, NodeSet& materialized) {
  NodeMap<int> late_readers;
  for (const ir::Node* node : late) {
    for (const ir::Node* source : materialized.contains(node) ? std::set{node} : formulas.at(node).sources)
      ++late_readers[source];
  }
  for (const ir::Node* node : rematerialize ? operands : late) {
    const Formula& formula = formulas.at(node);
    if (!formula.costly || formula.sources.size() != 1) continue;
    const ir::Node* source = *formula.sources.begin();
    if (!is_sum(*source) || source->count() != node->count()) continue;
    if (rematerialize && late_readers[source] > 0) materialized.erase(node);
    if (!rematerialize && late_readers[source] == 1) materialized.insert(node);
  }
}

/// Returns the node's formula. Materializes the operands that need it, and removes from `optional` those that the node
/// could not recompute.
inline Formula formula_of(const ir::Node& node, const NodeMap<Formula>& formulas, Size rows, NodeSet& materialized,
                          NodeSet& optional) {
  const auto* map = node.as<ir::op::Map>();
  Formula formula{.costly = map != nullptr && !map->function->cheap};
  for (const ir::Value& operand : node.operands) {
    const ir::Node& source = behind_views(*operand);
    if (!formulas.contains(&source)) continue;
    const Formula& own = formulas.at(&source);
    if (must_materialize(node, *operand, own, rows)) materialized.insert(&source);
    if (must_materialize(node, *operand, {.costly = true}, rows)) {
      optional.erase(&source);
      for (const ir::Node* behind : own.sources) optional.erase(behind);
    }
    const bool is_view_or_concat =
        node.is<ir::op::Concat>() || (is_view(*operand) && !operand->is<ir::op::Broadcast>());
    formula.add(materialized.contains(&source) ? Formula{{&source}} : own, is_view_or_concat);
  }
  return formula;
}

/// `members` is in topological order, and `stored` holds the fusion roots. With `rematerialize`, a matmul's operand is
/// materialized only if it is costly, so the slot of a cheap one is free as soon as its matmul is done.
inline NodeSet choose_materialized(std::span<const ir::Node* const> members, const MlpRegions& regions,
                                   const NodeSet& stored, bool rematerialize) {
  const NodeSet operands = matmul_operands_among(members, regions);
  NodeSet materialized;
  NodeSet only_operands;  // materialized for no other reason
  NodeMap<Formula> formulas;
  for (const ir::Node* value : members) {
    Formula formula = formula_of(*value, formulas, regions.rows, materialized, only_operands);
    if (sums_rows(regions.find(*value)->role)) continue;
    if (is_sum(*value) || stored.contains(value)) {
      materialized.insert(value);
    } else if (operands.contains(value) && (formula.costly || !rematerialize)) {
      materialized.insert(value);
      if (formula.views == 0) only_operands.insert(value);
    }
    formulas[value] = std::move(formula);
  }
  trade_costly(read_late(members, regions), formulas, only_operands, rematerialize, materialized);
  return materialized;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
