// Removes the reductions from a loop's body. Short ones are unrolled into elementwise work, and sums over the rows are
// postponed until after the loop.
#pragma once

#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/target_info.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {

/// Leaves longer sums as they are.
inline ir::Graph unroll_sums(const ir::Graph& graph, std::int64_t longest) {
  return rewrite(graph, [&](const ir::Value& old, std::vector<ir::Value> operands) {
    const auto* reduce = old->as<ir::op::Reduce>();
    const ir::Reduction kind = reduce != nullptr ? reduce->kind : ir::Reduction::sum;
    const Domain domain = domain_of(*old);
    if (!old->is<ir::op::Reduce, ir::op::Matmul>() || kind == ir::Reduction::median || !domain.k.at_most(longest)) {
      return with_operands(old, std::move(operands));
    }
    if (reduce != nullptr) operands[0] = ir::reshape(operands[0], {domain.m, domain.k, domain.n});
    const auto term = [&](std::int64_t k) {
      if (reduce != nullptr) return ir::slice(operands[0], 1, k, 1);
      return ir::slice(operands[0], old->rank() - 1, k, 1) * ir::slice(operands[1], old->rank() - 2, k, 1);
    };
    ir::Value total = term(0);
    for (std::int64_t k = 1; k < domain.k.factor(); ++k) total = ir::map(ir::definition_of(kind), {total, term(k)});
    return ir::reshape(total, old->shape());
  });
}

/// The first range of consecutive axes whose sizes multiply to `rows`, or an empty range.
inline std::pair<std::size_t, std::size_t> axes_of_rows(std::span<const Size> shape, Size rows) {
  for (std::size_t first = 0; first < shape.size(); ++first) {
    for (std::size_t last = first + 1; last <= shape.size(); ++last) {
      if (element_count(shape.subspan(first, last - first)) == rows) return {first, last};
    }
  }
  return {};
}

/// If the sum runs over the rows, returns each row's partial sum, as [rows, elements of the sum].
inline ir::Value sum_by_rows(const ir::Node& node, const ir::op::Reduce& sum, Size rows) {
  const Domain domain = domain_of(node);
  if (!domain.k.divisible_by(rows)) return {};
  const std::span summed = std::span(node.operands[0]->shape()).subspan(sum.first, sum.last - sum.first);
  const Size outer = element_count(summed.first(axes_of_rows(summed, rows).first));
  const ir::Value terms = ir::reshape(node.operands[0], {domain.m, outer, rows, domain.k / rows / outer, domain.n});
  return ir::reshape(ir::reduce(ir::Reduction::sum, ir::transpose(terms, {2, 0, 1, 3, 4}), {2, 3}),
                     {rows, node.count()});
}

/// If `x` is a sum over this many rows, or a short linear function of such sums, returns each row's contribution, as
/// [rows, elements of x].
inline ir::Value shares_of(const ir::Value& x, Size rows, int depth = 16) {
  using enum ir::Arithmetic;
  if (depth == 0 || x->operands.empty() || !x->count().is_fixed()) return {};
  const auto of = [&](std::size_t i) { return shares_of(x->operands[i], rows, depth - 1); };
  const auto line = [&](std::size_t i) { return ir::reshape(x->operands[i], {x->count()}); };
  const Dims shape{rows, x->count()};
  const Domain domain = domain_of(*x);

  if (x->is<ir::op::Matmul>() && x->rank() == 2 && domain.k == rows) {
    const ir::Value left = ir::reshape(ir::transpose(x->operands[0]), {rows, domain.m, 1});
    return ir::reshape(left * ir::reshape(x->operands[1], {rows, 1, domain.n}), shape);
  }
  if (x->is<ir::op::Select>() && is_zero(*x->operands[2])) {
    const ir::Value chosen = of(1);
    return chosen ? ir::select(line(0), chosen, ir::constant_like(chosen, 0)) : chosen;
  }
  ir::Value first = of(0);
  if (const auto* sum = x->as<ir::op::Reduce>(); sum != nullptr && sum->kind == ir::Reduction::sum) {
    if (!first) return sum_by_rows(*x, *sum, rows);
    const ir::Value terms = ir::reshape(first, {rows, domain.m, domain.k, domain.n});
    return ir::reshape(ir::reduce(ir::Reduction::sum, terms, {2}), shape);
  }
  if (x->is<ir::op::Reshape>()) return first;
  if (!x->is<ir::op::Map>() || !is_real(x->element())) return {};
  const auto& function = x->as<ir::op::Map>()->function;
  const auto with_second = [&](const ir::Value& left) {
    const ir::Value second = of(1);
    return second ? ir::map(function, {left, second}) : second;
  };
  if (!first) return ir::applies(*x, multiply) ? with_second(line(0)) : first;
  if (ir::applies(*x, negate)) return -first;
  if (ir::applies(*x, multiply) || ir::applies(*x, divide)) return ir::map(function, {first, line(1)});
  return ir::applies(*x, add) || ir::applies(*x, subtract) ? with_second(first) : ir::Value();
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
