// Rewrites a step for one shard of the batch, with a collective wherever the whole batch is needed. Only library bodies
// include this file.
#pragma once

#include <algorithm>
#include <fusegrad/batch/split_loss.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/distributed/communicator.hpp>
#include <fusegrad/plan/traits.hpp>
#include <optional>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

struct ShardedStep {
  /// It has no Custom and no Track node, and its checks have no users.
  ir::Graph graph;
  /// The nodes that stand for the reduction of their one operand over the ranks.
  compiler::NodeMap<plan::Collective> collectives{};
  compiler::NodeSet shard_checks{};  ///< Those of batch norms that work on each shard alone.
  ir::Value shard = ir::input(std::string(shard_input), {{3}, ElementType::int64});
};

/// Adds to `replaced` the gradients of one loss, computed from those of its sums, if it can be split so.
inline void replace_gradients(const ir::Descent& descent, const batch::Totals& totals,
                              compiler::NodeMap<ir::Value>& replaced) {
  if (descent.variables.empty()) return;
  const std::optional<batch::SplitLoss> split = batch::SplitLoss::of(descent.loss, descent.variables, totals);
  if (!split || (split->backward_passes() > 1 && !totals.dependence().has_local_norms())) return;
  std::vector<batch::SplitLoss::Part> parts = split->parts();
  for (auto& [sum, gradients] : parts) {
    for (ir::Value& gradient : gradients) gradient = gradient ? batch::marked_as_row_sum(gradient) : gradient;
  }
  const std::vector<ir::Value> gradients = split->gradients(parts);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i] && totals.dependence()[descent.gradients[i]].varies)
      replaced[descent.gradients[i].get()] = gradients[i];
  }
}

/// The gradient of a mean starts from the divisor of the whole batch, for which the ranks would have to wait. So if a
/// loss is a function of one sum, they take the gradient of that, and apply the rest of the chain rule afterwards.
/// Means among the results become one sum each too.
inline ir::Graph with_sums_first(const ir::Graph& step) {
  const batch::Totals totals(ir::topological_order(step), batch::LocalNorms::per_rank);
  compiler::NodeMap<ir::Value> replaced;
  for (const ir::Descent& descent : step.descents) replace_gradients(descent, totals, replaced);
  for (const ir::Value& output : step.outputs) {
    const batch::Form& form = totals[output];
    if (form.kind != batch::Form::Kind::mean) continue;
    const ir::Value mean = form.numerator / ir::cast(form.divisor, form.numerator->element());
    replaced[output.get()] = ir::cast(form.offset ? mean + form.offset : mean, output->element());
  }
  return compiler::rewrite(step, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    if (replaced.contains(old.get())) return replaced.at(old.get());
    // The forward pass keeps its nodes, which the new gradients and the batch norms refer to.
    return operands == old->operands ? old : compiler::with_operands(old, std::move(operands));
  });
}

class CollectiveInserter {
 public:
  explicit CollectiveInserter(ir::Graph step)
      : step_(std::move(step)), order_(ir::topological_order(step_)), totals_(order_, batch::LocalNorms::per_rank) {}

  /// None if the rows meet in other ways than reductions.
  std::optional<ShardedStep> run() && {
    std::vector<ir::Value> roots = step_.outputs;
    roots.insert(roots.end(), step_.kept.begin(), step_.kept.end());
    for (const ir::Update& update : step_.updates) roots.push_back(update.next);
    const batch::Dependence& facts = totals_.dependence();
    if (facts.has_local_norms() && std::ranges::any_of(roots, [&](const ir::Value& x) { return facts[x].interacts; })) {
      throw Error(
          ErrorCode::unsupported,
          "the step cannot be shared among ranks: a batch norm with per_rank needs a loss that is a function of "
          "sums and means over rows, and no other batch norm without per_rank");
    }
    if (std::ranges::any_of(roots, [&](const ir::Value& x) { return facts[x].mixed; })) return std::nullopt;

    for (const ir::Value& value : order_) {
      if (value->is<ir::op::Track>() && facts.is_local(value->operands[1]) && facts[value->operands[1]].varies)
        statistics_.insert(value->operands[1].get());
    }
    for (const ir::Value& value : order_) visit(value);
    result_.graph = {.outputs = step_.outputs, .updates = step_.updates, .kept = step_.kept};
    for (ir::Value& output : result_.graph.outputs) output = whole_.at(output.get());
    for (ir::Update& update : result_.graph.updates) update.next = whole_.at(update.next.get());
    for (ir::Value& kept : result_.graph.kept) {
      const bool is_local = kept->is<ir::op::Check>() && facts.is_local(kept);
      kept = compiler::with_operands(kept, images(*kept, whole_));
      if (is_local) result_.shard_checks.insert(kept.get());
    }
    return std::move(result_);
  }

 private:
  using Images = compiler::NodeMap<ir::Value>;

  static std::vector<ir::Value> images(const ir::Node& node, const Images& among) {
    std::vector<ir::Value> operands;
    for (const ir::Value& operand : batch::value_operands(node)) operands.push_back(among.at(operand.get()));
    return operands;
  }

