// Stacks of matrices [stack, rows, columns]. Up to 4 x 4, formulas are written in slices, concatenations and short sums
// of no more than 16 elements for a matrix, which the compiler turns into arithmetic in one work-item's registers. Only
// -inl.hpp files include this.
#pragma once

#include <fusegrad/dsl/operations/untyped.hpp>

namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped::dense {

inline constexpr std::int64_t most_unrolled = 4;
inline constexpr std::int64_t most_rows = 128;
inline constexpr double no_answer = std::numeric_limits<double>::quiet_NaN();

inline void require_few_rows(std::string_view operation, const Value& a, Size rows) {
  if (rows.at_most(most_rows)) return;
  throw Error(ErrorCode::unsupported,
              fmt::format("{}: {} has more than {} rows", operation, to_string(a->shape()), most_rows));
}

inline void require_squares(std::string_view operation, const Value& a) {
  const Dims& shape = a->shape();
  const bool square = a->rank() >= 2 && shape.back() == shape[a->rank() - 2] && shape.back().is_fixed();
  require_layout(square, operation, a, "[..., n, n], for an n that is not the batch");
  require_few_rows(operation, a, shape.back());
}

/// The axes before the matrices.
inline Dims stack_of(const Value& a) { return {a->shape().begin(), a->shape().end() - 2}; }

inline Value as_stack(const Value& a) {
  return ir::reshape(a, {element_count(stack_of(a)), a->shape()[a->rank() - 2], a->shape().back()});
}

inline Value row(const Value& a, std::int64_t i) { return ir::slice(a, 1, i, 1); }
inline Value column(const Value& a, std::int64_t j) { return ir::slice(a, 2, j, 1); }
inline Value entry(const Value& a, std::int64_t i, std::int64_t j) { return column(row(a, i), j); }

/// Each element's own row, for axis 1, or column, for axis 2.
inline Value numbers(const Value& a, std::size_t axis) {
  return laid_along(ir::iota(a->shape()[axis], ElementType::int32), axis, 3);
}
inline Value on_diagonal(const Value& a) { return equal(numbers(a, 1), numbers(a, 2)); }
inline Value identity_like(const Value& a) { return ir::broadcast(ir::cast(on_diagonal(a), a->element()), a->shape()); }

inline Value sum(const Value& a, std::size_t axis) { return ir::reduce(ir::Reduction::sum, a, {axis}); }

/// The first position along the axis that no element exceeds.
inline Value first_largest(const Value& a, std::size_t axis) {
  const Value falls_short = a < ir::reduce(ir::Reduction::max, a, {axis});
  return ir::reduce(ir::Reduction::min, where(falls_short, infinity, numbers(a, axis)), {axis});
}

/// The row or the column at a position that differs from matrix to matrix.
inline Value line_at(const Value& a, const Value& position, std::size_t axis) {
  return sum(where(equal(numbers(a, axis), position), a, 0), axis);
}

/// No `matmul`, whose operands may be rounded to `tf32` or `bf16`.
inline Value product(const Value& a, const Value& b) {
  const std::int64_t depth = length_of(a, 2);
  if (depth > most_unrolled) return without_axes(sum(with_axis(a, 3) * with_axis(b, 1), 2), {2});
  Value total = column(a, 0) * row(b, 0);
  for (std::int64_t k = 1; k < depth; ++k) total = total + (column(a, k) * row(b, k));
  return total;
}

}  // namespace fusegrad::inline FUSEGRAD_ABI::detail::untyped::dense
