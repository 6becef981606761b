// A large matmul with only a few rows, columns or terms would fill little of any tile. It becomes elementwise work, or
// a sum for each of the few, which fuse with their neighbours and move at the speed of memory.
#pragma once

#include <fusegrad/compiler/analysis/nodes.hpp>
#include <fusegrad/compiler/rewrite.hpp>
#include <fusegrad/compiler/tile/domain.hpp>
#include <fusegrad/ir/arithmetic.hpp>
#include <fusegrad/ir/build.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::compiler {
namespace thin {

using ir::Value;

inline constexpr std::int64_t most = 4;

/// A matrix that is contiguous along its last axis, if `x` or its transpose is one.
inline std::pair<Value, bool> as_stored(const Value& x) {
  const bool is_widened = widens(*x);
  const Value& view = is_widened ? x->operands[0] : x;
  if (!swaps_last_axes(*view)) return {x, false};
  return {is_widened ? ir::cast(view->operands[0], x->element()) : view->operands[0], true};
}

inline Value outer_products(const Value& a, const Value& b) {
  const std::size_t last = a->rank() - 1;
  const auto term = [&](std::int64_t k) { return ir::slice(a, last, k, 1) * ir::slice(b, last - 1, k, 1); };
  Value total = term(0);
  for (std::int64_t k = 1; k < a->shape()[last].factor(); ++k) total = total + term(k);
  return total;
}

/// `a` times each column of `b`. The sums run over `a` as it lies in memory.
inline Value by_columns(const Value& a, const Value& b) {
  const std::size_t last = a->rank() - 1;
  const auto [matrix, is_transposed] = as_stored(a);
  std::vector<Value> sums;
  for (std::int64_t n = 0; n < b->shape()[last].factor(); ++n) {
    const Value column = ir::slice(b, last, n, 1);
    Dims row = column->shape();
    std::swap(row[last - 1], row[last]);
    sums.push_back(ir::reduce(ir::Reduction::sum, matrix * (is_transposed ? column : ir::reshape(column, row)),
                              {is_transposed ? last - 1 : last}));
  }
  return is_transposed ? ir::transpose(ir::concat(std::move(sums), last - 1)) : ir::concat(std::move(sums), last);
}

}  // namespace thin

/// The operands must show no element twice, as windows and broadcasts do.
inline bool is_thin_matmul(const ir::Node& node, const SizeValues& sizes) {
  constexpr double least_work = 1 << 22;
  if (!node.is<ir::op::Matmul>() || !is_real(node.element())) return false;
  const auto is_dense = [](const ir::Value& x) {
    return x->count().at_most(behind_views(widens(*x) ? *x->operands[0] : *x).count());
  };
  const Domain domain = domain_of(node);
  return (domain.k.at_most(thin::most) || domain.n.at_most(thin::most) || domain.m.at_most(thin::most)) &&
         domain.positions(sizes) >= least_work && std::ranges::all_of(node.operands, is_dense);
}

inline ir::Value expand_thin_matmul(const ir::Value& a, const ir::Value& b) {
  if (a->shape().back().at_most(thin::most)) return thin::outer_products(a, b);
  if (b->shape().back().at_most(thin::most)) return thin::by_columns(a, b);
  const auto transposed = [](const ir::Value& x) {
    const auto [matrix, is_transposed] = thin::as_stored(x);
    return is_transposed ? matrix : ir::transpose(x);
  };
  return ir::transpose(thin::by_columns(transposed(b), transposed(a)));
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::compiler
