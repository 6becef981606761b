// Chooses what a region computes exactly once: sums, the operands of products, and what it stores. Other values are
// computed again from those wherever they are needed, which costs less than the room to keep them.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/regions.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// What it takes to compute a member again from those that are held.
struct Formula {
  std::set<const ir::Node*> sources{};
  int depth = 0;
  int bends = 0;  ///< Views and joins, each of which can multiply the length of an index.
  bool costly = false;

  [[nodiscard]] bool is_long() const { return sources.size() > 12 || depth >= 64 || bends >= 4; }

  void add(const Formula& operand, bool bent) {
    sources.insert(operand.sources.begin(), operand.sources.end());
    depth = std::max(depth, operand.depth + 1);
    bends = std::max(bends, operand.bends + (bent ? 1 : 0));
    costly = costly || operand.costly;
  }
};

/// Whether the member behind `operand`, with this formula, should be held for `user`.
inline bool must_hold(const ir::Node& user, const ir::Node& operand, const Formula& formula, Size rows) {
  constexpr std::int64_t stretch = 4;
  const Size count = behind_views(operand).count();
  const bool repeated = (count * stretch).at_most(operand.count());
  // Others compare with an extremum, or subtract it, and a driver may round a function differently in another stage.
  const auto* reduce = user.as<ir::op::Reduce>();
  const bool picked = reduce != nullptr && ir::needs_an_element(reduce->kind);
  return formula.is_long() || (formula.costly && (repeated || picked)) || (repeated && count.at_most(rows * stretch));
}

/// The members that products and gradients multiply.
inline NodeSet factors_among(std::span<const ir::Value> members, const Regions& regions) {
  NodeSet factors;
  for (const ir::Value& value : members) {
    const Member& member = *regions.find(*value);
    for (const ir::Node* operand : row_operands(*value, member.part)) {
      if (member.part != Part::total && regions.holds(member.wave, *operand)) factors.insert(operand);
    }
  }
  return factors;
}

/// The members that elementwise work reads after further sums, as a backward pass reads those of the forward pass.
inline NodeSet read_late(std::span<const ir::Value> members, const Regions& regions) {
  NodeSet late;
  NodeMap<int> sums_before;
  for (const ir::Value& value : members) {
    int most = 0;
    std::vector<const ir::Node*> sources;
    for (const ir::Value& operand : value->operands) {
      const auto source = sums_before.find(&behind_views(*operand));
      if (source == sums_before.end()) continue;
      most = std::max(most, source->second);
      sources.push_back(source->first);
    }
    sums_before[value.get()] = most + (is_sum(*value) ? 1 : 0);
    for (const ir::Node* source : sources) {
      if (sums_before[source] < most && !sums_rows(regions.find(*value)->part)) late.insert(source);
    }
  }
  return late;
}

/// Of a costly formula and its only source, one is enough. A slope that alone keeps its source alive is held in its
/// place. If `thrifty`, a factor whose source stays anyway is computed again instead.
inline void trade_costly(const NodeSet& late, const NodeMap<Formula>& formulas, const NodeSet& factors, bool thrifty,
                         NodeSet& held) {
  NodeMap<int> late_readers;
  for (const ir::Node* node : late) {
    for (const ir::Node* source : held.contains(node) ? std::set{node} : formulas.at(node).sources)
      ++late_readers[source];
  }
  for (const ir::Node* node : thrifty ? factors : late) {
    const Formula& formula = formulas.at(node);
    if (!formula.costly || formula.sources.size() != 1) continue;
    const ir::Node* source = *formula.sources.begin();
    if (!is_sum(*source) || source->count() != node->count()) continue;
    if (thrifty && late_readers[source] > 0) held.erase(node);
    if (!thrifty && late_readers[source] == 1) held.insert(node);
  }
}

/// Holds the operands that `node` cannot do without, and takes off `optional` those that it could not have made again.
inline Formula formula_of(const ir::Node& node, const NodeMap<Formula>& formulas, Size rows, NodeSet& held,
                          NodeSet& optional) {
  const auto* map = node.as<ir::op::Map>();
  Formula formula{.costly = map != nullptr && !map->function->cheap};
  for (const ir::Value& operand : node.operands) {
    const ir::Node& source = behind_views(*operand);
    if (!formulas.contains(&source)) continue;
    const Formula& own = formulas.at(&source);
    if (must_hold(node, *operand, own, rows)) held.insert(&source);
    if (must_hold(node, *operand, {.costly = true}, rows)) {
      optional.erase(&source);
      for (const ir::Node* behind : own.sources) optional.erase(behind);
    }
    const bool bent = node.is<ir::op::Concat>() || (is_view(*operand) && !operand->is<ir::op::Broadcast>());
    formula.add(held.contains(&source) ? Formula{{&source}} : own, bent);
  }
  return formula;
}

/// `members` is in topological order, and `stored` holds the anchors. If `thrifty`, a factor is held only if it is
/// costly: a cheap one is gone as soon as its product is done.
inline NodeSet choose_held(std::span<const ir::Value> members, const Regions& regions, const NodeSet& stored,
                           bool thrifty) {
  const NodeSet factors = factors_among(members, regions);
  NodeSet held;
  NodeSet only_factors;  // held for no other reason
  NodeMap<Formula> formulas;
  for (const ir::Value& value : members) {
    Formula formula = formula_of(*value, formulas, regions.rows, held, only_factors);
    if (sums_rows(regions.find(*value)->part)) continue;
    if (is_sum(*value) || stored.contains(value.get())) {
      held.insert(value.get());
    } else if (factors.contains(value.get()) && (formula.costly || !thrifty)) {
      held.insert(value.get());
      if (formula.bends == 0) only_factors.insert(value.get());
    }
    formulas[value.get()] = std::move(formula);
  }
  trade_costly(read_late(members, regions), formulas, only_factors, thrifty, held);
  return held;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
