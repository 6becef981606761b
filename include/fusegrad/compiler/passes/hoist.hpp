// Hoists the work that needs only constants and read-only state out of the call, as one hoists invariant code out of a
// loop. Its kernels form the prologue, which the runtime runs again only after that state has been written.
#pragma once

#include <algorithm>
#include <concepts>
#include <fusegrad/compiler/passes/order.hpp>
#include <iterator>
#include <map>
#include <ranges>
#include <unordered_set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace hoisting {

/// The nodes that may differ between two calls with no write of state in between.
inline NodeSet find_varying(const AnalyzedGraph& graph, std::span<const ir::Update> later_updates) {
  std::unordered_set<const detail::Cell*> updated;
  for (const std::span<const ir::Update> updates : {std::span(graph->updates), later_updates}) {
    for (const ir::Update& update : updates) updated.insert(update.state->as<ir::op::State>()->cell.get());
  }
  NodeSet varying;
  for (const ir::Value& value : graph.order()) {
    const auto* state = value->as<ir::op::State>();
    const auto* size = value->as<ir::op::SizeOf>();
    if (value->is<ir::op::Input>() || (state != nullptr && updated.contains(state->cell.get())) ||
        (size != nullptr && !size->size.is_fixed()) || !std::ranges::all_of(value->shape(), &Size::is_fixed) ||
        std::ranges::any_of(value->operands, [&](const ir::Value& x) { return varying.contains(x.get()); }))
      varying.insert(value.get());
  }
  return varying;
}

/// The nodes that need none of the `barred` ones, each with the number of elements that it is made from. That is less
/// than its own number if it repeats them, as a broadcast does.
inline NodeMap<std::int64_t> find_movable(std::span<const ir::Value> order, const NodeSet& barred) {
  NodeMap<std::int64_t> sources;
  const auto is_movable = [&](const ir::Value& x) { return sources.contains(x.get()); };
  for (const ir::Value& value : order) {
    if (barred.contains(value.get()) || !std::ranges::all_of(value->operands, is_movable)) continue;
    const std::int64_t count = value->count().factor();
    std::int64_t total = value->is<ir::op::State, ir::op::Iota>() ? count : 0;
    for (const ir::Value& operand : value->operands) total += sources.at(operand.get());
    sources[value.get()] = std::min(total, count);
  }
  return sources;
}

/// Whether a tensor may stay in memory between calls. Padding may enlarge it a little, and a short one costs nothing.
inline bool is_worth_keeping(const ir::Node& root, std::int64_t source_elements) {
  constexpr std::int64_t short_tensor = 1 << 16;
  constexpr std::int64_t most_growth = 4;
  return root.count().at_most(short_tensor) || root.count().factor() / most_growth <= source_elements;
}

}  // namespace hoisting

/// The nodes of the prologue: the invariant roots that varying work needs, and all that they are computed from. Work
/// that leads only to invariant results stays, since nobody asks for those twice without changing the state.
template <std::predicate<const ir::Node&> IsClaimed>
NodeSet find_hoisted(const AnalyzedGraph& graph, const NodeSet& roots, const Settings& settings, IsClaimed is_claimed) {
  const NodeSet varying = hoisting::find_varying(graph, settings.later_updates);
  NodeSet barred = results_of(*graph);  // every call must deliver these
  for (const ir::Value& value : graph.order()) {
    if (varying.contains(value.get()) || is_claimed(*value)) barred.insert(value.get());
    if (value->is<ir::op::Scatter>()) barred.insert(storage_of(value.get()));  // which it overwrites
  }
  const NodeMap<std::int64_t> movable = hoisting::find_movable(graph.order(), barred);

  NodeSet needed = varying;
  NodeSet hoisted;
  for (const ir::Value& value : std::views::reverse(graph.order())) {
    if (!needed.contains(value.get())) continue;
    const std::int64_t* sources = movable.get(value.get());
    if (sources != nullptr && roots.contains(value.get()) && hoisting::is_worth_keeping(*value, *sources))
      hoisted.insert(value.get());
    for (const ir::Value& operand : value->operands) {
      needed.insert(operand.get());
      if (hoisted.contains(value.get())) hoisted.insert(operand.get());
    }
  }
  return hoisted;
}

/// Orders the call's groups as if the prologue's results were given, and puts the prologue's before them. Those get
/// negative levels, so no kernel has tasks of both.
inline void order_with_prologue(Module& module, NodeSet& roots, const SizeValues& sizes) {
  std::multimap<int, Group> by_level;
  for (Group& group : std::exchange(module.groups, {})) {
    if (module.hoisted.contains(group.members[0])) {
      by_level.emplace(group.level, std::move(group));
    } else {
      module.groups.push_back(std::move(group));
    }
  }
  order_groups(module, roots, sizes);

  std::vector<Group> groups;
  for (auto& [level, group] : by_level)
    groups.emplace_back(std::move(group)).level = level - by_level.rbegin()->first - 1;
  std::ranges::move(module.groups, std::back_inserter(groups));
  module.groups = std::move(groups);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
