// Forward mode for every primitive, written in primitives. Only library bodies include this file.
#pragma once

#include <concepts>
#include <fusegrad/autodiff/modes.hpp>
#include <fusegrad/autodiff/rules.hpp>
#include <utility>
#include <vector>

namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules {

/// Each of a custom rule's gradients with the tangent of its operand, where there are both.
inline std::vector<Seed> with_tangents(std::span<const Value> gradients, std::span<const Value> tangents) {
  std::vector<Seed> pairs;
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i] || !tangents[i]) continue;
    require_fit("gradient", gradients[i], tangents[i]);
    pairs.push_back({gradients[i], tangents[i]});
  }
  return pairs;
}

/// Visits a node's operation, and gives the node's Jacobian times the tangents of its operands, of which at least one
/// has a value. No value stands for zero.
class Tangent {
 public:
  Tangent(Value result, std::vector<Value> tangents) : result_(std::move(result)), tangents_(std::move(tangents)) {}

  Value operator()(const OneOf<op::Input, op::State, op::Constant, op::Iota, op::SizeOf, op::Check, op::Bitcast,
                               op::RadixRank> auto&) const {
    return {};
  }

  /// A loop gives the tangents of all its results at once: see loops.hpp.
  Value operator()(const OneOf<op::Loop, op::ReverseLoop, op::Kernel, op::Result> auto&) const { return {}; }

  /// What is linear in its real operands is its own derivative. Conditions and positions stay as they are.
  Value operator()(
      const OneOf<op::Select, op::Cast, op::Reshape, op::Transpose, op::Broadcast, op::Slice, op::Flip, op::Window,
                  op::Concat, op::Cumsum, op::Gather, op::Scatter, op::SegmentSum> auto& linear) const {
    std::vector<Value> operands = result_->operands;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (is_real(operands[i]->element()))
        operands[i] = tangents_[i] ? tangents_[i] : ir::constant_like(operands[i], 0);
    }
    return ir::make(linear, std::move(operands), result_->type);
  }

  Value operator()(const op::Map& map) const {
    return sum_over_operands(
        [&](std::size_t i) { return map.function->derivative({tangents_[i], result_, result_->operands}, i); });
  }
  Value operator()(const op::Reduce& reduce) const {
    return ir::reduce(ir::Reduction::sum, times_partials(reduce, result_, tangents_[0]), axes_of(reduce));
  }
  Value operator()(const op::Matmul&) const {
    return sum_over_operands([&](std::size_t i) {
      return i == 0 ? ir::matmul(tangents_[0], result_->operands[1]) : ir::matmul(result_->operands[0], tangents_[1]);
    });
  }

  Value operator()(const op::Custom& custom) const {
    const std::span operands = std::span(std::as_const(result_->operands)).subspan(1);
    const std::span tangents = std::span(tangents_).subspan(1);
    if (custom.forward) {
      Value tangent = custom.forward(result_, operands, tangents);
      if (tangent) require_fit("tangent", tangent, result_);
      return tangent;
    }
    // The rule multiplies its seed by the transposed Jacobian, so reverse mode over it multiplies by the Jacobian.
    const Value seed = ir::constant_like(result_, 0);
    return pull_back(with_tangents(call_rule(custom.rule, {seed, result_, operands}), tangents), std::span(&seed, 1))
        .front();
  }
  Value operator()(const op::Track&) const { return tangents_[0]; }

 private:
  template <std::invocable<std::size_t> Term>
  [[nodiscard]] Value sum_over_operands(const Term& term_of) const {
    Value total;
    for (std::size_t i = 0; i < tangents_.size(); ++i) {
      const Value term = tangents_[i] ? term_of(i) : Value();
      if (!term) continue;
      require_fit("tangent", term, result_);
      total = total ? total + term : term;
    }
    return total;
  }

  Value result_;
  std::vector<Value> tangents_;
};

/// The tangent of `node`, from one or no value for each operand. Those that are live together go through its rule
/// together.
inline Value tangent_through(const Value& node, std::vector<Value> tangents) {
  Value total;
  for (std::size_t first = 0; first < tangents.size(); ++first) {
    if (!tangents[first]) continue;
    Gated group(tangents[first]);
    std::vector<Value> terms(tangents.size());
    for (std::size_t i = first; i < tangents.size(); ++i) {
      if (!tangents[i] || live_of(tangents[i]) != group.live) continue;
      const Gated member(std::exchange(tangents[i], {}));
      terms[i] = member.term;
      if (member.dead != Dead::zero) group.dead = member.dead;
    }
    total = plus(total, group.after(*node, rules::apply(Tangent(node, std::move(terms)), node)));
  }
  return total;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::autodiff::rules
