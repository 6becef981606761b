// Gathers fusion roots into groups, each of which becomes one task. A root joins the latest groups that it reads from
// if it needs each of their values only in the work-item that computes it. Those groups share a level, so none depends
// on another, and merging them cannot make a cycle.
#pragma once

#include <fusegrad/compiler/analysis/loads.hpp>
#include <fusegrad/compiler/module.hpp>
#include <fusegrad/compiler/patterns/attention/fusion.hpp>
#include <limits>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

inline bool is_small_enough(const Group& group, const Settings& settings) {
  constexpr std::int64_t most_reductions =
      12;                                   // each loop recomputes the elementwise work that it needs from earlier ones
  constexpr std::size_t most_nodes = 2048;  // a driver takes more than linear time to build a longer kernel
  const auto sums =
      std::ranges::count_if(group.members, [](const ir::Node* x) { return is_sum(*x) && !sums_operand(*x); });
  // A member may be stored twice: as a state's next value, and for other tasks.
  return sums <= (group.domain.schedule == Schedule::reduction || is_attention(group.domain) ? most_reductions : 1) &&
         group.nodes <= most_nodes &&
         std::ssize(group.reads) + (2 * std::ssize(group.members)) <= settings.most_buffers;
}

class Fuser {
 public:
  Fuser(const AnalyzedGraph& graph, const NodeSet& roots, const NodeSet& scores, const NodeSet& stacks,
        const TargetInfo& target, const Settings& settings)
      : roots_(&roots),
        scores_(&scores),
        stacks_(&stacks),
        settings_(settings),
        loads_(roots),
        scatters_in_order_(target.scatters_in_order()) {
    for (const ir::Value& value : graph.order()) largest_ = std::max(largest_, value->count().at(settings.sizes));
  }

  /// Every root that this one reads must have been added. Hoisted roots lie so many levels before the others that the
  /// two never fuse.
  void add(const ir::Node& root, bool is_hoisted) {
    Group group{.domain = sums_scores(root, *scores_) ? attention_domain(root) : domain_of(root), .members = {&root}};
    if (stacks_->contains(&root)) group.domain = {.n = root.shape()[0]};
    // The values of an assignment have read the state that it writes.
    group.is_closed = assigns(root) || sums_operand(root);
    if (accumulates(root) && scatters_in_order_) {
      const auto* scatter = root.as<ir::op::Scatter>();
      const std::span shape(visited_shape(root));
      group.domain = {.schedule = Schedule::reduction,
                      .m = element_count(shape.first(scatter->axis)),
                      .k = element_count(shape.subspan(scatter->axis))};
      group.is_closed = true;
    }
    if (is_negligible(group.domain)) group.level = std::numeric_limits<int>::min() / 2;
    if (is_hoisted) group.level = std::numeric_limits<int>::min();
    const auto [loads, nodes] = loads_.of(&root, group.domain);
    for (const tile::Load& load : loads) group.reads.insert(load.tensor);
    group.nodes = nodes;

    if (is_attention(group.domain)) sink_statistics(group);
    const std::set<std::size_t> latest = follow_producers(group);
    if (!latest.empty()) {
      Group all = merged(group, latest);
      group.why_unfused = objection(group, latest, all);
      if (group.why_unfused.empty()) {
        group = std::move(all);
        for (const std::size_t old : latest) groups_[old] = {};
      }
    }
    enter(std::move(group));
  }

  /// Adds a group that a pattern has already formed. It keeps its `why_unfused` only if it reads from another group.
  void add(Group group) {
    if (follow_producers(group).empty()) group.why_unfused = {};
    enter(std::move(group));
  }

