// Turns a region into stages. A stage computes values of one width for a tile of rows. What another work-item needs of
// it, or a later stage, goes through a slot in local memory.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/held.hpp>
#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class StageBuilder {
 public:
  /// `earlier` holds the anchors that are in memory before the region starts.
  StageBuilder(const Regions& regions, NodeSet earlier, NodeSet held)
      : regions_(&regions), anchors_(std::move(earlier)), held_(std::move(held)) {
    anchors_.insert(held_.begin(), held_.end());
  }

  /// Takes the members in topological order. `result` is the anchor that a member is stored as or summed into, if any.
  void add(const ir::Node& member, Tensor result) {
    const Part part = regions_->find(member)->part;
    const std::vector<const ir::Node*> operands = row_operands(member, part);
    if (part == Part::total) {
      const Site term = place(*operands[0], &RowTranslator::read_row);
      stages_.at(term.stage).add({tile::BatchSum{result}, {term.value}, member.element()});
    } else if (const auto* check = member.as<ir::op::Check>()) {
      const Site term = place(*member.operands[0], &RowTranslator::read_row);
      stages_.at(term.stage).add({tile::Check{&member, check->limit}, {term.value}, member.element()});
    } else if (part == Part::gradient) {
      if (!operands.empty()) gradients_.push_back({operands[0], operands[1], result});
    } else if (held_.contains(&member)) {
      const Site site = part == Part::product ? place_product(member, *operands[0])
                                              : place(member, &RowTranslator::define_row, is_sum(member));
      sites_.emplace(&member, site);
      RowTranslator& stage = stages_.at(site.stage);
      if (result != nullptr)
        stage.add({tile::Store{result, stage.own_place(), result}, {site.value}, member.element()});
    }
  }

  /// What is added from now on waits for all before it. A product that ran early would need a slot until it is used.
  void fence() {
    if (!stages_.empty()) first_level_ = stages_.rbegin()->first.level;
  }

  /// Nothing if an index turns out too tangled to be seen to stay in its row. If `thrifty`, gradients compute their
  /// operands again where that frees slots for the time between the forward and the backward pass.
  std::optional<Kernel> kernel(bool thrifty) && {
    if (thrifty) note_last_reads();
    std::map<Turn, Task> tasks;
    for (const Gradient& gradient : gradients_) {
      const int level = std::max(site_of(*gradient.left).stage.level, site_of(*gradient.right).stage.level);
      tasks.emplace(Turn{level, tasks.size() + 2}, outer_product(gradient, level, thrifty));
    }
    for (const auto& [turn, stage] : stages_) tasks.emplace(turn, stage.task());
    for (const RowTranslator& stage : std::views::values(stages_)) {
      for (const tile::Load& load : stage.loads()) recalled_.insert(load.tensor);
    }
    for (auto& [turn, task] : tasks) {
      if (!recall_held(turn, task)) return std::nullopt;
    }
    for (SlotId slot = 0; slot < slots_.size(); ++slot) {
      tasks.at(sources_[slot].stage)
          .values.push_back({tile::LocalStore{slot}, {sources_[slot].value}, slots_[slot].element});
    }
    Kernel kernel{.mlp = LocalMemoryPlan{regions_->rows, regions_->residency, std::move(slots_)}};
    for (auto& [turn, task] : tasks) kernel.add(sorted_into_loops(std::move(task)));
    kernel.mlp->stages = kernel.tasks.size();
    return kernel;
  }

 private:
  /// Stages run by level. An outer product follows its operands at once, so that their slots are soon free.
  struct Turn {
    int level = 0;
    std::size_t place = 0;  ///< 0 for the level's own work, 1 for operands made again, and more for outer products.
    std::int64_t width = 0;

    friend auto operator<=>(const Turn&, const Turn&) = default;
  };
  struct Site {
    Turn stage;
    ValueId value;

    friend bool operator==(const Site&, const Site&) = default;
  };
  struct Gradient {
    const ir::Node* left;
    const ir::Node* right;
    Tensor into;
  };

  [[nodiscard]] std::int64_t width(const ir::Node& node) const { return (node.count() / regions_->rows).factor(); }

  RowTranslator& stage_at(Turn turn) {
    return stages_.try_emplace(turn, anchors_, regions_->rows, turn.width).first->second;
  }

  /// A value joins the stage of its latest source if it needs only the element that the same work-item has computed.
  Site place(const ir::Node& node, ValueId (RowTranslator::*translate)(const ir::Node&), bool loops = false) {
    RowTranslator trial(anchors_, regions_->rows, width(node));
    (trial.*translate)(node);
    Turn turn{.level = first_level_, .width = width(node)};
    for (const tile::Load& load : trial.loads()) {
      if (!held_.contains(load.tensor)) continue;
      const bool at_hand = !loops && width(*load.tensor) == turn.width && load.index == trial.own_place();
      turn.level = std::max(turn.level, sites_.at(load.tensor).stage.level + (at_hand ? 0 : 1));
    }
    return {turn, (stage_at(turn).*translate)(node)};
  }

  Site site_of(const ir::Node& node) {
    if (!sites_.contains(&node)) sites_.emplace(&node, place(node, &RowTranslator::read_row));
    return sites_.at(&node);
  }

  /// The number of slots if there is none.
  [[nodiscard]] SlotId find_slot(Site site, bool rounded) const {
    SlotId slot = 0;
    while (slot < slots_.size() && (sources_[slot] != site || slots_[slot].rounded != rounded)) ++slot;
    return slot;
  }

  SlotId slot_for(const ir::Node& node, Site site, bool rounded) {
    const SlotId slot = find_slot(site, rounded);
    if (slot == slots_.size()) {
      slots_.push_back({.width = width(node), .element = node.element(), .rounded = rounded});
      sources_.push_back(site);
    }
    return slot;
  }

  Site place_product(const ir::Node& product, const ir::Node& rows) {
    const ir::Node& weights = *product.operands[1];
    const tile::LocalMatmul apply{slot_for(rows, site_of(rows), regions_->residency.rounds), &matrix_of(weights),
                                  width(rows), is_transposed_matrix(weights)};
    const Turn turn{.level = sites_.at(&rows).stage.level + 1, .width = width(product)};
    AxisSet axes(Axis::m);
    axes.insert(AxisSet(Axis::n));
    RowTranslator& stage = stage_at(turn);
    return {turn, stage.bind(product, stage.add({apply, {}, product.element(), axes}))};
  }

  /// Only reads that need an exact slot count.
  void note_last_reads() {
    for (const auto& [turn, stage] : stages_) {
      for (ValueId id = 0; id < stage.task().values.size(); ++id) {
        const auto* load = stage.task().values[id].as<tile::Load>();
        const bool exact = !regions_->residency.rounds || !needs_only_sign(stage.task(), {turn, id});
        if (load != nullptr && exact) last_reads_[load->tensor] = turn.level;
      }
    }
  }

  /// Makes an operand again after the stages of `level`, if all that it comes from is still in a slot by then.
  Site site_again(const ir::Node& node, int level) {
    const Site first = site_of(node);
    if (first.stage.level + 1 >= level || (held_.contains(&node) && !regions_->residency.rounds)) return first;
    const Turn turn{level, 1, width(node)};
    RowTranslator trial(anchors_, regions_->rows, turn.width);
    trial.read_row(node);
    std::vector<tile::Load> loads = trial.loads();
    std::erase_if(loads, [&](const tile::Load& load) { return !held_.contains(load.tensor); });
    const auto lasts = [&](const tile::Load& load) { return last_reads_[load.tensor] >= level; };
    return !loads.empty() && std::ranges::all_of(loads, lasts) ? Site{turn, stage_at(turn).read_row(node)} : first;
  }

  Task outer_product(const Gradient& gradient, int level, bool thrifty) {
    const auto slot_of = [&](const ir::Node& node) {
      const SlotId slot = slot_for(node, thrifty ? site_again(node, level) : site_of(node), regions_->residency.rounds);
      slots_[slot].summed = true;
      return slot;
    };
    const auto [left, right, into] = gradient;
    return {.domain = {.schedule = Schedule::mlp_gradient, .m = width(*left), .n = width(*right), .k = regions_->rows},
            .values = {{tile::WeightGradient{slot_of(*left), slot_of(*right), into}, {}, into->element()}}};
  }

  /// Rounding keeps the sign, so a rounded slot will do for a value that is only compared with zero.
  [[nodiscard]] bool needs_only_sign(const Task& task, Site site) const {
    const ValueId id = site.value;
    const bool passed_on =
        std::ranges::count(std::views::values(sites_), site) + std::ranges::count(sources_, site) > 0;
    const auto is_zero = [&](ValueId other) {
      const auto* constant = task.values[other].as<tile::Constant>();
      return constant != nullptr && constant->value == ir::Scalar(0.0);
    };
    using enum ir::Arithmetic;
    return !passed_on && std::ranges::all_of(task.values, [&](const Instruction& user) {
      if (std::ranges::count(user.operands, id) == 0) return true;
      const auto* map = user.as<tile::Map>();
      return map != nullptr && std::ranges::any_of(user.operands, is_zero) &&
             (map->function == ir::definition_of(less) || map->function == ir::definition_of(less_equal));
    });
  }

  /// A slope that only scales the operands of products may be rounded as they are.
  [[nodiscard]] bool only_scales(const Task& task, Site site) const {
    return std::ranges::count(std::views::values(sites_), site) + std::ranges::count(sources_, site) == 0 &&
           std::ranges::all_of(std::views::iota(site.value, task.values.size()), [&](ValueId id) {
             if (std::ranges::count(task.values[id].operands, site.value) == 0) return true;
             const auto* map = task.values[id].as<tile::Map>();
             return map != nullptr && map->function == ir::definition_of(ir::Arithmetic::multiply) &&
                    is_only_operand(task, {site.stage, id});
           });
  }

  /// Whether nothing but products and sums along the rows take a value.
  [[nodiscard]] bool is_only_operand(const Task& task, Site site) const {
    const auto reads = [&](const Instruction& user) {
      return !user.is<tile::BatchSum>() && std::ranges::count(user.operands, site.value) > 0;
    };
    const auto recalled = [&](const auto& entry) { return entry.second == site && recalled_.contains(entry.first); };
    return find_slot(site, true) < slots_.size() && std::ranges::none_of(task.values, reads) &&
           std::ranges::none_of(sites_, recalled);
  }

  /// Rows from memory that a gradient keeps in a slot need not come from there again.
  void recall_loaded(Task& task, Site site) const {
    const tile::Load& load = *task.values[site.value].as<tile::Load>();
    const auto first = sites_.find(load.tensor);
    if (first == sites_.end() || first->second.stage >= site.stage) return;
    const bool rounded = regions_->residency.rounds;
    const SlotId slot = find_slot(first->second, rounded);
    if (slot == slots_.size() || !slots_[slot].summed || (rounded && !needs_only_sign(task, site))) return;
    if (std::optional<Index> column = within_row(load.index, regions_->rows, slots_[slot].width))
      task.values[site.value].operation = tile::LocalLoad{slot, std::move(*column)};
  }

  bool recall_held(Turn turn, Task& task) {
    for (ValueId id = 0; id < task.values.size(); ++id) {
      const auto* load = task.values[id].as<tile::Load>();
      if (load == nullptr) continue;
      const ir::Node& node = *load->tensor;
      if (!held_.contains(&node)) {
        recall_loaded(task, {turn, id});
        continue;
      }
      std::optional<Index> column = within_row(load->index, regions_->rows, width(node));
      if (!column) return false;
      const bool rounded = find_slot(site_of(node), true) < slots_.size()
                               ? needs_only_sign(task, {turn, id})
                               : regions_->residency.rounds && !is_sum(node) && only_scales(task, {turn, id});
      task.values[id].operation = tile::LocalLoad{slot_for(node, site_of(node), rounded), std::move(*column)};
    }
    return true;
  }

  /// Products with the same weights share a loop, and so do reductions of the same length.
  static Task sorted_into_loops(Task task) {
    const auto loop_of = [&](ValueId id) {
      const auto* apply = task.values[id].as<tile::LocalMatmul>();
      return apply != nullptr ? std::tuple(Size(apply->k), apply->tensor, apply->k_major)
                              : std::tuple(task.values[id].as<tile::Reduce>()->k, Tensor(), false);
    };
    for (ValueId id = 0; id < task.values.size(); ++id) {
      const Instruction& value = task.values[id];
      const auto stands_in = [&](const Instruction& total) {
        return check_of_terms(task, total) == value.as<tile::Check>();
      };
      const bool checks = value.is<tile::Check>() && std::ranges::none_of(task.values, stands_in);
      if (value.writes() || value.is<tile::LocalStore>() || checks) task.epilogue.push_back(id);
      if (!value.is<tile::LocalMatmul, tile::Reduce>()) continue;
      const auto pass =
          std::ranges::find(task.loops, loop_of(id), [&](const ReductionLoop& p) { return loop_of(p[0]); });
      (pass != task.loops.end() ? *pass : task.loops.emplace_back()).push_back(id);
    }
    return task;
  }

  const Regions* regions_;
  NodeSet anchors_;
  NodeSet held_;
  NodeMap<Site> sites_;
  std::map<Turn, RowTranslator> stages_;
  int first_level_ = 0;
  std::vector<Gradient> gradients_;
  NodeSet recalled_;         ///< What any stage reads, other than as the operand of a product.
  NodeMap<int> last_reads_;  ///< The last level that needs a held value.
  std::vector<Slot> slots_;
  std::vector<Site> sources_;  ///< One for each slot.
};

