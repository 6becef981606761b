// Brings attention that is spelled `softmax(scores) v` into the form of the library's own. The division by the total
// comes after the matmul, so the forward pass can be taken online. And the softmax's gradient sums over the narrow
// result instead of over all keys, which saves a pass over the scores.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace softmax {

using ir::Value;
using enum ir::Arithmetic;

inline bool sums_last_axis(const ir::Node& x) {
  const auto* reduce = x.as<ir::op::Reduce>();
  return reduce != nullptr && reduce->kind == ir::Reduction::sum && reduce->first + 1 == x.rank() &&
         reduce->last == x.rank();
}

inline bool is_shifted_exponential(const ir::Node& x) {
  return x.is<ir::op::Map>() && is_exponential(*x.as<ir::op::Map>()->function) && ir::applies(*x.operands[0], subtract);
}

/// Whether the node divides the exponentials of differences by their sum along the last axis.
inline bool is_softmax(const ir::Node& x) {
  if (!ir::applies(x, divide) || !is_same_along_row(*x.operands[1])) return false;
  const ir::Node& total = *x.operands[1]->operands[0];
  const ir::Node& powers = *x.operands[0];
  return sums_last_axis(total) && total.operands[0].get() == &powers && is_shifted_exponential(powers);
}

/// Whether it mixes values that are narrower than the row of weights is long.
inline bool pays(const Value& weights, Size width) {
  return weights->rank() >= 2 && width.at_most(weights->shape().back());
}

inline Value mix(const Value& weights, const Value& values) {
  return ir::matmul(weights->operands[0], values) / weights->operands[1]->operands[0];
}

/// A product of one softmax, one matmul, and factors that are the same along a row.
class Product {
 public:
  explicit Product(const Value& term) : term_(term), is_valid_(collect(term, 4) && weights_ && matmul_) {}

  /// The sum along a row, by `sum(p * (a b)) == sum(a * (p b^T))`. No value if the term is of another form.
  [[nodiscard]] Value sum() const {
    if (!is_valid_ || !pays(weights_, matmul_->operands[0]->shape().back())) return {};
    const Value mixed = mix(weights_, ir::transpose(matmul_->operands[1]));
    return substitute(term_, ir::reduce(ir::Reduction::sum, matmul_->operands[0] * mixed, {term_->rank() - 1}));
  }

 private:
  bool collect(const Value& x, int depth) {
    if (is_softmax(*x)) return !std::exchange(weights_, x);
    if (x->is<ir::op::Matmul>()) return !std::exchange(matmul_, x);
    if (is_same_along_row(*x) || depth == 0) return is_same_along_row(*x);
    const bool is_linear = ir::applies(*x, multiply) || ir::applies(*x, negate) ||
                           (ir::applies(*x, divide) && is_same_along_row(*x->operands[1]));
    return is_linear &&
           std::ranges::all_of(x->operands, [&](const Value& factor) { return collect(factor, depth - 1); });
  }

  [[nodiscard]] Value substitute(const Value& x, const Value& sum) const {
    if (x == matmul_ || x == weights_) return x == matmul_ ? sum : ir::constant_like(sum, 1);
    if (is_same_along_row(*x)) return ir::broadcast(x->operands[0], sum->shape());
    std::vector<Value> factors = x->operands;
    for (Value& factor : factors) factor = substitute(factor, sum);
    return ir::make(x->operation, std::move(factors), sum->type);
  }

  Value term_;
  Value weights_;
  Value matmul_;
  bool is_valid_;
};

}  // namespace softmax

/// The graph should be simplified again afterwards, which merges the matmul of the backward pass with the forward one.
inline AnalyzedGraph defer_softmax_totals(const AnalyzedGraph& graph) {
  return rewrite(graph, [](const ir::Value& old, std::vector<ir::Value> operands) {
    if (old->is<ir::op::Matmul>() && softmax::is_softmax(*operands[0]) &&
        softmax::pays(operands[0], old->shape().back()))
      return softmax::mix(operands[0], operands[1]);
    const ir::Value sum = softmax::sums_last_axis(*old) ? softmax::Product(operands[0]).sum() : ir::Value();
    return sum ? sum : with_operands(old, std::move(operands));
  });
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
