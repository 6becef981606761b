// Chooses what a region computes exactly once: sums, the operands of products, and what it stores. Other values are
// computed again from those wherever they are needed, which costs less than the room to keep them.
#pragma once

#include <fusegrad/compiler/resident/regions.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// `members` is in topological order, and `stored` holds the anchors. If `thrifty`, an operand is held only if it is
/// costly: a cheap one is gone as soon as its product is done.
inline Anchors choose_held(std::span<const ir::Value> members, const Regions& regions, const Anchors& stored,
                           bool thrifty) {
  constexpr std::size_t most_sources = 12;
  constexpr int most_depth = 64;
  constexpr int most_bends = 4;  // each can multiply the length of an index
  constexpr std::int64_t stretch = 4;
  Anchors held;
  Anchors operands;
  for (const ir::Value& value : members) {
    const Part part = regions.find(*value)->part;
    if (!sums_rows(part) && (is_sum(*value) || stored.contains(value.get()))) held.insert(value.get());
    for (const ir::Node* operand : row_operands(*value, part)) {
      if (part != Part::total && regions.holds(regions.find(*value)->wave, *operand)) operands.insert(operand);
    }
  }

  struct Formula {
    std::set<const ir::Node*> sources{};
    int depth = 0;
    int bends = 0;
    bool costly = false;
  };
  NodeMap<Formula> formulas;
  for (const ir::Value& value : members) {
    const auto* map = value->as<ir::op::Map>();
    // Others compare with an extremum, or subtract it. A driver may round a function differently in another stage.
    const auto* reduce = value->as<ir::op::Reduce>();
    const bool picks = reduce != nullptr && ir::needs_an_element(reduce->kind);
    Formula formula{.costly = map != nullptr && !map->function->cheap};
    for (const ir::Value& operand : value->operands) {
      const ir::Node& source = behind_views(*operand);
      if (!formulas.contains(&source) || sums_rows(regions.find(source)->part)) continue;
      const Formula& own = formulas[&source];
      const std::int64_t width = (source.count() / regions.rows).factor();
      const bool repeated = (source.count() * stretch).at_most(operand->count()) && (own.costly || width <= stretch);
      if (repeated || (picks && own.costly) || own.sources.size() > most_sources || own.depth >= most_depth ||
          own.bends >= most_bends) {
        held.insert(&source);
      }
      const Formula seen = held.contains(&source) ? Formula{{&source}} : own;
      const bool bends = value->is<ir::op::Concat>() || (&source != operand.get() && !operand->is<ir::op::Broadcast>());
      formula.sources.insert(seen.sources.begin(), seen.sources.end());
      formula.depth = std::max(formula.depth, seen.depth + 1);
      formula.bends = std::max(formula.bends, seen.bends + (bends ? 1 : 0));
      formula.costly = formula.costly || seen.costly;
    }
    if (operands.contains(value.get()) && (formula.costly || !thrifty)) held.insert(value.get());
    formulas[value.get()] = std::move(formula);
  }
  return held;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
