// Turns a partition of a fused MLP into stages. A stage computes values of one width for a tile of rows. A value that
// another work-item or a later stage needs goes through a slot in local memory.
#pragma once

#include <fusegrad/compiler/patterns/fused_mlp/materialize.hpp>
#include <fusegrad/compiler/tile/kernel.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

class StageBuilder {
 public:
  /// `earlier` holds the fusion roots that are in memory before the partition starts.
  StageBuilder(const MlpRegions& regions, NodeSet earlier, NodeSet materialized)
      : regions_(&regions), roots_(std::move(earlier)), materialized_(std::move(materialized)) {
    roots_.merge(materialized_);
  }

  /// Takes the members in topological order. `result` is the root that a member is stored as or summed into, if any.
  void add(const ir::Node& member, Tensor result) {
    const MlpRole role = regions_->find(member)->role;
    const std::vector<const ir::Node*> operands = row_operands(member, role);
    if (role == MlpRole::batch_sum) {
      const Site term = place(*operands[0], &RowTranslator::read_row);
      stages_.at(term.stage).add({tile::BatchSum{result}, {term.value}, member.element()});
    } else if (const auto* check = member.as<ir::op::Check>()) {
      const Site term = place(*member.operands[0], &RowTranslator::read_row);
      stages_.at(term.stage).add({tile::Check{&member, check->limit}, {term.value}, member.element()});
    } else if (role == MlpRole::weight_gradient) {
      if (!operands.empty()) gradients_.push_back({operands[0], operands[1], result});
    } else if (materialized_.contains(&member)) {
      const Site site = role == MlpRole::matmul ? place_matmul(member, *operands[0])
                                                : place(member, &RowTranslator::define_row, is_sum(member));
      sites_.emplace(&member, site);
      RowTranslator& stage = stages_.at(site.stage);
      if (result != nullptr)
        stage.add({tile::Store{result, stage.own_place(), result}, {site.value}, member.element()});
    }
  }

  /// Members added from now on run after all earlier ones. A matmul that ran early would occupy a slot until its use.
  void fence() {
    if (!stages_.empty()) first_level_ = stages_.rbegin()->first.level;
  }

  /// Returns nothing if an index is too complex to prove that it stays in its row. With `rematerialize`, weight
  /// gradients recompute their operands where that frees slots between the forward and the backward pass.
  std::optional<Kernel> kernel(bool rematerialize) && {
    if (rematerialize) note_last_reads();
    std::map<StageKey, Task> tasks;
    for (const Gradient& gradient : gradients_) {
      const int level = std::max(site_of(*gradient.left).stage.level, site_of(*gradient.right).stage.level);
      tasks.emplace(StageKey{level, tasks.size() + 2}, weight_gradient(gradient, level, rematerialize));
    }
    for (const auto& [key, stage] : stages_) tasks.emplace(key, stage.task());
    for (const RowTranslator& stage : std::views::values(stages_)) {
      for (const tile::Load& load : stage.loads()) loaded_.insert(load.tensor);
    }
    for (auto& [key, task] : tasks) {
      if (!load_from_slots(key, task)) return std::nullopt;
    }
    for (SlotId slot = 0; slot < slots_.size(); ++slot) {
      tasks.at(sources_[slot].stage)
          .values.push_back({tile::LocalStore{slot}, {sources_[slot].value}, slots_[slot].element});
    }
    Kernel kernel{.mlp = LocalMemoryPlan{regions_->rows, regions_->config, std::move(slots_)}};
    for (auto& [key, task] : tasks) kernel.add(sorted_into_loops(std::move(task)));
    kernel.mlp->stages = kernel.tasks.size();
    return kernel;
  }

 private:
  /// Stages run by level. A weight gradient follows its operands at once, so that their slots are soon free.
  struct StageKey {
    int level = 0;
    std::size_t place = 0;  ///< 0 for the level's own work, 1 for recomputed operands, and more for weight gradients.
    std::int64_t width = 0;

    friend auto operator<=>(const StageKey&, const StageKey&) = default;
  };
  struct Site {
    StageKey stage;
    ValueId value;

    friend bool operator==(const Site&, const Site&) = default;
  };
  struct Gradient {
    const ir::Node* left;
    const ir::Node* right;
    Tensor into;
  };

