// Gathers anchors into groups, each of which becomes one task. A group's level is the number of groups that must run
// one after the other before it. An anchor joins the latest groups that it reads from if it needs their values just
// where they hold them. Those share a level, so none depends on another, and merging them cannot make a cycle.
#pragma once

#include <fusegrad/compiler/tile/kernel.hpp>
#include <fusegrad/compiler/tile/translate.hpp>
#include <limits>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Settings {
  std::int64_t batch = 1;         ///< To tune for.
  std::int64_t most_buffers = 0;  ///< Among one kernel's arguments.
  bool fuse = true;
};

struct Group {
  Domain domain;
  std::vector<const ir::Node*> members{};  ///< Each after those that it reads.
  std::set<Tensor> reads{};                ///< Members too.
  std::vector<ir::Update> updates{};       ///< Those that it writes straight into the state.
  int level = 0;
  std::string_view cut{};            ///< Why it has not joined the latest groups that it reads from.
  bool closed = false;               ///< It neither joins nor is joined.
  std::optional<Kernel> resident{};  ///< A resident region comes with its kernel.
};

class Fuser {
 public:
  Fuser(const NodeSet& anchors, const NodeSet& scores, const TargetInfo& machine, const Settings& settings,
        std::span<const ir::Value> nodes)
      : anchors_(&anchors), scores_(&scores), settings_(settings), in_order_(machine.scatters_in_order()) {
    for (const ir::Value& value : nodes) largest_ = std::max(largest_, value->count().at(settings.batch));
  }

  void add(const ir::Node& anchor) {
    Group group{.domain = sums_scores(anchor, *scores_) ? attention_domain(anchor) : domain_of(anchor),
                .members = {&anchor}};
    if (const auto* scatter = anchor.as<ir::op::Scatter>(); scatter != nullptr && in_order_) {
      const std::span shape(visited_shape(anchor));
      group.domain = {.schedule = Schedule::reduction,
                      .m = element_count(shape.first(scatter->axis)),
                      .k = element_count(shape.subspan(scatter->axis))};
      group.closed = true;
    }
    if (is_slight(group.domain)) group.level = std::numeric_limits<int>::min();
    for (const tile::Load& load : loads_of(anchor, group.domain, *anchors_)) group.reads.insert(load.tensor);

    const std::set<std::size_t> latest = follow_producers(group);
    if (!latest.empty()) {
      Group all = merged(group, latest);
      group.cut = objection(group, latest, all);
      if (group.cut.empty()) {
        group = std::move(all);
        for (const std::size_t old : latest) groups_[old] = {};
      }
    }
    enter(std::move(group));
  }

  /// All that the kernel reads must have been added.
  void add(Kernel resident) {
    Group group{.domain = {.schedule = Schedule::mlp_stage, .m = resident.tasks[0].domain.m}, .closed = true};
    std::ranges::copy_if(resident.tensors, std::back_inserter(group.members),
                         [&](Tensor tensor) { return resident.writes(tensor); });
    for (const Task& stage : resident.tasks) {
      for (const Instruction& value : stage.values) {
        if (const auto* load = value.as<tile::Load>()) group.reads.insert(load->tensor);
        if (const auto* apply = value.as<tile::LocalMatmul>()) group.reads.insert(apply->tensor);
      }
    }
    group.resident = std::move(resident);
    if (!follow_producers(group).empty())
      group.cut = "it needs large products, or sums over the whole batch, to be finished";
    enter(std::move(group));
  }