  [[nodiscard]] std::vector<Group> groups() && {
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  /// Negligible work that depends on no other counts as done long before the rest. Otherwise a sum over the labels, for
  /// example, could put the backward pass over a row into a later level than its forward pass.
  [[nodiscard]] bool is_negligible(const Domain& domain) const {
    constexpr double ratio = 64;
    return ratio * domain.positions(settings_.sizes) <= static_cast<double>(largest_);
  }

  /// Attention can take its softmax online only if it joins the group that finds the maximum. So that group waits until
  /// all else is ready, such as a copy of the values, unless another has read from it.
  void sink_statistics(const Group& attention) {
    int ready = std::numeric_limits<int>::min();
    std::vector<Group*> statistics;
    for (const Tensor source : attention.reads) {
      const std::size_t* index = group_of_.get(source);
      if (index == nullptr) continue;
      Group& producer = groups_[*index];
      const auto is_read = [&](const ir::Node* member) { return read_.contains(member); };
      if (is_attention(producer.domain) && producer.domain.n == 1 && std::ranges::none_of(producer.members, is_read)) {
        statistics.push_back(&producer);
      } else {
        ready = std::max(ready, producer.level + 1);
      }
    }
    for (Group* const group : statistics) group->level = std::max(group->level, ready);
  }

  /// Sets the group's level, and returns the groups that it reads from in the level just before.
  std::set<std::size_t> follow_producers(Group& group) const {
    std::set<std::size_t> latest;
    for (const Tensor source : group.reads) {
      const std::size_t* producer = group_of_.get(source);
      if (producer == nullptr) continue;
      const int level = groups_[*producer].level + 1;
      if (level > group.level) latest.clear();
      if (level >= group.level) latest.insert(*producer);
      group.level = std::max(group.level, level);
    }
    return latest;
  }

  void enter(Group group) {
    for (const ir::Node* member : group.members) group_of_[member] = groups_.size();
    for (const Tensor source : group.reads) {
      if (const std::size_t* index = group_of_.get(source); index != nullptr && *index != groups_.size())
        read_.insert(source);
    }
    groups_.push_back(std::move(group));
  }

  [[nodiscard]] Group merged(const Group& consumer, const std::set<std::size_t>& producers) const {
    Group all{.domain = consumer.domain, .reads = consumer.reads, .level = consumer.level - 1, .nodes = consumer.nodes};
    for (const std::size_t index : producers) {
      const Group& producer = groups_[index];
      if (producer.is_closed) break;  // which `objection` reports
      const bool is_epilogue =
          all.domain.schedule == Schedule::pointwise && producer.domain.schedule != Schedule::pointwise;
      if (is_epilogue || widens_attention(producer.domain, all.domain)) all.domain = producer.domain;
      all.members.insert(all.members.end(), producer.members.begin(), producer.members.end());
      all.reads.merge(producer.reads);
      all.nodes += producer.nodes;
      if (!producer.why_unfused.empty()) all.why_unfused = producer.why_unfused;
    }
    all.members.push_back(consumer.members[0]);
    return all;
  }

  /// Why the consumer and its producers cannot become the group `all`, or nothing if they can.
  [[nodiscard]] std::string_view objection(const Group& consumer, const std::set<std::size_t>& producers,
                                           const Group& all) {
    if (!settings_.fuse) return "fusion is switched off";
    for (const std::size_t index : producers) {
      if (groups_[index].mlp) return "it needs results from all the work-groups of a fused MLP";
      if (groups_[index].is_closed) return sums_operand(*groups_[index].members[0]) ? operand_sum : scatter;
    }
    const auto mixes = [&](std::size_t index) {
      return is_attention(groups_[index].domain) != is_attention(all.domain);
    };
    if (std::ranges::any_of(producers, mixes)) return "attention shares a kernel only with work on its results";
    if (consumer.is_closed) return sums_operand(*consumer.members[0]) ? operand_sum : scatter;
    if (const auto* op = consumer.members[0]->as<ir::op::Scatter>();
        op != nullptr && op->permutes && all.domain.schedule == Schedule::pointwise)
      return "scattered stores need the cache to themselves";
    if (consumer.domain.schedule == Schedule::matmul) return rereads;
    if (all.domain.schedule == Schedule::matmul && consumer.members[0]->is<ir::op::Scatter>())
      return "atomics are slow in the order of a matmul's results";
    if (all.domain.schedule != Schedule::pointwise &&
        std::ranges::any_of(all.members, &ir::Node::is<ir::op::SegmentSum>))
      return "a sum over segments has a loop of its own";
    if (!is_small_enough(all, settings_) || std::ranges::count_if(all.members, &ir::Node::is<ir::op::Matmul>) > 1)
      return "one kernel would have too many buffers, reductions or operations";
    const auto fits = [&](const ir::Node* member) { return !axes_in(*member, all.domain).empty(); };
    if (!std::ranges::all_of(all.members, fits)) return "the two kernels iterate or reduce over different axes";
    return objection_to_loads(consumer, all);
  }

  /// The same for what the consumer reads of the other members.
  [[nodiscard]] std::string_view objection_to_loads(const Group& consumer, const Group& all) {
    const ir::Node* root = consumer.members[0];
    for (const tile::Load& load : loads_.of(root, all.domain).loads) {
      if (std::ranges::find(all.members, load.tensor) == all.members.end()) continue;
      if (load.tensor->is<ir::op::Scatter>()) return scatter;
      if (is_attention(consumer.domain) && !is_row_statistic(*load.tensor, *root, all.domain, *roots_)) return rereads;
      if (load.index != place_of(*load.tensor, all.domain) ||
          (is_stack(*load.tensor, all.domain) && load.tensor->operands.size() > 1))
        return "it reads elements that other work-items compute";
    }
    return {};
  }

  static constexpr std::string_view rereads = "a matmul reads each element of its operands many times";
  static constexpr std::string_view operand_sum = "the sum of a matmul's operand is part of that matmul";
  static constexpr std::string_view scatter =
      "a scatter needs its whole destination ready, and finishes it only at its end";

  const NodeSet* roots_;
  const NodeSet* scores_;
  const NodeSet* stacks_;
  Settings settings_;
  LoadAnalysis loads_;
  bool scatters_in_order_;
  std::int64_t largest_ = 0;  ///< The number of elements in the graph's largest node.
  std::vector<Group> groups_;
  NodeMap<std::size_t> group_of_;
  NodeSet read_;  ///< The roots that a group other than their own reads.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