  [[nodiscard]] std::int64_t width(const ir::Node& node) const { return (node.count() / regions_->rows).factor(); }

  RowTranslator& stage_at(StageKey key) {
    return stages_.try_emplace(key, roots_, regions_->rows, key.width).first->second;
  }

  /// A value joins the stage of its latest source if it needs only the element that the same work-item has computed.
  Site place(const ir::Node& node, ValueId (RowTranslator::*translate)(const ir::Node&), bool loops = false) {
    RowTranslator trial(roots_, regions_->rows, width(node));
    (trial.*translate)(node);
    StageKey key{.level = first_level_, .width = width(node)};
    for (const tile::Load& load : trial.loads()) {
      if (!materialized_.contains(load.tensor)) continue;
      const bool is_own = !loops && width(*load.tensor) == key.width && load.index == trial.own_place();
      key.level = std::max(key.level, sites_.at(load.tensor).stage.level + (is_own ? 0 : 1));
    }
    return {key, (stage_at(key).*translate)(node)};
  }

  Site site_of(const ir::Node& node) {
    if (!sites_.contains(&node)) sites_.emplace(&node, place(node, &RowTranslator::read_row));
    return sites_.at(&node);
  }

  /// Returns the number of slots if there is no such slot.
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

  Site place_matmul(const ir::Node& matmul, const ir::Node& rows) {
    const ir::Node& weights = *matmul.operands[1];
    const tile::LocalMatmul operation{slot_for(rows, site_of(rows), regions_->config.rounds), &matrix_of(weights),
                                      width(rows), is_transposed_matrix(weights)};
    const StageKey key{.level = sites_.at(&rows).stage.level + 1, .width = width(matmul)};
    AxisSet axes(Axis::m);
    axes.insert(AxisSet(Axis::n));
    RowTranslator& stage = stage_at(key);
    return {key, stage.bind(matmul, stage.add({operation, {}, matmul.element(), axes}))};
  }

  /// Only reads that need the unrounded value count.
  void note_last_reads() {
    for (const auto& [key, stage] : stages_) {
      for (ValueId id = 0; id < stage.task().values.size(); ++id) {
        const auto* load = stage.task().values[id].as<tile::Load>();
        const bool exact = !regions_->config.rounds || !needs_only_sign(stage.task(), {key, id});
        if (load != nullptr && exact) last_reads_[load->tensor] = key.level;
      }
    }
  }

  /// Recomputes an operand after the stages of `level`, if all its sources are still in slots by then.
  Site rematerialized_site(const ir::Node& node, int level) {
    const Site first = site_of(node);
    if (first.stage.level + 1 >= level || (materialized_.contains(&node) && !regions_->config.rounds)) return first;
    const StageKey key{level, 1, width(node)};
    RowTranslator trial(roots_, regions_->rows, key.width);
    trial.read_row(node);
    std::vector<tile::Load> loads = trial.loads();
    std::erase_if(loads, [&](const tile::Load& load) { return !materialized_.contains(load.tensor); });
    const auto lasts = [&](const tile::Load& load) { return last_reads_[load.tensor] >= level; };
    return !loads.empty() && std::ranges::all_of(loads, lasts) ? Site{key, stage_at(key).read_row(node)} : first;
  }