  [[nodiscard]] std::vector<Group> groups() && {
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  /// A later pass over a row computes again what it needs of the earlier ones.
  static constexpr std::int64_t most_reductions = 12;

  static bool attends(const Group& group) { return group.domain.schedule == Schedule::attention; }

  /// Slight work that depends on no other is counted as done long before the rest. Otherwise a sum over labels, say,
  /// could put the backward pass over a row into a later level than its forward pass.
  [[nodiscard]] bool is_slight(const Domain& domain) const {
    constexpr double ratio = 64;
    const auto results = static_cast<double>((domain.results() / domain.splits).at(settings_.batch));
    return ratio * results * static_cast<double>(domain.k.at(settings_.batch)) <= static_cast<double>(largest_);
  }

  /// Sets the group's level, and returns the groups just before it.
  std::set<std::size_t> follow_producers(Group& group) const {
    std::set<std::size_t> latest;
    for (const Tensor source : group.reads) {
      const auto producer = group_of_.find(source);
      if (producer == group_of_.end()) continue;
      const int level = groups_[producer->second].level + 1;
      if (level > group.level) latest.clear();
      if (level >= group.level) latest.insert(producer->second);
      group.level = std::max(group.level, level);
    }
    return latest;
  }

  void enter(Group group) {
    for (const ir::Node* member : group.members) group_of_[member] = groups_.size();
    groups_.push_back(std::move(group));
  }

  [[nodiscard]] Group merged(const Group& newcomer, const std::set<std::size_t>& producers) const {
    Group all{.domain = newcomer.domain, .reads = newcomer.reads, .level = newcomer.level - 1};
    for (const std::size_t index : producers) {
      const Group& producer = groups_[index];
      const bool wider = attends(all) && attends(producer) && all.domain.n == 1;
      if ((all.domain.schedule == Schedule::pointwise && producer.domain.schedule != Schedule::pointwise) || wider) {
        all.domain = producer.domain;
      }
      all.members.insert(all.members.end(), producer.members.begin(), producer.members.end());
      all.reads.insert(producer.reads.begin(), producer.reads.end());
      if (!producer.cut.empty()) all.cut = producer.cut;
    }
    all.members.push_back(newcomer.members[0]);
    return all;
  }

  /// What keeps the newcomer and its producers from being `all`, if anything.
  [[nodiscard]] std::string_view objection(const Group& newcomer, const std::set<std::size_t>& producers,
                                           const Group& all) const {
    constexpr std::string_view many_reads = "a product this large reads each element of its factors many times";
    constexpr std::string_view scatter = "a scatter starts and ends with a whole tensor";
    if (!settings_.fuse) return "fusion is switched off";
    for (const std::size_t index : producers) {
      if (groups_[index].resident) return "it needs results from all the work-groups of a resident kernel";
      if (groups_[index].closed) return scatter;
      if (attends(groups_[index]) != attends(all)) return "attention shares a kernel only with the work on its results";
    }
    if (newcomer.closed) return scatter;
    if (newcomer.domain.schedule == Schedule::matmul) return many_reads;
    if (!is_small_enough(all)) return "one kernel would have too many buffers or sums";
    const auto fits = [&](const ir::Node* member) { return place_of(*member, all.domain).has_value(); };
    if (!std::ranges::all_of(all.members, fits)) return "it is laid over other positions than the work before it";
    for (const tile::Load& load : loads_of(*newcomer.members[0], all.domain, *anchors_)) {
      if (std::ranges::find(all.members, load.tensor) == all.members.end()) continue;
      if (load.tensor->is<ir::op::Scatter>()) return scatter;
      if (attends(newcomer) && !is_statistic(*load.tensor, newcomer, all)) return many_reads;
      if (load.index != place_of(*load.tensor, all.domain)) return "it reads elements that other work-items compute";
    }
    return {};
  }

  /// Whether a member has one element for each row, and goes into the scores only after their products.
  [[nodiscard]] bool is_statistic(const ir::Node& member, const Group& newcomer, const Group& all) const {
    Translator translator(*anchors_, all.domain);
    translator.define(*newcomer.members[0]);
    const Task& task = translator.task();
    std::vector<ValueId> factors;
    for (const Instruction& value : task.values) {
      if (value.is<tile::Scores>()) factors.push_back(value.operands[0]);
    }
    const auto loads_it = [&](ValueId id) { return task.values[id].tensor() == &member; };
    return member.count() == all.domain.batch * all.domain.m &&
           std::ranges::none_of(task.needs(factors, [](ValueId) { return false; }), loads_it);
  }

  [[nodiscard]] bool is_small_enough(const Group& group) const {
    const auto sums = std::ranges::count_if(group.members, [](const ir::Node* member) { return is_sum(*member); });
    const auto products = std::ranges::count_if(group.members, &ir::Node::is<ir::op::Matmul>);
    // A member may be stored twice: as a state's next value, and for other tasks.
    return sums <= (group.domain.schedule == Schedule::reduction || attends(group) ? most_reductions : 1) &&
           products <= 1 && std::ssize(group.reads) + (2 * std::ssize(group.members)) <= settings_.most_buffers;
  }

  const NodeSet* anchors_;
  const NodeSet* scores_;
  Settings settings_;
  bool in_order_;
  std::int64_t largest_ = 0;  ///< The elements of a node.
  std::vector<Group> groups_;
  NodeMap<std::size_t> group_of_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
