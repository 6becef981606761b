#pragma once

#include <algorithm>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/core/error.hpp>
#include <fusegrad/core/format.hpp>
#include <fusegrad/program/halves.hpp>
#include <fusegrad/program/means.hpp>
#include <fusegrad/runtime/team.hpp>
#include <map>

namespace fusegrad::inline FUSEGRAD_ABI::detail {

/// A value is local if it differs from rank to rank. Gradients, scores and running statistics are pooled: replaced by
/// their mean over the ranks. No update may be left that is local.
class Halver {
 public:
  explicit Halver(const ir::Graph& step) : step_(&step), order_(ir::topological_order(step)), means_(step, order_) {
    require(!step.descents.empty(), "it holds nothing from minimize, so it has no gradients to sum");
    for (const auto& [loss, gradients] : step.descents) {
      require(!means_.grows(loss), "its loss is a sum over the batch, and must be a mean");
      const ir::Value count = means_.count_of(loss);
      for (const ir::Value& gradient : gradients) counts_[gradient.get()] = count;
    }
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const ir::Value& output = step.outputs[i];
      if (output->rank() != 0 || !is_real(output->element())) continue;
      require(!means_.grows(output), fmt::format("its result {} is a sum over the batch, and must be a mean", i));
      scores_.push_back(output);
    }
    for (const ir::Value& value : order_) {
      if (value->is<ir::op::Track>() && is_real(value->operands[1]->element()))
        statistics_.insert(value->operands[1].get());
    }
  }

  GraphHalves halves() && {
    for (const ir::Value& value : order_) visit(value);
    for (const auto& [state, next, learned] : step_->updates) {
      require(!local_.contains(next.get()), fmt::format("state \"{}\" would differ between them, since its next value "
                                                        "needs the rows themselves",
                                                        state->as<ir::op::State>()->cell->name));
    }
    return {gradient_half(), update_half()};
  }

 private:
  static void require(bool holds, std::string_view why) {
    if (!holds) throw Error(ErrorCode::unsupported, fmt::format("the step cannot be shared among ranks: {}", why));
  }

  [[nodiscard]] bool is_local(const ir::Node& node) const {
    const auto* size = node.as<ir::op::SizeOf>();
    return node.is<ir::op::Input>() || !(size != nullptr ? size->size : node.count()).is_fixed() ||
           std::ranges::any_of(node.operands, [&](const ir::Value& x) { return local_.contains(x.get()); });
  }

  void visit(const ir::Value& value) {
    if (const auto gradient = counts_.find(value.get()); gradient != counts_.end()) {
      pool(value, gradient->second);
    } else if (is_local(*value)) {
      if (std::ranges::count(scores_, value) != 0) {
        pool(value, means_.count_of(value));
      } else if (statistics_.contains(value.get())) {
        pool(value, {});
      } else {
        local_.insert(value.get());
      }
    }
  }

  /// Each rank weighs as much as its `count`, or its rows.
  void pool(const ir::Value& value, const ir::Value& count) {
    const ElementType element = is_short_real(value->element()) ? ElementType::float32 : value->element();
    auto& [own, total] = weights_[{count.get(), element}];
    if (!own) {
      own = count ? ir::reshape(ir::cast(count, element), {}) : ir::size_of(Size::batch(), element);
      total = sum_of(own);
    }
    ir::Value term = ir::cast(value, element) * own;
    if (const ir::Value zero = ir::constant_like(own, 0); count) {
      term = ir::select(ir::equal(own, zero), zero, term);  // a mean over nothing is NaN
    }
    pooled_[value.get()] = ir::cast(sum_of(term) / total, value->element());
  }

  ir::Value sum_of(const ir::Value& term) {
    terms_.push_back(term);
    return sums_.emplace_back(ir::input(sum_input(sums_.size()), term->type));
  }

  /// It comes out of `finish_graph` as it went in: it tracks nothing, and its keys have next values, their own.
  [[nodiscard]] ir::Graph gradient_half() const {
    const ir::Value salt = ir::input(std::string(salt_input), {{}, ElementType::int64});
    std::vector<ir::Update> keys;
    const auto rule = [&](const ir::Value& old, std::vector<ir::Value> operands) {
      if (old->is<ir::op::Track>()) return operands[0];
      const auto* state = old->as<ir::op::State>();
      if (state == nullptr || state->cell->streams == 0) return compiler::with_operands(old, std::move(operands));
      keys.push_back({old, old});
      return old + salt;
    };
    ir::Graph half = compiler::rewrite({.outputs = terms_, .kept = step_->kept}, rule);
    half.kept.push_back(salt);
    half.updates = std::move(keys);
    return half;
  }

  [[nodiscard]] ir::Graph update_half() const {
    const auto rule = [&](const ir::Value& old, std::vector<ir::Value> operands) {
      return pooled_.contains(old.get()) ? pooled_.at(old.get()) : compiler::with_operands(old, std::move(operands));
    };
    ir::Graph half = compiler::rewrite({.outputs = scores_, .updates = step_->updates}, rule);
    half.kept = sums_;
    return half;
  }

  /// A rank's weight, and that of all.
  using Weight = std::pair<ir::Value, ir::Value>;

  const ir::Graph* step_;
  std::vector<ir::Value> order_;
  Means means_;
  compiler::NodeMap<ir::Value> counts_;  // for each gradient, that of its loss
  std::vector<ir::Value> scores_;
  compiler::Anchors statistics_;
  compiler::Anchors local_;
  compiler::NodeMap<ir::Value> pooled_;
  std::map<std::pair<const ir::Node*, ElementType>, Weight> weights_;
  std::vector<ir::Value> terms_;
  std::vector<ir::Value> sums_;
};

FUSEGRAD_FUNC GraphHalves halves_of(const ir::Graph& step) { return Halver(step).halves(); }

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail
