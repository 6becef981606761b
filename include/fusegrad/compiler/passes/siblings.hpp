// Sibling fusion: merges groups that loop over the same domain and read the same large tensor, if neither depends on
// the other. The sums of a norm's backward pass then take one pass over memory, and the gradients of attention's keys
// and values compute their scores once. Sums of columns, such as the gradients of biases and gains, likewise ride on a
// reduction along the rows that reads or writes their terms, or on a matmul that has those as an operand.
#pragma once

#include <fusegrad/compiler/passes/fuse.hpp>
#include <map>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class SiblingFuser {
 public:
  SiblingFuser(std::vector<Group> groups, const NodeSet& roots, const TargetInfo& target, Settings settings)
      : groups_(std::move(groups)),
        roots_(&roots),
        loads_(roots),
        target_(&target),
        settings_(std::move(settings)),
        readers_(groups_.size()) {
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      for (const ir::Node* member : groups_[index].members) group_of_[member] = index;
    }
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      for (const Tensor tensor : groups_[index].reads) {
        const std::size_t* const producer = group_of_.get(tensor);
        if (producer != nullptr && *producer != index) readers_[*producer].push_back(groups_[index].members[0]);
      }
    }
  }

  [[nodiscard]] std::vector<Group> run() && {
    constexpr std::size_t most_tries = 4;
    std::map<std::pair<Domain, Tensor>, std::vector<const ir::Node*>> earlier;  // a member of each group that reads it
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      for (const Tensor tensor : large_reads(groups_[index])) {
        std::vector<const ir::Node*>& others = earlier[{groups_[index].domain, tensor}];
        for (const ir::Node* other : std::span(others).last(std::min(others.size(), most_tries)))
          merge(group_of_.at(other), index);
        others.push_back(groups_[index].members[0]);
      }
    }
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      for (const Tensor tensor : large_reads(groups_[index])) {
        const Domain rows{.schedule = Schedule::reduction, .m = groups_[index].domain.k, .k = groups_[index].domain.n};
        if (const std::size_t* producer = group_of_.get(tensor); producer != nullptr && ride(index, *producer)) break;
        const std::vector<const ir::Node*>& hosts = earlier[{rows, tensor}];
        if (std::ranges::any_of(hosts, [&](const ir::Node* host) { return ride(index, group_of_.at(host)); })) break;
      }
    }
    join_operand_sums();
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  /// The earlier group waits for the later one, and so do its operands in memory.
  static constexpr int longest_wait = 4;

  [[nodiscard]] std::vector<Tensor> large_reads(const Group& group) const {
    constexpr double least_positions = 1 << 16;  // smaller groups share a launch anyway
    const Domain& domain = group.domain;
    const double positions = domain.positions(settings_.sizes);
    // Negligible work and the prologue have negative levels.
    if (group.is_closed || group.level < 0 || positions < least_positions) return {};
    if (domain.schedule != Schedule::reduction && !is_attention(domain)) return {};
    constexpr std::int64_t short_sum = 32;  // whose terms are mostly the same few elements, as a butterfly's are
    const Size terms = domain.k.at_most(short_sum) ? 1 : domain.k;
    const Size large = is_attention(domain) ? domain.batch * domain.m : domain.m * terms * domain.n;
    // Sums over a whole image, one for each line of a window's taps, read each element once for each line, and for
    // each channel of a group.
    const std::int64_t reuse = domain.m == 1 && terms != 1 ? 64 : 1;
    std::vector<Tensor> found;
    std::ranges::copy_if(group.reads, std::back_inserter(found),
                         [&](Tensor x) { return large.at_most(x->count() * reuse); });
    return found;
  }

  /// Levels rise along every path, so the search stays between the two.
  [[nodiscard]] bool reaches(std::size_t from, std::size_t to) const {
    if (from == to || groups_[from].level >= groups_[to].level) return from == to;
    return std::ranges::any_of(readers_[from],
                               [&](const ir::Node* reader) { return reaches(group_of_.at(reader), to); });
  }

  [[nodiscard]] Task task_of(const Group& group) const {
    Translator translator(*roots_, group.domain);
    for (const ir::Node* member : group.members) translator.define(*member);
    return translator.task();
  }

  /// Attention gains only if the two have scores in common.
  [[nodiscard]] bool pays(const Group& both, const Group& first, const Group& second) const {
    if (!is_small_enough(both, settings_)) return false;
    if (!is_attention(both.domain)) return true;
    const auto scores = [&](const Group& group) { return task_of(group).attention_shape().head_dims.size(); };
    const Task task = task_of(both);
    const auto product = std::ranges::find_if(task.values, &Instruction::is<tile::Scores>);
    return scores(both) == std::max(scores(first), scores(second)) &&
           target_->can_fuse_attention(task.attention_shape(), product->element);
  }

  [[nodiscard]] Group joined(std::size_t first, std::size_t second) const {
    Group both = groups_[first];
    both.members.insert(both.members.end(), groups_[second].members.begin(), groups_[second].members.end());
    both.reads.merge(groups_[second].reads);
    both.nodes += groups_[second].nodes;
    return both;
  }

  void replace(std::size_t other, std::size_t own, Group both) {
    for (const ir::Node* member : groups_[other].members) group_of_[member] = own;
    readers_[own].insert(readers_[own].end(), readers_[other].begin(), readers_[other].end());
    std::erase_if(readers_[own], [&](const ir::Node* reader) { return group_of_.at(reader) == own; });
    groups_[other] = {};
    groups_[own] = std::move(both);
    raise_readers(own);
  }

  void merge(std::size_t other, std::size_t own) {
    if (std::abs(groups_[other].level - groups_[own].level) > longest_wait || reaches(other, own) ||
        reaches(own, other))
      return;
    Group both = joined(other, own);
    both.level = std::max(both.level, groups_[own].level);
    if (pays(both, groups_[other], groups_[own])) replace(other, own, std::move(both));
  }

  /// The host must not have to wait, and the rider may read of its results only what is at hand.
  bool ride(std::size_t rider, std::size_t host) {
    constexpr std::int64_t most_sums = 4;
    const Domain rows = groups_[host].domain;
    const Group& own = groups_[rider];
    const auto fits = [&](const ir::Node* member) {
      return is_sum(*member) ? sums_columns(*member, rows) : !axes_in(*member, rows).empty();
    };
    if (rows.schedule != Schedule::reduction || groups_[host].is_closed || groups_[host].level < 0 ||
        own.domain.splits == 1 || !std::ranges::all_of(own.members, fits) ||
        target_->row_splits(rows) != own.domain.splits || groups_[host].level - own.level > longest_wait ||
        reaches(rider, host))
      return false;
    for (const ir::Node* member : own.members) {
      for (const tile::Load& load : loads_.of(member, rows).loads) {
        const std::size_t* const producer = group_of_.get(load.tensor);
        if (producer == nullptr || *producer == rider) continue;
        const bool is_at_hand = !load.tensor->is<ir::op::Scatter>() && load.index == place_of(*load.tensor, rows);
        if (*producer == host ? !is_at_hand : groups_[*producer].level >= groups_[host].level) return false;
      }
    }
    Group both = joined(host, rider);
    const auto sums =
        std::ranges::count_if(both.members, [&](const ir::Node* member) { return sums_columns(*member, rows); });
    if (sums > most_sums || !is_small_enough(both, settings_)) return false;
    replace(rider, host, std::move(both));
    return true;
  }

  void join_operand_sums() {
    NodeMap<std::vector<std::size_t>> matmuls;  // that read each tensor
    for (std::size_t index = 0; index < groups_.size(); ++index) {
      if (groups_[index].domain.schedule != Schedule::matmul) continue;
      for (const Tensor tensor : groups_[index].reads) matmuls[tensor].push_back(index);
    }
    for (std::size_t sum = 0; sum < groups_.size(); ++sum) {
      const Group& own = groups_[sum];
      if (own.reads.empty() || own.members.empty() || !sums_operand(*own.members[0])) continue;
      for (const std::size_t host : matmuls[*own.reads.begin()]) {
        if (join_operand_sum(sum, host)) break;
      }
    }
  }

  bool join_operand_sum(std::size_t sum, std::size_t host) {
    if (!summed_side(*groups_[sum].members[0], groups_[host].domain) || reaches(sum, host)) return false;
    Group both = joined(host, sum);
    const Task task = task_of(both);
    const std::vector<ValueId>& operands = std::ranges::find_if(task.values, &Instruction::is<tile::Dot>)->operands;
    const Instruction& added = task.values.back();
    if (!added.is<tile::BatchSum>() || std::ranges::count(operands, added.operands[0]) == 0 ||
        !is_small_enough(both, settings_))
      return false;
    replace(sum, host, std::move(both));
    return true;
  }

  void raise_readers(std::size_t own) {
    for (std::vector pending{own}; !pending.empty();) {
      const std::size_t raised = pending.back();
      pending.pop_back();
      for (const ir::Node* reader : readers_[raised]) {
        int& level = groups_[group_of_.at(reader)].level;
        if (level <= groups_[raised].level) pending.push_back(group_of_.at(reader));
        level = std::max(level, groups_[raised].level + 1);
      }
    }
  }

  std::vector<Group> groups_;
  const NodeSet* roots_;
  LoadAnalysis loads_;
  const TargetInfo* target_;
  Settings settings_;
  NodeMap<std::size_t> group_of_;
  std::vector<std::vector<const ir::Node*>> readers_;  ///< For each group, a member of each group that reads from it.
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
