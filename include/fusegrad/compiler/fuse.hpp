// Gathers anchors into groups, each of which becomes one task. A group's level is the number of groups that must run
// one after the other before it. An anchor joins the latest groups that it reads from if it needs their values just
// where they hold them. Those share a level, so none depends on another, and merging them cannot make a cycle.
#pragma once

#include <fusegrad/compiler/translate.hpp>
#include <set>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

struct Group {
  Domain domain;
  std::vector<const ir::Node*> members{};  ///< Each after those that it reads.
  std::set<Tensor> reads{};                ///< Members too.
  std::vector<ir::Update> updates{};       ///< Those that it writes straight into the state.
  int level = 0;
};

class Fuser {
 public:
  Fuser(const Anchors& anchors, std::int64_t most_buffers, bool fuse)
      : anchors_(&anchors), most_buffers_(most_buffers), fuse_(fuse) {}

  void add(const ir::Node& anchor) {
    Group group{.domain = domain_of(anchor), .members = {&anchor}};
    for (const tile::Load& load : loads_of(anchor, group.domain, *anchors_)) group.reads.insert(load.tensor);

    std::set<std::size_t> latest;
    for (const Tensor source : group.reads) {
      const auto producer = group_of_.find(source);
      if (producer == group_of_.end()) continue;
      const int level = groups_[producer->second].level + 1;
      if (level > group.level) latest.clear();
      if (level >= group.level) latest.insert(producer->second);
      group.level = std::max(group.level, level);
    }
    if (std::optional<Group> joined = join(group, latest)) {
      group = std::move(*joined);
      for (const std::size_t old : latest) groups_[old] = {};
    }
    for (const ir::Node* member : group.members) group_of_[member] = groups_.size();
    groups_.push_back(std::move(group));
  }

  [[nodiscard]] std::vector<Group> groups() && {
    std::erase_if(groups_, [](const Group& group) { return group.members.empty(); });
    return std::move(groups_);
  }

 private:
  /// A later pass over a row computes again what it needs of the earlier ones.
  static constexpr std::int64_t most_reductions = 12;

  [[nodiscard]] std::optional<Group> join(const Group& newcomer, const std::set<std::size_t>& producers) const {
    if (!fuse_ || producers.empty() || newcomer.domain.schedule == Schedule::contraction) return std::nullopt;
    const ir::Node& anchor = *newcomer.members[0];
    Group all{.domain = newcomer.domain, .reads = newcomer.reads, .level = newcomer.level - 1};
    for (const std::size_t index : producers) {
      const Group& producer = groups_[index];
      if (all.domain.schedule == Schedule::map && producer.domain.schedule != Schedule::map) {
        all.domain = producer.domain;
      }
      all.members.insert(all.members.end(), producer.members.begin(), producer.members.end());
      all.reads.insert(producer.reads.begin(), producer.reads.end());
    }
    all.members.push_back(&anchor);

    const auto fits = [&](const ir::Node* member) { return place_of(*member, all.domain).has_value(); };
    if (!is_small_enough(all) || !std::ranges::all_of(all.members, fits)) return std::nullopt;
    for (const tile::Load& load : loads_of(anchor, all.domain, *anchors_)) {
      const bool inside = std::ranges::find(all.members, load.tensor) != all.members.end();
      if (inside && (load.tensor->is<ir::op::Scatter>() || load.index != place_of(*load.tensor, all.domain)))
        return std::nullopt;
    }
    return all;
  }

  [[nodiscard]] bool is_small_enough(const Group& group) const {
    const auto sums = std::ranges::count_if(group.members, [](const ir::Node* member) { return is_sum(*member); });
    // A member may be stored twice: as a state's next value, and for other tasks.
    return sums <= (group.domain.schedule == Schedule::row ? most_reductions : 1) &&
           std::ssize(group.reads) + (2 * std::ssize(group.members)) <= most_buffers_;
  }

  const Anchors* anchors_;
  std::int64_t most_buffers_;
  bool fuse_;
  std::vector<Group> groups_;
  NodeMap<std::size_t> group_of_;
};

inline std::vector<Group> fuse(std::span<const ir::Value> order, const Anchors& anchors, std::int64_t most_buffers,
                               bool enabled) {
  Fuser fuser(anchors, most_buffers, enabled);
  for (const ir::Value& value : order) {
    if (anchors.contains(value.get())) fuser.add(*value);
  }
  return std::move(fuser).groups();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
