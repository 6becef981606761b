// Has attention's scores multiplied by reciprocals, where they were divided by a scale or by a softmax's total. A
// division costs several times as much as all other work on a score.
#pragma once

#include <fusegrad/compiler/patterns/attention/softmax.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace softmax {

/// Whether the node sums `exp(x - max(x))` along a row, and so lies between 1 and the row's length, or is NaN.
inline bool is_total(const ir::Node& x) {
  if (!sums_last_axis(x) || !is_shifted_exponential(*x.operands[0])) return false;
  const std::vector<Value>& difference = x.operands[0]->operands[0]->operands;
  if (!is_same_along_row(*difference[1])) return false;
  const ir::Node& shift = *difference[1]->operands[0];
  const auto* reduce = shift.as<ir::op::Reduce>();
  return reduce != nullptr && reduce->kind == ir::Reduction::max && shift.operands[0] == difference[0] &&
         shift.shape() == x.shape();
}

/// No value unless it is sure to be far from both ends of a float's range.
inline Value reciprocal_of(const Value& divisor) {
  if (const auto* constant = divisor->as<ir::op::Constant>()) {
    const double number = std::get<double>(constant->value);
    return std::abs(number) > 0x1p-64 && std::abs(number) < 0x1p64 ? ir::constant(1 / number, divisor->type) : Value();
  }
  if (!is_same_along_row(*divisor) || !is_total(*divisor->operands[0])) return {};
  const Value& total = divisor->operands[0];
  return ir::broadcast(ir::constant_like(total, 1) / total, divisor->shape());
}

}  // namespace softmax

/// A rewrite rule.
class DivisorInverter {
 public:
  explicit DivisorInverter(const NodeSet& scores) : scores_(&scores) {}

  [[nodiscard]] bool divides(const ir::Node& x) const {
    return scores_->contains(&x) && ir::applies(x, ir::Arithmetic::divide) && is_real(x.element()) &&
           scores_->contains(x.operands[0].get());
  }

  ir::Value operator()(const ir::Value& old, std::vector<ir::Value> operands) {
    if (!divides(*old)) return with_operands(old, std::move(operands));
    const auto [known, is_new] = reciprocals_.try_emplace(old->operands[1].get());
    if (is_new) known->second = softmax::reciprocal_of(operands[1]);
    return known->second ? operands[0] * known->second : with_operands(old, std::move(operands));
  }

 private:
  const NodeSet* scores_;
  NodeMap<ir::Value> reciprocals_;
};

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