  /// The node on other operands, on one shard.
  [[nodiscard]] ir::Value applied(const ir::Value& value, std::vector<ir::Value> operands) const {
    if (value->is<ir::op::Custom, ir::op::Track, ir::op::Check>()) return operands[0];
    if (batch::counts_positions(*value) && value->count().degree() == 1) return positions(value);
    return operands == value->operands ? value : compiler::with_operands(value, std::move(operands));
  }

  /// Each node gets two images. One is its value if the shard were the batch, and the other is its true value.
  void visit(const ir::Value& value) {
    const batch::Dependence& facts = totals_.dependence();
    const ir::Value own = own_[value.get()] = applied(value, images(*value, own_));
    const auto* size = value->as<ir::op::SizeOf>();
    ir::Value& whole = whole_[value.get()];
    if (statistics_.contains(value.get())) {
      whole = collective(own * ir::size_of(Size::batch(), own->element())) / all_rows(Size::batch(), own->element());
    } else if (!facts[value].pooled) {
      whole = folds_statistic(value) ? applied(value, images(*value, whole_)) : own;
    } else if (size != nullptr) {
      whole = all_rows(size->size, value->element());
    } else if (totals_[value].kind == batch::Form::Kind::sum && has_reduction(value)) {
      whole = collective(own);  // of the largest sum that is used, since collectives without users are never made
    } else {
      whole = applied(value, images(*value, whole_));
      if (facts[value].kind == batch::Dependence::Kind::reduction) whole = collective(whole, collective_of(*value));
    }
  }

  /// Whether the node lies between a shard's statistic and the running one, which takes those of all shards. The rows
  /// are normalized by the shard's own.
  [[nodiscard]] bool folds_statistic(const ir::Value& value) {
    const auto is_folded = [&](const ir::Value& x) {
      return statistics_.contains(x.get()) || folds_.contains(x.get());
    };
    const bool folds = !batch::has_rows(value) && !totals_.dependence().is_local(value) &&
                       std::ranges::any_of(batch::value_operands(*value), is_folded);
    if (folds) folds_.insert(value.get());
    return folds;
  }

  /// Whether a sum needs the rows, and not just their number.
  [[nodiscard]] bool has_reduction(const ir::Value& sum) {
    const bool has = totals_.dependence()[sum].kind == batch::Dependence::Kind::reduction ||
                     std::ranges::any_of(sum->operands, [&](const ir::Value& x) { return sums_.contains(x.get()); });
    if (has) sums_.insert(sum.get());
    return has;
  }

  static plan::Collective collective_of(const ir::Node& node) {
    const auto* reduce = node.as<ir::op::Reduce>();
    const auto* scatter = node.as<ir::op::Scatter>();
    switch (reduce != nullptr ? reduce->kind : scatter != nullptr ? scatter->kind : ir::Reduction::sum) {
      case ir::Reduction::prod: return plan::Collective::prod;
      case ir::Reduction::max: return plan::Collective::max;
      case ir::Reduction::min: return plan::Collective::min;
      default: return plan::Collective::sum;
    }
  }

  /// Ranks reduce floats, doubles and 64-bit integers.
  ir::Value collective(const ir::Value& part, plan::Collective how = plan::Collective::sum) {
    const ElementType element = part->element();
    const ElementType sent = is_short_real(element) ? ElementType::float32
                             : is_real(element)     ? element
                                                    : ElementType::int64;
    const ir::Value whole = ir::reshape(sent == element ? part : ir::cast(part, sent), part->shape());
    result_.collectives[whole.get()] = how;
    return sent == element ? whole : ir::cast(whole, element);
  }

  [[nodiscard]] ir::Value shard_fact(std::int64_t index) const {
    return ir::reshape(ir::slice(result_.shard, 0, index, 1), {});
  }
  static ir::Value integer(std::int64_t number) { return ir::constant(number, {{}, ElementType::int64}); }

  [[nodiscard]] ir::Value all_rows(Size size, ElementType element) const {
    ir::Value count = integer(size.factor());
    for (std::int64_t power = 0; power < size.degree(); ++power) count = count * shard_fact(2);
    return ir::cast(count, element);
  }

  /// The positions that the shard's elements have in the whole tensor, so that random numbers are those of one process.
  [[nodiscard]] ir::Value positions(const ir::Value& counter) const {
    const std::span shape(counter->shape());
    const std::size_t axis = batch::batch_axis(*counter).value_or(0);
    const Size outer = element_count(shape.first(axis));
    const Size inner = element_count(shape.subspan(axis)) / Size::batch();
    const auto along = [](Size count, const Dims& laid) {
      return ir::reshape(ir::iota(count, ElementType::int64), laid);
    };
    const ir::Value row = shard_fact(0) + (along(Size::batch(), {1, Size::batch(), 1}) * shard_fact(1));
    const ir::Value line = (along(outer, {outer, 1, 1}) * shard_fact(2)) + row;
    const ir::Value position = (line * integer(inner.factor())) + along(inner, {1, 1, inner});
    return ir::cast(ir::reshape(position, counter->shape()), counter->element());
  }

  ir::Graph step_;
  std::vector<ir::Value> order_;
  batch::Totals totals_;
  compiler::NodeSet statistics_;  // of batch norms that work on each shard alone
  compiler::NodeSet folds_;
  compiler::NodeSet sums_;
  Images own_;
  Images whole_;
  ShardedStep result_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
