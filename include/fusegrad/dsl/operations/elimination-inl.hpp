// Determinants and inverses.
#pragma once

#include <fusegrad/dsl/operations/decompositions.hpp>
#include <fusegrad/dsl/operations/small_matrices.hpp>
#include <numeric>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped {
namespace dense {

/// The determinant of the last rows of `a` in these columns, by Laplace's expansion. The compiler merges equal minors.
inline Value minor_of(const Value& a, const std::vector<std::int64_t>& columns) {
  const std::int64_t top = length_of(a, 1) - std::ssize(columns);
  if (columns.size() == 1) return entry(a, top, columns[0]);
  Value total;
  for (std::size_t j = 0; j < columns.size(); ++j) {
    std::vector<std::int64_t> others = columns;
    std::erase(others, columns[j]);
    const Value term = entry(a, top, columns[j]) * minor_of(a, others);
    total = j == 0 ? term : j % 2 == 0 ? total + term : total - term;
  }
  return total;
}

inline Value without_line(const Value& a, const Value& position, std::size_t axis) {
  const Value before = ir::slice(a, axis, 0, a->shape()[axis] - 1);
  return where(numbers(before, axis) < position, before, ir::slice(a, axis, 1, a->shape()[axis] - 1));
}

/// Eliminates with complete pivoting, down to a matrix that is expanded. A pivot is then 0 only where the determinant's
/// first four derivatives are too.
inline Value determinant(const Value& a) {
  const std::int64_t n = length_of(a, 1);
  if (n <= most_unrolled) {
    std::vector<std::int64_t> columns(static_cast<std::size_t>(n));
    std::iota(columns.begin(), columns.end(), 0);
    return minor_of(a, columns);
  }
  const Value i = first_largest(ir::reduce(ir::Reduction::max, abs(a), {2}), 1);
  const Value pivot_row = line_at(a, i, 1);
  const Value j = first_largest(abs(pivot_row), 2);
  const Value pivot = line_at(pivot_row, j, 2);
  const Value leads = without_line(line_at(a, j, 2), i, 1) / where(equal(pivot, 0), 1, pivot);
  const Value rest = without_line(without_line(a, i, 1), j, 2) - (leads * without_line(pivot_row, j, 2));
  return where(equal((i + j) / 2 * 2, i + j), pivot, -pivot) * determinant(rest);
}

/// Gauss-Jordan elimination with partial pivoting, on each row of `a` and of the identity.
inline Value gauss_jordan(const Value& a) {
  struct Row {
    Value left;
    Value right;
  };
  const auto choose = [](const Value& condition, const Row& yes, const Row& no) {
    return Row{where(condition, yes.left, no.left), where(condition, yes.right, no.right)};
  };
  const auto n = static_cast<std::size_t>(length_of(a, 1));
  std::vector<Row> rows;
  rows.reserve(n);
  for (std::int64_t i = 0; i < length_of(a, 1); ++i) rows.push_back({row(a, i), row(identity_like(a), i)});
  for (std::size_t k = 0; k < n; ++k) {
    const auto lead = [&](std::size_t i) { return column(rows[i].left, static_cast<std::int64_t>(k)); };
    for (std::size_t i = k + 1; i < n; ++i) {
      const Value swaps = abs(lead(k)) < abs(lead(i));
      rows[i] = choose(swaps, std::exchange(rows[k], choose(swaps, rows[i], rows[k])), rows[i]);
    }
    const Value pivot = where(equal(lead(k), 0), no_answer, lead(k));
    rows[k] = {rows[k].left / pivot, rows[k].right / pivot};
    for (std::size_t i = 0; i < n; ++i) {
      if (i != k) rows[i] = {rows[i].left - (lead(i) * rows[k].left), rows[i].right - (lead(i) * rows[k].right)};
    }
  }
  std::vector<Value> result(n);
  std::ranges::transform(rows, result.begin(), &Row::right);
  return ir::concat(std::move(result), 1);
}

inline Value inverse(const Value& a) {
  const auto rule = [](const ir::Chain& c) {
    return std::vector{-product(ir::transpose(c.result), product(c.seed, ir::transpose(c.result)))};
  };
  return ir::custom({"inverse", rule}, gauss_jordan(a), {a});
}

}  // namespace dense

FUSEGRAD_FUNC Value det(const Value& a) {
  const ir::OriginScope origin("det");
  dense::require_squares("det", a);
  if (a->shape().back() == 0) return ir::constant(1.0, {dense::stack_of(a), a->element()});
  return ir::reshape(dense::determinant(dense::as_stack(a)), dense::stack_of(a));
}

FUSEGRAD_FUNC Value inverse(const Value& a) {
  const ir::OriginScope origin("inverse");
  dense::require_squares("inverse", a);
  const Size n = a->shape().back();
  if (n == 0 || !n.at_most(dense::most_unrolled))
    return solve(a, ir::broadcast(eye(n, a->element()), a->shape()), Triangle::both);
  return ir::reshape(dense::inverse(dense::as_stack(a)), a->shape());
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped
