// Places the updates of state, and fixes the level of each group. Every read in a step sees the old state, and a failed
// check stops all updates, so a state is written after every check and every other reader. The group that computes its
// next value writes it if that group can run so late; otherwise a copy at the end does.
#pragma once

#include <fusegrad/compiler/analysis/loads.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/passes/levels.hpp>
#include <fusegrad/compiler/passes/results.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class Ordering {
 public:
  Ordering(std::vector<Group> groups, const NodeSet& roots)
      : groups_(std::move(groups)), loads_(roots), successors_(groups_.size()) {
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      for (const Tensor tensor : groups_[index].reads) readers_[tensor].insert(index);
      for (const ir::Node* member : groups_[index].members) {
        group_of_[member] = index;
        if (member->is<ir::op::Check>()) checkers_.insert(index);
      }
    }
    std::vector<std::vector<std::size_t>> producers(groups_.size());
    for (const auto& [member, index] : group_of_) {
      for (const std::size_t reader : readers_[member]) {
        if (reader != index && successors_[index].insert(reader).second) producers[reader].push_back(index);
      }
      if (!successors_[index].empty()) feeds_others_.insert(index);
    }
    for (std::vector<std::size_t> pending(checkers_.begin(), checkers_.end()); !pending.empty();) {
      const std::size_t group = pending.back();
      pending.pop_back();
      if (before_checks_.insert(group).second) std::ranges::copy(producers[group], std::back_inserter(pending));
    }
  }

  void place(const ir::Update& update) {
    constexpr std::string_view waits = "an update waits for every check and every other reader of its state";
    const std::size_t producer = group_of_.at(update.next.get());
    std::set<std::size_t> earlier = readers_[update.state.get()];
    earlier.insert(checkers_.begin(), checkers_.end());

    // A counter's group also computes what other updates read, so delaying it would delay them all by a launch.
    const bool delays_others = !checkers_.empty() && is_counter(update) && feeds_others_.contains(producer);
    std::size_t writer = producer;
    if (before_checks_.contains(producer) || delays_others || !reads_in_place(groups_[producer], update) ||
        precedes(producer, earlier)) {
      const ir::Node& next = *update.next;
      const ir::Value copy = delays_others ? ir::make(next.operation, next.operands, next.type) : copy_of(update.next);
      const Tensor source = delays_others ? update.state.get() : &next;

      writer = groups_.size();
      groups_.push_back({domain_of(*copy), {copy.get()}, {source}, {{update.state, copy, update.learned}}});
      groups_.back().why_unfused = waits;
      successors_.emplace_back();
      earlier.insert(producer);
    } else {
      groups_[producer].updates.push_back(update);
      earlier.erase(producer);
      if (groups_[producer].why_unfused.empty() && !earlier.empty()) groups_[producer].why_unfused = waits;
    }
    for (const std::size_t group : earlier) follow(group, writer);
  }

  /// The groups, sorted by level.
  [[nodiscard]] std::vector<Group> groups(const SizeValues& sizes) && {
    const std::vector<std::size_t> order = topological_order();
    assign_levels(groups_, successors_, order, sizes);
    std::vector<Group> ordered;
    ordered.reserve(order.size());
    for (const std::size_t group : order) ordered.push_back(std::move(groups_[group]));
    std::ranges::stable_sort(ordered, {}, &Group::level);
    return ordered;
  }

 private:
  /// Breadth first. It also gives each group the earliest level that it can have.
  std::vector<std::size_t> topological_order() {
    std::vector<int> waiting(groups_.size());
    for (const std::set<std::size_t>& later : successors_) {
      for (const std::size_t group : later) ++waiting[group];
    }
    std::vector<std::size_t> ready;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      groups_[group].level = 0;
      if (waiting[group] == 0) ready.push_back(group);
    }
    for (std::size_t next = 0; next < ready.size(); ++next) {
      for (const std::size_t later : successors_[ready[next]]) {
        groups_[later].level = groups_[ready[next]].level + 1;
        if (--waiting[later] == 0) ready.push_back(later);
      }
    }
    if (ready.size() != groups_.size()) detail::internal_error("the groups form a cycle");
    return ready;
  }

  /// Whether a scalar's next value needs only its old one. Recomputing such a value is cheaper than storing it.
  static bool is_counter(const ir::Update& update) {
    const auto is_available = [&](const ir::Value& x) { return x == update.state || x->is<ir::op::Constant>(); };
    return update.state->count() == 1 && update.next->is<ir::op::Map>() &&
           std::ranges::all_of(update.next->operands, is_available);
  }

  /// Adds a dependency. Levels keep rising along every path that `precedes` can take.
  void follow(std::size_t first, std::size_t second) {
    if (first == second || !successors_[first].insert(second).second || before_checks_.contains(first)) return;
    for (std::vector pending{std::pair(first, second)}; !pending.empty();) {
      const auto [from, to] = pending.back();
      pending.pop_back();
      if (groups_[to].level > groups_[from].level) continue;
      groups_[to].level = groups_[from].level + 1;
      for (const std::size_t later : successors_[to]) pending.emplace_back(to, later);
    }
  }

  /// Whether one of the `others` depends on the group, which must not come before a check. It can then reach no group
  /// that does, and the search can stop at the highest level among the rest.
  [[nodiscard]] bool precedes(std::size_t group, const std::set<std::size_t>& others) const {
    int highest = groups_[group].level;
    for (const std::size_t other : others) {
      if (!before_checks_.contains(other)) highest = std::max(highest, groups_[other].level);
    }
    std::set<std::size_t> seen;
    for (std::vector<std::size_t> pending{group}; !pending.empty();) {
      const std::size_t current = pending.back();
      pending.pop_back();
      if (groups_[current].level >= highest) continue;
      for (const std::size_t later : successors_[current]) {
        if (others.contains(later)) return true;
        if (seen.insert(later).second) pending.push_back(later);
      }
    }
    return false;
  }

  /// Whether the group reads each element of the state only where it will write it.
  [[nodiscard]] bool reads_in_place(const Group& group, const ir::Update& update) {
    if (assigns(*update.next)) return true;
    if (group.is_closed || is_stack(*update.next, group.domain)) return false;
    // In attention, work-items read whole rows together, so no read counts as in place.
    const std::optional<Index> place =
        group.domain.schedule == Schedule::attention ? std::nullopt : place_of(*update.next, group.domain);
    return std::ranges::all_of(group.members, [&](const ir::Node* member) {
      return std::ranges::all_of(loads_.of(member, group.domain).loads, [&](const tile::Load& load) {
        return load.tensor != update.state.get() || load.index == place;
      });
    });
  }

  std::vector<Group> groups_;
  LoadAnalysis loads_;
  std::vector<std::set<std::size_t>> successors_;
  NodeMap<std::size_t> group_of_;
  NodeMap<std::set<std::size_t>> readers_;
  std::set<std::size_t> checkers_;
  std::set<std::size_t> before_checks_;  ///< The checkers, and all groups that they depend on.
  std::set<std::size_t> feeds_others_;
};

/// Sorts the module's groups by level. The copies that this adds become fusion roots.
inline void order_groups(Module& module, NodeSet& roots, const SizeValues& sizes) {
  Ordering ordering(std::move(module.groups), roots);
  for (const ir::Update& update : module.graph.updates) ordering.place(update);
  module.groups = std::move(ordering).groups(sizes);
  for (const Group& group : module.groups) {
    for (const ir::Update& update : group.updates) {
      roots.insert(update.next.get());
      module.roots[update.next.get()] = update.next;
    }
  }
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