  Task weight_gradient(const Gradient& gradient, int level, bool rematerialize) {
    const auto slot_of = [&](const ir::Node& node) {
      const SlotId slot =
          slot_for(node, rematerialize ? rematerialized_site(node, level) : site_of(node), regions_->config.rounds);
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

  /// Whether a value, such as an activation's derivative, only scales matmul operands, and so may be rounded as they
  /// are.
  [[nodiscard]] bool only_scales(const Task& task, Site site) const {
    return std::ranges::count(std::views::values(sites_), site) + std::ranges::count(sources_, site) == 0 &&
           std::ranges::all_of(std::views::iota(site.value, task.values.size()), [&](ValueId id) {
             if (std::ranges::count(task.values[id].operands, site.value) == 0) return true;
             const auto* map = task.values[id].as<tile::Map>();
             return map != nullptr && map->function == ir::definition_of(ir::Arithmetic::multiply) &&
                    is_only_operand(task, {site.stage, id});
           });
  }

  /// Whether only matmuls and sums over the batch use a value.
  [[nodiscard]] bool is_only_operand(const Task& task, Site site) const {
    const auto reads = [&](const Instruction& user) {
      return !user.is<tile::BatchSum>() && std::ranges::count(user.operands, site.value) > 0;
    };
    const auto is_loaded = [&](const auto& entry) { return entry.second == site && loaded_.contains(entry.first); };
    return find_slot(site, true) < slots_.size() && std::ranges::none_of(task.values, reads) &&
           std::ranges::none_of(sites_, is_loaded);
  }

  /// If a weight gradient keeps rows from global memory in a slot anyway, a later load reads that slot instead.
  void reuse_loaded_rows(Task& task, Site site) const {
    const tile::Load& load = *task.values[site.value].as<tile::Load>();
    const auto* first = sites_.find(load.tensor);
    if (first == sites_.end() || first->second.stage >= site.stage) return;
    const bool rounded = regions_->config.rounds;
    const SlotId slot = find_slot(first->second, rounded);
    if (slot == slots_.size() || !slots_[slot].summed || (rounded && !needs_only_sign(task, site))) return;
    if (std::optional<Index> column = within_row(load.index, regions_->rows, slots_[slot].width))
      task.values[site.value].operation = tile::LocalLoad{slot, std::move(*column)};
  }

  bool load_from_slots(StageKey key, Task& task) {
    for (ValueId id = 0; id < task.values.size(); ++id) {
      const auto* load = task.values[id].as<tile::Load>();
      if (load == nullptr) continue;
      const ir::Node& node = *load->tensor;
      if (!materialized_.contains(&node)) {
        reuse_loaded_rows(task, {key, id});
        continue;
      }
      std::optional<Index> column = within_row(load->index, regions_->rows, width(node));
      if (!column) return false;
      const bool rounded = find_slot(site_of(node), true) < slots_.size()
                               ? needs_only_sign(task, {key, id})
                               : regions_->config.rounds && !is_sum(node) && only_scales(task, {key, id});
      task.values[id].operation = tile::LocalLoad{slot_for(node, site_of(node), rounded), std::move(*column)};
    }
    return true;
  }

  /// Matmuls with the same weights share a loop, and so do reductions of the same length.
  static Task sorted_into_loops(Task task) {
    const auto loop_of = [&](ValueId id) {
      const auto* operation = task.values[id].as<tile::LocalMatmul>();
      return operation != nullptr ? std::tuple(Size(operation->k), operation->tensor, operation->k_major)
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
      const auto loop =
          std::ranges::find(task.loops, loop_of(id), [&](const ReductionLoop& p) { return loop_of(p[0]); });
      (loop != task.loops.end() ? *loop : task.loops.emplace_back()).push_back(id);
    }
    return task;
  }

  const MlpRegions* regions_;
  NodeSet roots_;
  NodeSet materialized_;
  NodeMap<Site> sites_;
  std::map<StageKey, RowTranslator> stages_;
  int first_level_ = 0;
  std::vector<Gradient> gradients_;
  NodeSet loaded_;           ///< The nodes that any stage reads, other than as a matmul's operand.
  NodeMap<int> last_reads_;  ///< The last level that needs each materialized value.
  std::vector<Slot> slots_;
  std::vector<Site> sources_;  ///< The value in each slot.
};

/// The stages of one partition, whose local memory is not yet planned. `roots` are those of the whole graph.
inline std::optional<Kernel> stages_of(std::span<const ir::Node* const> members, const MlpRegions& regions,
                                       const NodeSet& roots, const NodeSet& earlier, bool rematerialize) {
  NodeMap<Tensor> results;  // weight gradients that are added accumulate into the root of their sum
  for (const ir::Node* value : std::views::reverse(members)) {
    if (roots.contains(value)) results[value] = value;
    if (regions.find(*value)->role != MlpRole::weight_gradient || is_sum(*value)) continue;
    for (const ir::Value& term : value->operands) results.emplace(term.get(), results.at(value));
  }
  StageBuilder builder(regions, earlier, choose_materialized(members, regions, roots, rematerialize));
  for (const bool recomputed : {true, false}) {
    builder.fence();
    for (const ir::Node* value : members) {
      if (regions.find(*value)->is_recomputed == recomputed) builder.add(*value, results[value]);
    }
  }
  return std::move(builder).kernel(rematerialize);
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