/// Those of the `earlier` anchors that the members read.
inline NodeSet sources_among(const NodeSet& earlier, std::span<const ir::Value> members) {
  NodeSet sources;
  NodeSet seen;
  for (std::vector<ir::Value> pending(members.begin(), members.end()); !pending.empty();) {
    const ir::Value node = std::move(pending.back());
    pending.pop_back();
    if (earlier.contains(node.get())) {
      sources.insert(node.get());
    } else if (seen.insert(node.get()).second) {
      pending.insert(pending.end(), node->operands.begin(), node->operands.end());
    }
  }
  return sources;
}

/// The stages of one wave, still without a floor plan. `anchors` are those of the whole graph.
inline std::optional<Kernel> stages_of(std::span<const ir::Value> members, const Regions& regions,
                                       const NodeSet& anchors, const NodeSet& earlier, bool thrifty) {
  NodeMap<Tensor> results;  // the terms of a gradient have that of their sum
  for (const ir::Value& value : std::views::reverse(members)) {
    if (anchors.contains(value.get())) results[value.get()] = value.get();
    if (regions.find(*value)->part != Part::gradient || is_sum(*value)) continue;
    for (const ir::Value& term : value->operands) results[term.get()] = results.at(value.get());
  }
  StageBuilder builder(regions, sources_among(earlier, members), choose_held(members, regions, anchors, thrifty));
  for (const bool replayed : {true, false}) {
    builder.fence();
    for (const ir::Value& value : members) {
      if (regions.find(*value)->is_replayed == replayed) builder.add(*value, results[value.get()]);
    }
  }
  return std::move(builder).kernel(thrifty);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
